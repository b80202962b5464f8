"""A learner that the pipeline has never met."""

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from demur import Predictor
from demur.data.checks import ColumnChoices, infer_schema
from demur.selection.quality import auarc
from demur_training.data.options import Options
from demur_training.data.predictions import FAMILIAR_ROWS, Predictions
from demur_training.data.preparation import Paths, prepare
from demur_training.export.graph import Graph
from demur_training.learners.learner import Fit, Learner
from demur_training.pipeline import build_bundle
from synthetic import write_csv

CLASSES = np.array(["east", "north", "west"])


class Discriminant(Learner):
    def __init__(self, examples):
        super().__init__(FAMILIAR_ROWS, learner="discriminant")
        self.examples = examples

    def fit(self, rows):
        return DiscriminantFit(self.examples, rows)


class DiscriminantFit(Fit):
    def __init__(self, examples, rows):
        super().__init__(rows, examples.labels[rows.train])
        self.inputs = examples.tensors
        model = LinearDiscriminantAnalysis().fit(self.inputs[rows.train], self.labels)
        self.weight, self.bias = np.float32(model.coef_.T), np.float32(model.intercept_)

    def predict(self, rows):
        logits = self.inputs[rows] @ self.weight + self.bias
        return Predictions(logits, self.inputs[rows])

    def to_onnx(self):
        graph = Graph()
        features = graph.input("input", like=self.inputs[0])
        logits = graph.add("Add", graph.add("MatMul", features, self.weight), self.bias)
        return graph.finish({"logits": logits, "features": features})


def points(count, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=count)
    places = np.array([[2, 0], [0, 2], [-2, 0]])[labels] + random.normal(size=(count, 2))
    return [{"x": x, "y": y} for x, y in places.tolist()], CLASSES[labels]


def test_a_new_learner_becomes_a_bundle_that_abstains(tmp_path):
    rows = [row | {"side": label} for row, label in zip(*points(900, seed=0), strict=True)]
    paths, options = Paths(write_csv(tmp_path / "t.csv", rows)), Options(target="side")
    dataset, out = paths.read_training(options), tmp_path / "out"
    schema = infer_schema(dataset, print, ColumnChoices())
    data = prepare(dataset, schema, options, out)
    learned = build_bundle(Discriminant(data.examples), data, out)
    assert [len(fit.rows.validation) for fit in learned.fits] == [153] * 5 + [0]

    fresh, truth = points(500, seed=1)
    predictor = Predictor(out)
    decisions = predictor.predict(fresh, details=True)
    wrong = truth != [decision.candidates[0].label for decision in decisions]
    assert wrong.mean() < 0.2
    assert auarc(np.array([decision.u_score for decision in decisions]), wrong) > 0.94
    assert {(d.mc_variance, d.instance_weight) for d in decisions} == {(None, None)}
    [corner] = predictor.predict([{"x": -4.5, "y": 4.5}])
    assert (corner.reason, corner.warnings) == ("unfamiliar", [])
    assert predictor.bundle.manifest.settings["learner"] == "discriminant"
    assert (out / "mislabelled.csv").read_text().count("\n") > 50
