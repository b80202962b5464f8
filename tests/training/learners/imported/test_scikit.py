import numpy as np
import pandas as pd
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

from demur import DataError, DemurError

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


@pytest.mark.parametrize("scaler", [StandardScaler, RobustScaler, MinMaxScaler])
def test_a_frame_in_single_precision_is_scaled_so(converted, as_rows, scaler):
    """Half-way values, which the trees did not meet, fall on their thresholds."""
    random = np.random.default_rng(0)
    old, new = (pd.DataFrame({"x": np.arange(0, 300, step) / 7}, dtype="f4") for step in (2, 1))
    model = make_pipeline(scaler(), RandomForestClassifier(3, random_state=0))
    model.fit(old, random.integers(2, size=len(old)))
    _, run = converted(model, new.assign(label=random.integers(2, size=len(new))))
    assert run(as_rows(new))["scores"] == pytest.approx(model.predict_proba(new), abs=1e-6)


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
