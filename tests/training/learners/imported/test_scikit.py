import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

from demur import DataError, DemurError, Predictor
from demur_training import wrap

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TEXT, NUMBERS = ["job", "branch"], ["age", "income", "stamp", "owns home"]
INPUTS = [*NUMBERS, *TEXT, "rooms"]


def prepared(encoder, *numeric):
    numbers = make_pipeline(*numeric) if numeric else "passthrough"
    return make_column_transformer((encoder, [*TEXT, "rooms"]), (numbers, NUMBERS))


def one_hot(**options):
    return OneHotEncoder(**{"handle_unknown": "ignore"} | options)


def boosting(**options):
    return HistGradientBoostingClassifier(max_iter=8, random_state=0, **options)


ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
FILLED = (SimpleImputer(add_indicator=True), StandardScaler())
PIPELINES = {
    "native categories": [boosting(categorical_features=[*TEXT, "rooms"])],
    "ordinal categories": [prepared(ORDINAL), boosting(categorical_features=[0, 1])],
    "scaled for trees": [
        prepared(one_hot(), FunctionTransformer(np.log1p), MinMaxScaler()),
        boosting(),
    ],
    "forest": [prepared(TargetEncoder()), RandomForestClassifier(6, random_state=0)],
    "classic boosting": [prepared(one_hot(), *FILLED), GradientBoostingClassifier(n_estimators=5)],
    "imputed text": [
        prepared(
            make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot(drop="first")), *FILLED
        ),
        LogisticRegression(),
    ],
    "rare categories": [
        prepared(one_hot(handle_unknown="infrequent_if_exist", max_categories=3), *FILLED),
        make_union(PCA(3), make_pipeline(SelectKBest(k=4), RobustScaler())),
        GridSearchCV(LinearSVC(), {"C": [0.1]}, cv=2),
    ],
    "network": [prepared(one_hot(), *FILLED), MLPClassifier((8,), max_iter=20, random_state=0)],
}


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("name", PIPELINES)
def test_scores_are_the_pipelines_own(name, past, recent, recent_csv, converted, as_rows):
    model = make_pipeline(*PIPELINES[name]).fit(
        past[INPUTS].astype({"owns home": float}), past["outcome"]
    )
    result, run = converted(model, recent_csv)
    strange = recent[INPUTS].copy()
    strange.loc[::7, "job"], strange.loc[::11, "job"] = "pilot", "NURSE"
    strange.loc[::5, "rooms"], strange.loc[::13, "branch"] = 9, np.nan
    found = run(as_rows(strange))
    strange = strange.astype({"owns home": float})
    own = model.decision_function if found["scores"].min() < 0 else model.predict_proba
    assert found["scores"] == pytest.approx(own(strange), abs=1e-5)
    assert (model.classes_[found["scores"].argmax(axis=1)] == model.predict(strange)).all()
    assert result.original(found["tensors"]).scores == pytest.approx(own(strange), abs=1e-9)
    assert result.schema.target == "outcome"
    assert ("hidden" in found) == (name in ("imputed text", "rare categories", "network"))


def test_a_word_that_pandas_reads_as_missing_is_missing(past, recent, converted, as_rows, tmp_path):
    model = make_pipeline(one_hot(), LogisticRegression()).fit(past[["job"]], past["outcome"])
    recent.to_csv(path := tmp_path / "recent.csv", index=False, na_rep="NA")
    _, run = converted(model, path, target="outcome")
    found = run(as_rows(recent[["job"]].fillna("NA")))["scores"]
    assert recent["job"].isna().any()
    assert found == pytest.approx(model.decision_function(pd.read_csv(path)[["job"]]), abs=1e-5)


def singles(step):
    """With a smaller step come half-way values, which fall on the thresholds of trees."""
    places = np.arange(0, 300, step)
    numbers = {"x": np.float32(places / 7), "small": np.int8(places % 5), "large": places % 7}
    labels = np.random.default_rng(0).integers(2, size=len(places))
    return pd.DataFrame(numbers | {"kind": np.where(places % 3, "a", "b"), "label": labels})


