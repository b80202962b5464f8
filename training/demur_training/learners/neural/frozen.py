"""What frozen backbones and text encoders share: cached features, and a head to train on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from demur.base.arrays import Indices
from demur.base.progress import track
from demur.data.disk_array import DiskArray
from demur_training.data.examples import Examples
from demur_training.data.predictions import Singles
from demur_training.export.backbone import ExportedBackbone
from demur_training.learners.neural.architecture import Recipe
from demur_training.learners.neural.checkpoints import Checkpoints

Inputs = NDArray[Any] | DiskArray

HEAD_WIDTH = 512
HEAD_RECIPE = Recipe(
    learning_rate=1e-3,
    weight_decay=0.5,
    batch_size=128,
    steps=2500,
    min_epochs=10,
    max_epochs=30,
    min_steps=300,
    mixup=0.4,
)

_AT_ONCE = 256
_SCALE_SAMPLE = 20_000
_QUANTISING_INPUTS = 128


def extract(
    backbone: Callable[[NDArray[Any]], Singles],
    inputs: Inputs,
    checkpoints: Checkpoints,
) -> Singles:
    """(n, features), for every input."""
    chunks = np.split(np.arange(len(inputs)), range(_AT_ONCE, len(inputs), _AT_ONCE))
    for number, chunk in enumerate(track(chunks, "Extracting features", len(chunks))):
        done = checkpoints.load(f"features-{number}")
        if done is None:
            done = torch.from_numpy(backbone(inputs[chunk]))
            checkpoints.save(f"features-{number}", done)
        if not number:
            features = np.empty((len(inputs), done.shape[1]), np.float32)
        features[chunk] = done.numpy()
    return features


def scale_sample(features: Singles, pool: Indices) -> Singles:
    """The rows on which to fit a scaling."""
    return features[pool[:: len(pool) // _SCALE_SAMPLE + 1]]


def quantise(backbone: ExportedBackbone, examples: Examples, pool: Indices) -> ExportedBackbone:
    sample = np.random.default_rng(0).permutation(pool)[:_QUANTISING_INPUTS]
    return backbone.quantised(examples.tensors[sample])
