import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur_training
from demur import DemurError, Predictor

NUMBERS, CATEGORIES = ["age", "income", "stamp", "owns home"], ["rooms", "job", "branch"]
INPUTS = ["age", *CATEGORIES, *NUMBERS[1:]]
LIGHTGBM = {
    "n_estimators": 12,
    "min_data_per_group": 5,
    "max_cat_to_onehot": 2,
    "verbose": -1,
    "n_jobs": 1,
}
XGBOOST = {"n_jobs": 1, "n_estimators": 12, "max_cat_to_onehot": 2, "enable_categorical": True}


def typed(frame):
    return frame[INPUTS].astype(dict.fromkeys(CATEGORIES, "category"))


def codes(frame, classes):
    numbers = np.unique(frame["outcome"], return_inverse=True)[1]
    return numbers if classes == 3 else (numbers == 2).astype(int)


def encoded(classifier):
    steps = (OneHotEncoder(handle_unknown="ignore"), CATEGORIES), ("passthrough", NUMBERS)
    return make_pipeline(make_column_transformer(*steps, sparse_threshold=1), classifier)


def probabilities(run, rows):
    logits = run(rows)["scores"]
    return softmax(logits, axis=1) if logits.shape[1] > 1 else expit(np.hstack([-logits, logits]))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda: lightgbm.LGBMClassifier(**LIGHTGBM),
        lambda: lightgbm.LGBMClassifier(**LIGHTGBM, zero_as_missing=True),
        lambda: lightgbm.LGBMClassifier(
            **LIGHTGBM, boosting_type="rf", subsample=0.7, subsample_freq=1, sigmoid=0.6
        ),
        lambda: encoded(lightgbm.LGBMClassifier(**LIGHTGBM)),
        lambda: xgboost.XGBClassifier(**XGBOOST),
        lambda: xgboost.XGBClassifier(**XGBOOST, booster="dart", rate_drop=0.3, missing=39),
        lambda: xgboost.XGBRFClassifier(**XGBOOST),
        lambda: encoded(xgboost.XGBClassifier(n_estimators=5, tree_method="exact", gamma=3)),
    ],
)
def test_probabilities_are_the_librarys_own(
    make, classes, past, recent, recent_csv, converted, as_rows
):
    model = make().fit(typed(past), codes(past, classes))
    result, run = converted(model, recent_csv, target="outcome")
    fresh = recent.assign(age=recent["age"].where(recent["id"] % 9 > 0))  # Never missing before.
    found = probabilities(run, as_rows(fresh[INPUTS]))
    assert found == pytest.approx(model.predict_proba(typed(fresh)), abs=1e-5)
    own = result.original(run(as_rows(fresh[INPUTS]))["tensors"])
    assert own.scores == pytest.approx(model.predict_proba(typed(fresh)))


@pytest.mark.parametrize("name", ["model.txt", "model.json", "model.ubj"])
def test_boosters_and_their_files_stop_where_training_did(
    name, past, recent, recent_csv, converted, as_rows, tmp_path
):
    held_out = [(typed(recent), codes(recent, 3))]
    if name.endswith("txt"):
        model = lightgbm.LGBMClassifier(**LIGHTGBM | {"n_estimators": 60, "learning_rate": 0.5})
        model.fit(
            typed(past), codes(past, 3), eval_set=held_out, callbacks=[lightgbm.early_stopping(3)]
        )
        model.booster_.save_model(tmp_path / name)
    else:
        model = xgboost.XGBClassifier(**XGBOOST | {"n_estimators": 60}, early_stopping_rounds=3)
        model.fit(typed(past), codes(past, 3), eval_set=held_out, verbose=False)
        _, run = converted(model.get_booster(), recent_csv, target="outcome")
        every_round = model.get_booster().inplace_predict(typed(recent))
        assert probabilities(run, as_rows(recent[INPUTS])) == pytest.approx(every_round, abs=1e-5)
        (model.get_booster() if name.endswith("ubj") else model).save_model(tmp_path / name)
    for form in (model, getattr(model, "booster_", model), tmp_path / name):
        _, run = converted(form, recent_csv, target="outcome")
        found = probabilities(run, as_rows(recent[INPUTS]))
        assert found == pytest.approx(model.predict_proba(typed(recent)), abs=1e-5)


