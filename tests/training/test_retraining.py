"""Reviewed cases are harder than the traffic. Neither training nor calibration may be misled."""

import numpy as np
import pytest

import demur_training
from demur import Policy, Predictor
from demur.bundle import read_bundle
from running import demur
from synthetic import APPLICANT, loans, write_csv

USUAL = Policy(coverage=0.8)
TRAFFIC, FRESH = loans(6000, seed=11), loans(3000, seed=12)


@pytest.fixture(scope="module")
def reviewed(trained):
    """The rows that an export would have, with one answer in ten audited."""
    rows = []
    for row, decision in zip(
        TRAFFIC, Predictor(trained[0], policy=USUAL).predict(TRAFFIC), strict=True
    ):
        if decision.abstained or row["id"] % 10 == 0:
            cells = {name: row[name] for name in (*APPLICANT, "outcome")}
            rows.append(cells | {"demur_weight": 1 if decision.abstained else 10})
    return rows


def coverage(bundle):
    return np.mean([not each.abstained for each in Predictor(bundle, policy=USUAL).predict(FRESH)])


def test_added_cases_are_learned_from_and_never_calibrated_on(
    trained, loans_csv, reviewed, tmp_path, caplog
):
    fraud = [row | {"outcome": "fraud", "job": "spy"} for row in reviewed[:40]]
    added, out = write_csv(tmp_path / "added.csv", reviewed + fraud), tmp_path / "new"
    demur_training.train(loans_csv, out, target="outcome", add=added, epochs=4)
    assert "brings new classes" in caplog.text
    old, new = read_bundle(trained[0]).manifest, read_bundle(out).manifest
    assert new.input.names == old.input.names
    assert new.data["calibration"].rows == old.data["calibration"].rows
    assert new.data["added"].rows == pytest.approx(len(reviewed) + 40, abs=5)
    [spy] = Predictor(out, policy=USUAL).predict([APPLICANT | {"job": "spy"}])
    assert spy.candidates[0].label == "fraud"
    assert coverage(out) == pytest.approx(0.8, abs=0.06)  # Its 300 calibration cases allow no less.


def test_calibration_honours_weights_and_warns_of_their_absence(trained, reviewed, tmp_path):
    def calibrate(name, rows):
        data = write_csv(tmp_path / f"{name}.csv", rows)
        result = demur("calibrate", trained[0], data, "--out", tmp_path / name)
        assert "of the old cases" in result.stdout
        return coverage(tmp_path / name), "do not serve it" in result.stderr

    bare = [{name: row[name] for name in (*APPLICANT, "outcome")} for row in reviewed]
    assert calibrate("weighted", reviewed) == (pytest.approx(0.8, abs=0.03), False)
    assert calibrate("bare", bare) == (pytest.approx(0.95, abs=0.03), True)


def test_a_later_export_corrects_an_earlier(set_up, loans_csv, tmp_path):
    rows = [APPLICANT | {"outcome": label, "demur_weight": 1} for label in ("late", "repaid")]
    exports = tuple(write_csv(tmp_path / f"{row['outcome']}.csv", [row]) for row in rows)
    _, data = set_up(loans_csv, None, None, exports)
    assert [data.examples.classes[y] for y in data.examples.labels[data.roles.added]] == ["repaid"]
