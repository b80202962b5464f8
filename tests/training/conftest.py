from functools import cache

import numpy as np
import pytest
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry

from demur_training.data.options import TrainingOptions
from demur_training.data.predictions import Predictions
from demur_training.data.preparation import Paths
from demur_training.export.graph import evaluate
from demur_training.learners.neural.learner import training_device
from demur_training.learners.trees import learner as trees
from demur_training.learning import learn
from demur_training.pipeline import build_bundle, set_up_training
from synthetic import loans, write_csv


@pytest.fixture(scope="session", autouse=True)
def _one_operator_table():
    """For each graph, torch's exporter spends a second on parsing the same list of operators."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib))
        )
        yield


@pytest.fixture(scope="module", autouse=True)
def _few_trees():
    """On small tables, growing them all would be over half of the time of training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "_MOST_FOREST_TREES", 20)
        patch.setattr(trees, "_ROUNDS", (20, 40))
        patch.setattr(trees, "_PATIENCE", 8)
        yield


@pytest.fixture(scope="session")
def loans_csv(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("loans") / "loans.csv", loans(1500, seed=1))


@pytest.fixture(scope="session")
def set_up():
    """Stop short of training: give the learner and the prepared data for files of loans."""

    def make(*files, **options):
        options = TrainingOptions(**{"target": "outcome"} | options)
        out = files[0].with_name("out")
        return set_up_training(Paths(*files), options, out, torch.device("cpu"))

    return make


@pytest.fixture(scope="session")
def trained(loans_csv):
    """A table bundle, with the fit and the scorer that were exported into it."""
    out, options = (
        loans_csv.with_name("bundle"),
        TrainingOptions(target="outcome", epochs=12, trees=False),
    )
    with training_device("auto") as device:
        learned = build_bundle(*set_up_training(Paths(loans_csv), options, out, device), out)
    return out, learned.fits[-1], learned.scorer


@pytest.fixture(scope="session")
def unexported():
    """Train, and give the best class and the bundle's outputs for rows, without the slow export."""

    def run(learner, data, rows):
        examples = data.examples
        learned = learn(learner, examples, data.roles, data.options.seed)
        fit, batch = learned.fits[-1], np.stack([examples.schema.encode(r).tensor for r in rows])
        with torch.no_grad():
            raw = fit.served(torch.from_numpy(evaluate(learner.job.plan.scaling, batch)))
        outputs = learned.scorer(Predictions(*(each.numpy() for each in raw)))
        return np.array(examples.classes)[outputs["logits"].argmax(axis=1)], outputs

    return run