@pytest.mark.parametrize(
    "model", [lightgbm.LGBMClassifier(**LIGHTGBM), xgboost.XGBClassifier(**XGBOOST)]
)
def test_callers_send_names_and_get_the_librarys_prediction(
    model, past, recent, recent_csv, as_rows, tmp_path
):
    model.fit(typed(past), codes(past, 3))
    bundle = demur_training.wrap(model, recent_csv, tmp_path / "out", target="outcome")
    rows = as_rows(recent[INPUTS])
    *decisions, unseen = Predictor(bundle).predict([*rows, rows[0] | {"job": "spy"}])
    expected = np.unique(past["outcome"])[model.predict(typed(recent))]
    assert [each.candidates[0].label for each in decisions] == expected.tolist()
    assert [each.code for each in unseen.warnings] == ["unseen_category"]


@pytest.mark.parametrize("classes", [2, 3])
def test_catboost_wraps_or_says_how_to_write_scores(
    classes, past, recent, recent_csv, converted, as_rows, tmp_path
):
    def fitted(columns, **options):
        model = catboost.CatBoostClassifier(8, verbose=False, allow_writing_files=False, **options)
        return model.fit(past[columns], codes(past, classes))

    model = fitted(NUMBERS)
    model.save_model(tmp_path / "model.cbm")
    for form in (model, tmp_path / "model.cbm"):
        result, run = converted(form, recent_csv, target="outcome")
        found, expected = run(as_rows(recent[NUMBERS])), model.predict_proba(recent[NUMBERS])
        assert found["scores"] == pytest.approx(expected, abs=1e-5)
        assert result.original(found["tensors"]).scores == pytest.approx(expected)
    with pytest.raises(DemurError, match=r"predict_proba.*to_csv.*wrap --scores"):
        converted(fitted(["age", "branch"], cat_features=["branch"]), recent_csv)


def catboost_with_threshold(rows, labels):
    model = catboost.CatBoostClassifier(3, verbose=False, allow_writing_files=False)
    model.fit(rows, labels).set_probability_threshold(0.3)
    return model


@pytest.mark.parametrize(
    "fit",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit,
        catboost_with_threshold,
        xgboost.XGBClassifier(n_estimators=2, objective="binary:logitraw").fit,
        lightgbm.LGBMClassifier(**LIGHTGBM, objective="cross_entropy_lambda").fit,
    ],
    ids=["scikit-learn", "CatBoost", "logitraw", "cross_entropy_lambda"],
)
def test_another_threshold_is_refused_for_a_cost_policy(fit, past, recent_csv, converted):
    with pytest.raises(DemurError, match=r"would change.*--miss-cost.*wrap --scores"):
        converted(fit(past[["age"]], codes(past, 2)), recent_csv, target="outcome")


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (lightgbm.LGBMClassifier(**LIGHTGBM, objective="multiclassova", sigmoid=2), 3),
        (lightgbm.LGBMClassifier(**LIGHTGBM, objective="cross_entropy"), 2),
        (lightgbm.LGBMClassifier(**LIGHTGBM, objective=lambda y, z: (z + 1 - 2 * y, 1 + 0 * y)), 2),
        (xgboost.XGBClassifier(**XGBOOST, objective="multi:softmax"), 3),
        (xgboost.XGBClassifier(**XGBOOST, objective="binary:hinge"), 2),
        (xgboost.XGBRegressor(**XGBOOST, objective="reg:logistic"), 2),
    ],
)
def test_other_objectives_agree_with_the_library(
    model, classes, past, recent, recent_csv, converted, as_rows
):
    model.fit(typed(past), codes(past, classes))
    for form in (model, model.booster_ if hasattr(model, "booster_") else model.get_booster()):
        result, run = converted(form, recent_csv, target="outcome")
        found = run(as_rows(recent[INPUTS]))
        own = result.original(found["tensors"])
        assert result.link(found["scores"]) == pytest.approx(own.scores, abs=1e-5)
        assert (own.scores.argmax(axis=1) == own.predicted).all()


