"""Split examples by class, with duplicates kept on one side."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.errors import DataError
from demur.selection.scores import Indices

logger = logging.getLogger(__name__)

MANY_REPEATS = 0.05
_MIN_DISTINCT = 20


@dataclass(frozen=True)
class Fold:
    train: Indices
    validation: Indices


@dataclass(frozen=True)
class Split:
    """Calibration examples choose nothing. All learning and choosing happens within the pool."""

    calibration: Indices  # One for each cluster of duplicates, as the error bound needs.
    pool: Indices
    _rank: Indices  # For the pool: clusters numbered by class, and at random within a class.

    def folds(self, count: int) -> list[Fold]:
        """Deal the pool's clusters out like cards, which stratifies each fold."""
        hand = self._rank % count
        return [Fold(self.pool[hand != k], self.pool[hand == k]) for k in range(count)]


def calibration_size(distinct: int) -> int:
    """Coverage lands within about 0.5 / sqrt(size) of its target, so small data gives more."""
    return round(min(max(min(0.15 * distinct, 2000), 0.1 * distinct), 10_000))


def split_examples(digests: NDArray[np.uint64], labels: Indices, seed: int) -> Split:
    random = np.random.default_rng(seed)
    distinct, cluster = np.unique(digests, return_inverse=True)
    if len(distinct) < _MIN_DISTINCT:
        raise DataError(
            f"there are only {len(distinct)} different inputs; training and calibration need at "
            f"least {_MIN_DISTINCT}, and hundreds to be of use"
        )
    if repeats := len(labels) - len(distinct):
        logger.info("%d inputs repeat another; each stays on its twin's side of the split", repeats)
    if repeats > MANY_REPEATS * len(labels):
        logger.warning(
            "Calibration counts each distinct input once. If these repeats are separate cases "
            "and not copies, the coverage and error bounds do not describe your traffic; "
            "`demur evaluate` on held-out data counts every row."
        )
    # A random member speaks for each cluster, since twins may differ in their labels.
    shuffled = random.permutation(len(labels))
    member = shuffled[np.unique(cluster[shuffled], return_index=True)[1]]
    order = np.lexsort((random.random(len(member)), labels[member]))

    step = len(order) / calibration_size(len(order))
    held = np.zeros(len(order), np.bool_)
    held[order[np.arange(random.uniform(0, step), len(order), step).astype(int)]] = True
    # A class of one cluster is needed for training.
    held &= np.bincount(labels[member])[labels[member]] > 1

    rank = np.zeros(len(order), np.int64)
    rank[order[~held[order]]] = np.arange((~held).sum())
    pool = np.flatnonzero(~held[cluster])
    return Split(np.sort(member[held]), pool, rank[cluster[pool]])
