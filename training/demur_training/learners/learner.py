"""What the pipeline asks of a way to get a classifier, and cross-fitting on top of that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import onnx
from scipy.special import softmax

from demur.base.arrays import Indices
from demur_training.data.predictions import Familiarity, Predictions, Singles
from demur_training.data.splits import TRUSTED_FOLDS, Fold, Roles, no_rows
from demur_training.export.backbone import Backbone

FOLDS = 5
_ENOUGH_HELD_OUT = 2000


@dataclass(frozen=True)
class Backbones:
    """A frozen network in floating point, for a GPU, and perhaps in 8 bits, for a CPU."""

    exact: Backbone
    quantised: Backbone | None = None


class Fit(ABC):
    """One trained classifier. It needs `predict` and `to_onnx`; the rest have defaults."""

    backbones: Backbones | None = None  # With them, the graph takes their output as an input.

    def __init__(self, rows: Fold, labels: Indices) -> None:
        """`labels` are those of `rows.train`, corrected where the learner doubts them."""
        self.rows = rows
        self.labels = labels

    @abstractmethod
    def predict(self, rows: Indices) -> Predictions:
        """Predict for any of the examples that the learner was given."""

    @abstractmethod
    def to_onnx(self) -> onnx.ModelProto:
        """Return the graph from what the schema's `collate` gives to `Predictions.tensors`."""

    def predict_uncached(self, rows: Indices) -> Predictions:
        """What the graph is checked against: one batch, from its tensors on, on the CPU."""
        return self.predict(rows)

    def features(self, rows: Indices) -> Singles:
        """(n, features). It is asked for all training rows, so a cheaper way is worth having."""
        features = self.predict(rows).features
        assert features is not None, "a fit without features can only be a member of an ensemble"
        return features

    def label_beliefs(self, rows: Indices) -> Singles:
        """(n, classes): how likely each class is to be the true one, to find wrong labels by."""
        return softmax(self.predict(rows).logits, axis=1)


class Learner(ABC):
    """Made for one set of examples, in which all rows are places. It needs only `fit`."""

    # Whether the bundle must predict exactly as the fit does, which neighbours else may overrule.
    keeps_predictions: ClassVar[bool] = False

    def __init__(self, familiarity: Familiarity, **settings: str) -> None:
        """`settings` join the user's options in the manifest."""
        self.familiarity = familiarity
        self.settings = settings

    @abstractmethod
    def fit(self, rows: Fold) -> Fit:
        """Learn from `rows.train`."""

    def tune(self, fits: Sequence[Fit], labels: Indices) -> list[Fit]:
        """Choose what needs every fold's held-out rows, and return the fits as they then are.

        `labels` are those of all the examples.
        """
        return list(fits)

    def refit(self, rows: Fold, earlier: Sequence[Fit]) -> Fit:
        """Make the last fit, which has no validation rows, but may follow the `earlier` fits."""
        return self.fit(rows)

    def folds(self, roles: Roles) -> list[Fold]:
        """The fits to make, of which the last is served: enough folds, and then the whole pool."""
        folds = roles.folds(TRUSTED_FOLDS if len(roles.trusted) else FOLDS)
        sizes = np.cumsum([len(fold.validation) for fold in folds])
        enough = np.searchsorted(sizes, _ENOUGH_HELD_OUT) + 1
        return [*folds[:enough], Fold(roles.pool, no_rows())]

    def check_served(self, rows: Indices, predicted: Indices) -> None:  # noqa: B027
        """Raise to refuse a bundle that predicts these classes for these rows."""


def cross_fit(learner: Learner, roles: Roles, labels: Indices) -> list[Fit]:
    """Return every fit. Their validation rows give honest predictions, and the last is served."""
    folds = learner.folds(roles)
    if len(folds) > 1:
        folds = [
            replace(fold, name=f"Fit {number} of {len(folds)}")
            for number, fold in enumerate(folds, start=1)
        ]
    fits = learner.tune([learner.fit(fold) for fold in folds if len(fold.validation)], labels)
    if len(folds[-1].validation):
        return fits
    return [*fits, learner.refit(folds[-1], fits)]
