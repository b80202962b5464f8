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
_FAR_LIKELIER = 20


def oversampled(digests: Digests, labels: Indices) -> Flags:
    """Flag the repeats in each class whose rows were drawn again at random.

    Traffic repeats too, but some rows far more than others, and in every class. Where the columns
    are merely coarse, the same rows also come under other labels.
    """
    rows = {label: np.unique(digests[labels == label], return_counts=True) for label in set(labels)}
    least = min((_chance_of_equals(counts) for _, counts in rows.values()), default=1)
    drawn = []
    for label, (distinct, counts) in rows.items():
        repeats = counts.mean() - 1
        is_even = counts.var() <= 2 * repeats  # A Poisson count's variance is its mean.
        if len(distinct) < _FEWEST_ROWS or repeats < _FEWEST_REPEATS or not is_even:
            continue
        is_shared = np.isin(distinct, digests[labels != label]).mean() > _MOST_SHARED
        if not is_shared and _chance_of_equals(counts) > _FAR_LIKELIER * least:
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


def _chance_of_equals(counts: Indices) -> float:
    """That two of these rows are equal. It is never 0, which few rows could not show."""
    return float((counts @ (counts - 1) + 2) / (counts.sum() ** 2 + 2))
