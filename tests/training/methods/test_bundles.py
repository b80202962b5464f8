import numpy as np
import pytest

import demur_training
from demur import Predictor
from demur_training.methods import METHODS
from running import demur
from synthetic import loans, write_csv

FRESH = [{name: row[name] for name in ("age", "income", "outcome")} for row in loans(400, seed=2)]
SCORES_INPUTS = {"revar", "revar-pv", "ibr", "mbr", "selectivenet", "gamblers", "sat"}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_a_bundle_that_predicts(tmp_path, method):
    rows = [{name: row[name] for name in FRESH[0]} for row in loans(560, seed=1)]
    data = write_csv(tmp_path / "t.csv", rows[:400])
    bundle = demur_training.train(
        data,
        tmp_path / "out",
        target="outcome",
        validation=write_csv(tmp_path / "v.csv", rows[400:]),
        unlabeled=data if method == "revar-pv" else None,
        method=method,
        epochs=20,
    )
    decisions = Predictor(bundle).predict(FRESH, details=True)
    right = [d.candidates[0].label == r["outcome"] for d, r in zip(decisions, FRESH, strict=True)]
    answered = [not decision.abstained for decision in decisions]
    assert 0.65 < np.mean(right) < np.mean(right, where=answered)
    assert max(decision.mc_variance for decision in decisions) > 0
    weights = {decision.instance_weight for decision in decisions}
    assert (len(weights) > 1) == (method in SCORES_INPUTS)


def test_the_help_names_every_method():
    words = demur("train", "--help").stdout.replace(",", " ").replace(".", " ").split()
    assert set(METHODS) <= set(words)
