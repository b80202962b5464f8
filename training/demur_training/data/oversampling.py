"""Find the copies that oversampling a class leaves, where no id shows them.

On both sides of a split they flatter the model, and they make their class look common.
"""

import logging
from dataclasses import replace

import numpy as np

from demur.base.arrays import Digests, Flags, Indices
from demur.bundle.seen import rank_among_equals
from demur.data.checks import Inspected

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 20
_FEWEST_REPEATS = 0.25  # For each distinct row.
_MOST_SHARED = 0.1
_FAR_MORE = 10


def oversampled(digests: Digests, labels: Indices) -> Flags:
    """Flag the repeats in each class whose rows were drawn again at random.

    Traffic repeats too, but some rows far more than others, and in every class. Where the columns
    are merely coarse, the same rows also come under other labels.
    """
    rows = {label: np.unique(digests[labels == label], return_counts=True) for label in set(labels)}
    drawn = []
    for label, (distinct, counts) in rows.items():
        repeats = counts.mean() - 1
        is_even = counts.var() <= 2 * repeats  # A Poisson count's variance is its mean.
        if len(distinct) < _FEWEST_ROWS or repeats < _FEWEST_REPEATS or not is_even:
            continue
        is_shared = np.isin(distinct, digests[labels != label]).mean() > _MOST_SHARED
        if not is_shared and any(_repeats_far_more(counts, other) for _, other in rows.values()):
            drawn.append(label)
    is_copy: Flags = np.isin(labels, drawn) & (rank_among_equals(digests) > 0)
    if is_copy.any():
        logger.warning("A class was oversampled; leaving out its %d repeats", is_copy.sum())
    return is_copy


def without_oversampling(data: Inspected) -> Inspected:
    """Add those repeats to the copies."""
    cases = data.cases
    repeats = cases[oversampled(data.digests[cases], data.labels[cases])]
    return replace(data, copies=data.copies | set(data.rows[repeats].tolist()))


def _repeats_far_more(counts: Indices, others: Indices) -> bool:
    """Each counts one class's distinct rows. Neither class's size may explain the difference."""
    by_row = counts.mean() - 1 > _FAR_MORE * (others.mean() - 1)
    # The chance that two rows are equal. One more pair keeps a small class from showing none.
    own, other = ((each @ (each - 1) + 2) / each.sum() ** 2 for each in (counts, others))
    return bool(by_row and own > _FAR_MORE * other)
