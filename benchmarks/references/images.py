"""A cross-validated logistic regression on DINOv2-S's class token and mean patch."""

from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.references.predicted import Data, Predicted, cross_validated
from benchmarks.tasks import Task
from demur.data import Dataset, read_for_model, read_for_training
from demur_training.learners.neural.image.backbones import DEFAULT_BACKBONE, Frozen


def probe(task: Task, data: Path) -> Predicted:
    train = read_for_training(data / task.train, None, has_header=True)
    backbone = Frozen(DEFAULT_BACKBONE, train, image_size=None)
    test = read_for_model(data / task.test, backbone.schema, labelled=True)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    grid = {"logisticregression__C": [0.001, 0.003, 0.01, 0.03, 0.1]}
    return Predicted.by(
        cross_validated(model, grid), _features(train, backbone), _features(test, backbone)
    )


REFERENCES = {"probe": probe}


def _features(dataset: Dataset, backbone: Frozen) -> Data:
    """The last block's alone, at the size that Demur picks."""
    pixels = np.stack([backbone.schema.encode(each).tensor for each in dataset.inputs])
    features = backbone.in_torch(torch.device("cpu"))(pixels)
    return features[:, -backbone.pooled :], np.array(dataset.labels)