def graded(count, seed, low):
    """A count from `low`, a grade from 1 to 5, and a label that depends on both."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"visits": random.integers(low, low + 5, count)})
    rows["grade"] = pd.Categorical(random.integers(1, 6, count), [5, 4, 3, 2, 1], ordered=True)
    return rows.assign(label=(rows["visits"] + rows["grade"].astype(int) > low + 5).astype(int))


@pytest.mark.parametrize("inputs", [["visits", "grade"], ["grade", "visits"]])
@pytest.mark.parametrize("low", [0, 1])
def test_an_ordered_category_finds_its_column(inputs, low, converted, as_rows, tmp_path):
    old, new = graded(400, 0, low), graded(200, 1, low)
    for rows in (old, new):
        rows["floor"] = pd.Categorical(np.arange(len(rows)) % 3)  # Each is its own code.
    inputs = [*inputs, "floor"]
    model = lightgbm.LGBMClassifier(**LIGHTGBM).fit(old[inputs], old["label"])
    new.to_csv(tmp_path / "new.csv", index=False)
    result, run = converted(model, tmp_path / "new.csv")
    expected = pytest.approx(model.predict_proba(new[inputs]), abs=1e-5)
    assert probabilities(run, as_rows(new[inputs])) == expected
    assert result.original(run(as_rows(new[inputs]))["tensors"]).scores == expected


def test_a_category_that_fits_two_columns_is_not_guessed(converted, as_rows, tmp_path):
    rows = graded(400, 0, low=0)
    rows["grade"] = rows["grade"].cat.rename_categories([4, 3, 2, 1, 0])
    model = lightgbm.LGBMClassifier(**LIGHTGBM).fit(rows[["visits", "grade"]], rows["label"])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(DemurError, match=r"which of 'grade', 'visits'.*wrap --scores"):
        converted(model, tmp_path / "rows.csv")
    result, run = converted(model, rows)
    expected = model.predict_proba(rows[["visits", "grade"]])
    assert probabilities(run, as_rows(rows[["visits", "grade"]])) == pytest.approx(
        expected, abs=1e-5
    )
    assert result.on_own_rows([3, 5]).scores == pytest.approx(expected[[3, 5]])


@pytest.mark.parametrize("mark", [0, -999])
def test_a_number_that_was_missing_is_asked_for(mark, as_rows, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(900, 2)), columns=["a", "b"]).round(3)
    rows.loc[random.random(900) < 0.3, "a"] = mark
    labels = np.where(rows["a"] == mark, 1, rows["a"] > 0.5).astype(int)
    given = sparse.csr_matrix(rows) if mark == 0 else rows.to_numpy()
    model = xgboost.XGBClassifier(n_estimators=8, missing=mark or np.nan)
    model.fit(given[:500], labels[:500]).save_model(path := tmp_path / "model.json")
    held_out = rows.assign(label=labels)[500:]
    with pytest.raises(DemurError, match=f"pass --missing {mark},"):
        demur_training.wrap(path, held_out, tmp_path / "out")
    bundle = demur_training.wrap(path, held_out, tmp_path / "out", missing=mark)
    decisions = Predictor(bundle).predict(as_rows(rows[500:]))
    assert [int(each.candidates[0].label) for each in decisions] == list(model.predict(given[500:]))


def test_what_cannot_be_wrapped_points_the_way(past, recent_csv, converted, tmp_path):
    text = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(
        past["branch"], past["outcome"]
    )
    (tmp_path / "model.bin").write_bytes(pickle.dumps(text))
    regression = lightgbm.train({"verbose": -1}, lightgbm.Dataset(past[["age"]], past["rooms"]), 1)
    (tmp_path / "cut.txt").write_text(regression.model_to_string()[:400])
    accented = past[["branch"]].replace("007", "Köln").astype("category")
    for model, message in [
        (text, "demur train.*wrap --scores"),
        (tmp_path / "model.bin", r"demur_training.wrap\(joblib.load\("),
        (regression, "not a classifier"),
        (lightgbm.LGBMClassifier(), "not fitted"),
        (xgboost.XGBClassifier(), "not fitted"),
        (tmp_path / "cut.txt", "cut short"),
        (xgboost.XGBClassifier(**XGBOOST).fit(accented, codes(past, 2)), "not ASCII"),
    ]:
        with pytest.raises(DemurError, match=message):
            converted(model, recent_csv, target="outcome")