def forest():
    return RandomForestClassifier(3, random_state=0)


def beside(step, name):
    return make_column_transformer((step, [name]), remainder="passthrough")


IN_SINGLE_PRECISION = {
    "standard": (["x"], [StandardScaler(), forest()]),
    "robust": (["x"], [RobustScaler(), forest()]),
    "min-max": (["x"], [MinMaxScaler(), forest()]),
    "no scaler": (["x"], [boosting(min_samples_leaf=1)]),
    "with small integers": (["x", "small"], [StandardScaler(), forest()]),
    "with large integers": (["x", "large"], [StandardScaler(), forest()]),
    "scaled by itself": (["x", "large"], [beside(StandardScaler(), "x"), forest()]),
    "after an encoder": (["x", "kind"], [beside(one_hot(), "kind"), StandardScaler(), forest()]),
    "as a category": (["x"], [one_hot(), forest()]),
}


@pytest.mark.parametrize("source", ["pandas", "polars", "parquet"])
@pytest.mark.parametrize("name", IN_SINGLE_PRECISION)
def test_single_precision_is_followed(name, source, converted, tmp_path):
    (names, steps), old, new = IN_SINGLE_PRECISION[name], singles(2), singles(1)
    model = make_pipeline(*steps).fit(old[names], old["label"])
    new.to_parquet(tmp_path / "new.parquet")
    sources = {"pandas": new, "polars": pl.from_pandas(new), "parquet": tmp_path / "new.parquet"}
    result, run = converted(model, sources[source])
    found = run(new[names].astype(str).to_dict("records"))  # A caller sends 0.1 as 0.1.
    own = getattr(model, "decision_function", model.predict_proba)(new[names]).reshape(300, -1)
    assert found["scores"] == pytest.approx(own, abs=1e-6)
    assert result.original(found["tensors"]).scores == pytest.approx(own, abs=1e-6)


