"""DataFrames, evaluations and pickles, as a notebook uses them."""

import json
import pickle
import shutil

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import demur
from demur import DemurError, Policy, Predictor
from running import LOANS_BUNDLE, SAMPLES
from running import demur as command
from synthetic import loans, write_csv

ROWS = loans(600, seed=4)


@pytest.fixture(scope="module")
def predictor():
    return Predictor(LOANS_BUNDLE, policy={"coverage": 0.7})


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_gets_the_decisions_of_its_rows(predictor, library):
    found = predictor.predict_frame(library.DataFrame(ROWS), details=True)
    decisions = predictor.predict(ROWS, details=True)
    assert isinstance(found, library.DataFrame)
    labels = [None if pd.isna(each) else each for each in found["prediction"]]
    assert labels == [each.prediction for each in decisions]
    assert list(found["abstained"]) == [each.abstained for each in decisions]
    assert list(found["u_score"]) == pytest.approx([d.u_score for d in decisions], abs=1e-5)
    late = [each.probabilities["late"] for each in decisions]
    assert list(found["probability_late"]) == pytest.approx(late, abs=1e-5)


def test_the_index_stays_and_a_bad_row_gets_an_error(predictor):
    frame = pd.DataFrame(ROWS[:3], index=["c", "a", "a"]).assign(age=[30, "old", 40])
    found = predictor.predict_frame(frame)
    assert found.index.equals(frame.index)
    assert found["error"].notna().tolist() == found["u_score"].isna().tolist() == [0, 1, 0]
    assert "age" in found["error"].iloc[1]
    for part in (frame.iloc[:0], frame.iloc[1:2]):  # Nothing to score, and yet the same columns.
        assert predictor.predict_frame(part).dtypes.equals(found.dtypes)


def test_a_frame_of_paths_gets_decisions_on_images():
    frame = pd.DataFrame({"path": [str(SAMPLES / "bag.png"), str(SAMPLES / "absent.png")]})
    found = Predictor().predict_frame(frame)
    assert (found["prediction"][0], found["error"].notna().tolist()) == ("bag", [False, True])


def test_a_pickle_works_in_a_worker_that_lacks_the_bundle(predictor, tmp_path):
    copy = Predictor(shutil.copytree(LOANS_BUNDLE, tmp_path / "copy"))
    copy.policy = {"coverage": 0.7}
    shutil.rmtree(tmp_path / "copy")
    again = pickle.loads(pickle.dumps(copy))
    assert again.predict(ROWS[:1])[0].policy_version == 2
    frame = pd.DataFrame(ROWS)
    [found] = joblib.Parallel(2)([joblib.delayed(copy.predict_frame)(frame)])
    pd.testing.assert_frame_equal(found, predictor.predict_frame(frame))


def test_an_evaluation_is_what_the_command_prints_and_shows_itself(tmp_path):
    policy = {"max_error": 0.1}
    found = demur.evaluate(LOANS_BUNDLE, pd.DataFrame(ROWS), policy=policy, by="branch")
    data = write_csv(tmp_path / "rows.csv", ROWS)
    flags = ("--policy", json.dumps(policy), "--by", "branch", "--json")
    assert found.model_dump(mode="json") == json.loads(
        command("evaluate", LOANS_BUNDLE, data, *flags).stdout
    )
    assert found.classes_frame()["cases"].sum() == found.slices_frame()["cases"].sum() == 600
    assert found.curve_frame()["coverage"].is_monotonic_increasing
    axes = found.plot(Figure().subplots())
    assert np.array_equal(axes.lines[-1].get_xydata(), [[found.coverage, found.error]])
    assert found.targets[0].message in found._repr_html_()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda p: Predictor(3),
        lambda p: Predictor(policy=0.8),
        lambda p: Predictor(policy={"coverage": 80}),
        lambda p: Predictor(threads="two"),
        lambda p: Predictor(device="gpu"),
        lambda p: p.predict(3),
        lambda p: p.predict_frame(ROWS),
        lambda p: p.predict_frame(pd.DataFrame({"age": [1]})),
        lambda p: demur.evaluate(LOANS_BUNDLE, ROWS),
        lambda p: demur.evaluate(LOANS_BUNDLE, pd.DataFrame(ROWS), by=3),
        lambda p: demur.evaluate(LOANS_BUNDLE, pd.DataFrame(ROWS), against=p),
        lambda p: demur.evaluate(LOANS_BUNDLE, pd.DataFrame(ROWS)).plot("axes"),
    ],
)
def test_a_mistake_in_an_argument_raises_one_of_demurs_errors(predictor, mistake):
    with pytest.raises(DemurError):
        mistake(predictor)


def test_a_policy_may_name_a_class_as_a_frame_holds_it():
    assert Policy(max_miss={np.int64(2): 0.1, True: 0.2}).max_miss == {"2": 0.1, "true": 0.2}
