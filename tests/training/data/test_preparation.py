"""What training does with its arguments and its data, before it learns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import demur_training
from demur import DemurError
from demur_training.data.options import TrainingOptions
from demur_training.data.preparation import Paths
from demur_training.pipeline import set_up_training
from running import LOANS_BUNDLE
from synthetic import loans, scan, tickets, write_csv

LOANS = pd.DataFrame(loans(300))


def prepared(paths, out, **options):
    options = TrainingOptions(**{"target": "outcome"} | options)
    return set_up_training(paths, options, out, torch.device("cpu"))[1]


@pytest.mark.parametrize("as_frame", [pd.DataFrame, pl.DataFrame])
def test_frames_give_what_their_files_give(as_frame, tmp_path):
    parts = [loans(300, seed) for seed in range(4)]
    files = [write_csv(tmp_path / f"{number}.csv", rows) for number, rows in enumerate(parts)]
    found, expected = (
        prepared(Paths.given(*sources), tmp_path / "out").manifest().data
        for sources in (map(as_frame, parts), files)
    )
    assert list(found) == ["training", "validation", "unlabeled", "added", "calibration"]
    assert [p.fingerprint for p in found.values()] == [p.fingerprint for p in expected.values()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": LOANS.to_numpy()}, "not ndarray"),
        ({"data": None}, "not NoneType"),
        ({"data": LOANS.iloc[:0]}, "no rows"),
        ({"out": None}, "out must be a path"),
        ({"validation": LOANS.outcome}, "not Series"),
        ({"add": [LOANS, 3]}, "not int"),
        ({"target": LOANS.outcome}, "target"),
        ({"group": LOANS.job}, "group"),
        ({"drop": "agee"}, "did you mean 'age'"),
        ({"keep": None}, "keep"),
        ({"method": None}, "method"),
        ({"seed": "one"}, "seed"),
        ({"examples": "never"}, "examples"),
        ({"device": torch.device("cpu")}, "auto, cpu or cuda"),
    ],
)
def test_a_wrong_argument_to_train_is_named(arguments, message, tmp_path):
    with pytest.raises(DemurError, match=message):
        demur_training.train(
            **{"data": LOANS, "out": tmp_path / "out", "target": "outcome"} | arguments
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bundle": LOANS}, "bundle must be a path"),
        ({"data": LOANS.to_dict("records")}, "not list"),
        ({"out": 1}, "out must be a path"),
        ({"group": LOANS.job}, "group"),
        ({"group": "jobb"}, "did you mean 'job'"),
        ({"examples": LOANS.job}, "examples"),
        ({"device": "tpu"}, "auto, cpu or cuda"),
    ],
)
def test_a_wrong_argument_to_calibrate_is_named(arguments, message, tmp_path):
    with pytest.raises(DemurError, match=message):
        demur_training.calibrate(
            **{"bundle": LOANS_BUNDLE, "data": LOANS, "out": tmp_path / "out"} | arguments
        )


@pytest.mark.parametrize("helps", ["the pool", "calibration"])
def test_calibration_labels_have_no_say_in_whether_text_is_used(helps, tmp_path):
    """The note gives the label away on one side of the split, and is noise on the other."""
    rows = pd.DataFrame(tickets(1200)).rename(columns={"team": "outcome"}).drop(columns="name")
    rows["age"] = np.random.default_rng(0).integers(18, 80, len(rows))
    noise = rows.assign(text=rows.text.sample(frac=1, random_state=0).to_numpy())
    older, newest = (rows, noise) if helps == "the pool" else (noise, rows)
    paths = Paths(older[:300], calibration=newest[300:])
    options = {"text_model": "none"} if helps == "the pool" else {}
    schema = prepared(paths, tmp_path / "out", **options).examples.schema
    assert ("text" in schema.names) == (helps == "the pool")


def test_the_text_trial_is_given_no_calibration_case(tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(
        "demur_training.pipeline.without_useless_text",
        lambda schema, data, pool, forced: tried.extend(pool) or schema,
    )
    data = prepared(Paths(LOANS), tmp_path / "out")
    assert sorted([*tried, *data.roles.split.calibration]) == list(range(300))


def test_dicom_files_of_one_patient_stay_on_one_side(tmp_path):
    random = np.random.default_rng(0)
    for number in range(120):
        (folder := tmp_path / "scans" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.dcm").write_bytes(scan(f"p{number % 30}", random))

    def shared(**options):
        data = prepared(
            Paths(tmp_path / "scans"), tmp_path / "out", backbone="small-cnn", **options
        )
        names = [data.examples.locate(row) for row in range(120)]
        patients = np.array([int(name.split("/")[-1].removesuffix(".dcm")) % 30 for name in names])
        return set(patients[data.roles.pool]) & set(patients[data.roles.split.calibration])

    assert not shared()
    assert shared(group="none")