def test_a_file_without_types_is_told_when_precision_matters(tmp_path, caplog):
    old, new = (each.assign(label=each["x"] // 1 % 2) for each in (singles(2), singles(1)))
    model = make_pipeline(StandardScaler(), forest()).fit(old[["x"]], old["label"])
    wrap(model, new, tmp_path / "typed", target="label")
    assert "float32" not in caplog.text
    new.to_csv(path := tmp_path / "new.csv", index=False)
    wrap(model, path, tmp_path / "untyped", target="label")
    changed = (model.predict(new[["x"]]) != model.predict(pd.read_csv(path)[["x"]])).sum()
    assert f"{changed} of 300 predictions differ in float32" in caplog.text


def test_an_imputer_fills_in_the_precision_that_it_was_fitted_in(converted, tmp_path):
    old = singles(2).assign(x=lambda rows: rows["x"].where(rows["small"] > 0) + 0.1)
    model = make_pipeline(SimpleImputer(), boosting(min_samples_leaf=1))
    model.fit(old[["x"]], old["small"] > 0)
    old.to_csv(path := tmp_path / "old.csv", index=False)
    _, run = converted(model, path, target="label")
    expected = model.decision_function(pd.DataFrame({"x": [np.nan]}))
    assert run([{"x": None}])["scores"][0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("outer", [make_pipeline, make_union])
def test_xgboost_misses_the_zeros_of_a_nested_sparse_step(outer, past, recent, converted, as_rows):
    model = make_pipeline(outer(one_hot()), XGBClassifier(n_estimators=2))
    model.fit(past[["rooms"]], past["owns home"])
    result, run = converted(model, recent, target="owns home")
    found = result.link(run(as_rows(recent[["rooms"]]))["scores"])
    assert found == pytest.approx(model.predict_proba(recent[["rooms"]]), abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*probability.*:FutureWarning")
@pytest.mark.parametrize(("classes", "options"), [(4, {}), (2, {"probability": True})])
def test_an_svc_predicts_by_its_votes(classes, options, tmp_path):
    """Tied votes and Platt's probabilities can each favour another class than `predict` does."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(2000, 3)), columns=["a", "b", "c"])
    labels = pd.qcut(rows["a"] + random.normal(size=2000), classes, labels=False)
    model = SVC(random_state=0, **options).fit(rows[:200], labels[:200])
    scores = getattr(model, "predict_proba", model.decision_function)(rows)
    is_odd = scores.argmax(axis=1) != model.predict(rows)
    assert is_odd.any()
    bundle = wrap(model, rows.assign(label=labels)[~is_odd][200:500], tmp_path / "out")
    decisions = Predictor(bundle, policy={"coverage": 1}).predict(rows)
    assert [int(each.candidates[0].label) for each in decisions] == model.predict(rows).tolist()


def test_a_binary_svc_keeps_the_sign_of_its_scores(past, recent, recent_csv, converted, as_rows):
    model = SVC().fit(past[["age"]], past["owns home"])
    _, run = converted(model, recent_csv)
    expected = model.decision_function(recent[["age"]])
    assert run(as_rows(recent[["age"]]))["scores"][:, 0] == pytest.approx(expected, abs=1e-3)


def test_rows_on_which_the_pipeline_raises_get_no_scores(past, recent_csv, converted):
    steps = make_column_transformer(
        (OneHotEncoder(), ["branch", "rooms"]), ("passthrough", ["income"])
    )
    known = past.dropna()
    model = make_pipeline(steps, GradientBoostingClassifier(n_estimators=2))
    result, run = converted(model.fit(known, known["outcome"]), recent_csv, target="outcome")
    assert result.schema.names == ("income", "branch", "rooms")
    row = {"income": 5e4, "branch": "007", "rooms": 2}
    changes = [{}, {"branch": "7"}, {"branch": None}, {"rooms": 9}, {"income": None}]
    scores = run([row | change for change in changes])["scores"]
    assert np.isnan(scores).all(axis=1).tolist() == [False, True, True, True, True]


def test_a_model_fitted_on_an_array_takes_listed_columns(
    past, recent, recent_csv, converted, as_rows
):
    names = ["stamp", "age"]
    model = boosting().fit(past[names].to_numpy(), past["outcome"] == "repaid")
    with pytest.raises(DemurError, match=r'its 2 inputs.*\{"columns": \["id", "age"'):
        converted(model, recent_csv, target="outcome")
    _, run = converted(model, recent_csv, {"columns": names}, target="outcome")
    expected = model.decision_function(recent[names].to_numpy())
    assert run(as_rows(recent[names]))["scores"][:, 0] == pytest.approx(expected, abs=1e-6)


def test_what_cannot_be_wrapped_is_refused_by_its_cause(past, recent_csv, converted, pictures):
    ages, labels = past[["age"]], past["outcome"]
    custom = make_pipeline(FunctionTransformer(lambda x: x % 10), boosting())
    padded = past[["job"]].assign(job=["clerk", "clerk "] * 300)
    for model, message in [
        (LogisticRegression(), "not fitted"),
        (LinearRegression().fit(ages, past["rooms"]), "not a classifier"),
        (custom.fit(ages, labels), "step FunctionTransformer cannot be converted"),
        (boosting().fit(ages.set_axis(["aeg"], axis=1), labels), "'aeg'; did you mean 'age'"),
        (boosting().fit(ages.set_axis(["job"], axis=1), labels), "'job' as numbers, but row"),
        (
            make_pipeline(one_hot(), LinearSVC()).fit(padded, labels),
            "tells 'clerk', 'clerk ' apart",
        ),
        ({"weights": 1}, "not a dict"),
    ]:
        with pytest.raises(DemurError, match=message):
            converted(model, recent_csv)
    with pytest.raises(DataError, match="takes a table"):
        converted(boosting().fit(ages, labels), pictures)
