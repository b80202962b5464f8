import numpy as np
import pytest

import demur_training
from demur import Predictor
from demur.selection.quality import auarc
from demur_training.learners.neural.methods import METHODS
from running import ROOT, demur
from synthetic import loans, write_csv

ROWS = [{name: row[name] for name in ("age", "income", "outcome")} for row in loans(960, seed=1)]
TRAIN, VALIDATION, FRESH = ROWS[:400], ROWS[400:560], ROWS[560:]
LABELS = np.array([row["outcome"] for row in FRESH])
SCORES_INPUTS = {"revar", "revar-pv", "ibr", "mbr", "selectivenet", "gamblers", "sat"}
# Exporting is most of the time, and the other methods have the graphs of one of these or of revar.
EXPORTED = ("mbr", "selectivenet", "sat")


def files(folder, method):
    """Training, validation and unlabelled data."""
    data, validation = write_csv(folder / "t.csv", TRAIN), write_csv(folder / "v.csv", VALIDATION)
    return data, validation, data if method == "revar-pv" else None


def check(method, best, u_score, weights):
    wrong = np.asarray(best) != LABELS
    assert wrong.mean() < 0.35
    assert auarc(np.asarray(u_score), wrong) > 1.1 - wrong.mean()
    assert (len(set(weights)) > 1) == (method in SCORES_INPUTS)


@pytest.mark.parametrize("method", EXPORTED)
def test_a_method_with_a_score_of_its_own_gives_a_bundle_that_predicts(tmp_path, method):
    data, validation, _ = files(tmp_path, method)
    options = {"target": "outcome", "validation": validation, "method": method, "epochs": 20}
    out = demur_training.train(data, tmp_path / "out", **options)
    decisions = Predictor(out).predict(FRESH, details=True)
    fields = ((d.candidates[0].label, d.u_score, d.instance_weight) for d in decisions)
    check(method, *zip(*fields, strict=True))


@pytest.mark.parametrize("method", [name for name in METHODS if name not in EXPORTED])
def test_each_other_method_learns_a_classifier_and_a_u_scorer(tmp_path, set_up, unexported, method):
    learner, data = set_up(*files(tmp_path, method), method=method, epochs=20)
    best, outputs = unexported(learner, data, FRESH)
    check(method, best, outputs["u_score"], outputs["instance_weight"].tolist())


def test_the_manual_names_every_method_and_the_help_spares_users():
    assert set(METHODS) <= set((ROOT / "docs" / "training.md").read_text().split("`"))
    assert "selectivenet" not in demur("train", "--help").stdout
