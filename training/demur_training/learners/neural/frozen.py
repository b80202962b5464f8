"""What frozen backbones and text encoders share: cached features, and a head to train on them."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from demur.base.arrays import Indices
from demur.base.progress import track
from demur_training.data.examples import Examples
from demur_training.data.predictions import Singles
from demur_training.export.backbone import Backbone
from demur_training.export.quantisation import quantise
from demur_training.learners.learner import Backbones
from demur_training.learners.neural.architecture import LastLayer, Network, Recipe
from demur_training.learners.neural.checkpoints import Checkpoints

logger = logging.getLogger(__name__)

RECIPE = Recipe(
    learning_rate=1e-3,
    weight_decay=0.5,
    batch_size=128,
    steps=2500,
    min_epochs=10,
    max_epochs=30,
    min_steps=300,
    mixup=0.4,
)

_HEAD_WIDTH = 512
_AT_ONCE = 256
_SCALE_SAMPLE = 20_000
_QUANTISING_INPUTS = 64
_CHECKING_INPUTS = 16
_MOST_ROUNDING = 0.25  # As a share of the features' spread. DINOv2-S has half of it.


def head(width: int, classes: int, *dropouts: nn.Module) -> Network:
    """One hidden layer, on features that first pass the `dropouts`."""
    body = nn.Sequential(*dropouts, nn.Linear(width, _HEAD_WIDTH), nn.GELU())
    return Network(nn.Identity(), body, LastLayer(_HEAD_WIDTH, classes, dropout=0.5), width)


def extract(
    features_of: Callable[[Indices], Singles], count: int, checkpoints: Checkpoints
) -> Singles:
    """(count, features), for every example."""
    chunks = np.split(np.arange(count), range(_AT_ONCE, count, _AT_ONCE))
    for number, chunk in enumerate(track(chunks, "Extracting features", len(chunks))):
        done = checkpoints.load(f"features-{number}")
        if done is None:
            done = torch.from_numpy(features_of(chunk))
            checkpoints.save(f"features-{number}", done)
        if not number:
            features = np.empty((count, done.shape[1]), np.float32)
        features[chunk] = done.numpy()
    return features


def scale_sample(features: Singles, pool: Indices) -> Singles:
    """The rows on which to fit a scaling."""
    return features[pool[:: len(pool) // _SCALE_SAMPLE + 1]]


def extract_on_cpu(backbones: Backbones, examples: Examples, checkpoints: Checkpoints) -> Singles:
    """The head then learns from the features that a CPU will serve it."""
    features = (backbones.quantised or backbones.exact).open()
    return extract(lambda rows: features(examples.encoded(rows)), len(examples), checkpoints)


def in_both_precisions(
    exact: Backbone, examples: Examples, pool: Indices, int8: bool | None
) -> Backbones:
    """With `int8` left to us, a backbone that rounding changes much stays in floating point."""
    if int8 is False:
        return Backbones(exact)
    rows = np.random.default_rng(0).permutation(pool)
    quantised = quantise(exact, examples.encoded(rows[:_QUANTISING_INPUTS]))
    if int8 is None:
        sample = examples.encoded(rows[-_CHECKING_INPUTS:])
        expected, found = exact.open()(sample), quantised.open()(sample)
        errors, spreads = np.abs(found - expected).mean(axis=0), expected.std(axis=0)
        varies = spreads > 0  # Not so where a table's column is constant, or has missing values.
        if varies.any() and not np.mean(errors[varies] / spreads[varies]) <= _MOST_ROUNDING:
            logger.info("Keeping to floating point, since 8 bits change this model's features")
            return Backbones(exact)
    return Backbones(exact, quantised)
