"""What every learner hands to the U-Scorer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.base.arrays import Tensors

Singles = NDArray[np.float32]

MC_PASSES = 10


@dataclass(frozen=True)
class Predictions:
    """What one fit says of n examples, before any calibration.

    It holds the dropout passes and not their variance, which is taken after calibration.
    """

    logits: Singles  # (n, classes)
    features: Singles | None = None  # (n, features), on a scale of about 1, to measure distances.
    passes: Singles | None = None  # (n, passes, classes): the logits again, under dropout.
    weight: Singles | None = None  # (n,): the instance weight, from 0 to 1.
    disagreement: Singles | None = None  # (n,): the variance of the probabilities over members.

    @property
    def tensors(self) -> Tensors:
        """What the fit's ONNX graph must give, by name."""
        return {name: values for name, values in vars(self).items() if values is not None}


@dataclass(frozen=True)
class View:
    """A range of features in which to look for novelty."""

    start: int | None = None
    stop: int | None = None
    importance: float = 1.0


@dataclass(frozen=True)
class Familiarity:
    """How to tell, by their features, inputs that are unlike the training data."""

    share: float  # Of held-out examples, the share that counts as familiar.
    views: tuple[View, ...] = (View(),)


FAMILIAR_IMAGES = Familiarity(share=0.98)
# Lenient: the range check catches wild values, and rare rows are often easy ones.
FAMILIAR_ROWS = Familiarity(share=0.998)
