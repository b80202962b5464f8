"""Members that each see part of the evidence, and read it from an input of their own."""

import numpy as np
import onnxruntime as ort
import pytest

from demur_training.data.predictions import FAMILIAR_ROWS, Predictions
from demur_training.data.splits import Roles, Split
from demur_training.export.graph import Graph
from demur_training.learners.ensemble import Ensemble, choose_weights
from demur_training.learners.learner import Fit, Learner, cross_fit

ROWS = np.arange(3000)
SHIFTS = np.float32([[1, 0, 0], [0, -1, 0]])  # Of the logits, in each of two passes.


def evidence(seed):
    """Logits of three members, of which the second is noise, and labels drawn from the others."""
    random = np.random.default_rng(seed)
    logits = np.float32(1.5 * random.normal(size=(len(ROWS), 3, 3)))
    truth = 0.5 * logits[:, 0] + 1.5 * logits[:, 2]
    return logits, (truth + random.gumbel(size=truth.shape)).argmax(axis=1)


class Given(Learner):
    def __init__(self, name, logits):
        super().__init__(FAMILIAR_ROWS)
        self.name, self.logits, self.fitted = name, logits, 0

    def fit(self, rows):
        self.fitted += 1
        return GivenFit(self, rows)


class GivenFit(Fit):
    def __init__(self, learner, rows):
        super().__init__(rows, np.zeros(len(rows.train)))
        self.learner = learner

    def predict(self, rows):
        logits = self.learner.logits[rows]
        return Predictions(logits, logits, logits[:, None] + SHIFTS)

    def to_onnx(self):
        graph = Graph()
        given = graph.input(self.learner.name, like=self.learner.logits[0])
        passes = graph.add("Add", graph.add("Unsqueeze", given, [1]), SHIFTS)
        return graph.finish({"logits": given, "features": given, "passes": passes})


def test_an_ensemble_weighs_its_members_and_serves_only_the_useful_ones():
    logits, labels = evidence(seed=0)
    members = {
        name: Given(name, logits[:, at]) for at, name in enumerate(["lead", "noise", "best"])
    }
    ensemble = Ensemble(members)
    *folds, served = cross_fit(ensemble, Roles(Split(ROWS[:0], ROWS, ROWS)), labels)

    assert served.weights == pytest.approx({"lead": 0.25, "best": 0.75}, abs=0.03)
    assert all(fit.weights == served.weights for fit in folds)
    assert [member.fitted for member in members.values()] == [5, 4, 5]
    assert ensemble.settings["members"].startswith("lead 2")

    expected = served.predict(ROWS[:7])
    assert expected.features == pytest.approx(logits[:7, 0])
    shifts = expected.passes[0] - expected.logits[0]
    assert shifts == pytest.approx(served.weights["lead"] * SHIFTS, abs=1e-6)
    session = ort.InferenceSession(
        served.to_onnx().SerializeToString(), providers=["CPUExecutionProvider"]
    )
    for name, values in expected.tensors.items():
        [actual] = session.run([name], {"lead": logits[:7, 0], "best": logits[:7, 2]})
        assert actual == pytest.approx(values, abs=1e-5)


def test_noise_seldom_gets_a_weight():
    assert sum(choose_weights(*evidence(seed))[1] > 0 for seed in range(20)) <= 2


def test_a_useless_lead_keeps_a_little_weight():
    logits, labels = evidence(seed=0)
    assert 0.02 < choose_weights(logits[:, [1, 0, 2]], labels)[0] < 0.1
