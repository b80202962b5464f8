"""Check that labels describe a classification task, and number the classes."""

import logging
from collections import Counter
from collections.abc import Sequence

from demur.datasets import Dataset
from demur.datasets.matching import loosen_label
from demur.errors import DataError, listing
from demur.inputs.cells import is_number

logger = logging.getLogger(__name__)

_FEW_EXAMPLES = 10


def find_classes(labels: Sequence[str], dataset: Dataset) -> tuple[str, ...]:
    counts = Counter(labels)
    target = f"the column {dataset.target!r}" if dataset.target else str(dataset.path)
    if len(counts) < 2:
        raise DataError(f"{target} has one class, {listing(counts)}; a classifier needs two")
    numeric = all(map(is_number, counts))
    # Numbered image classes can run into the thousands; in a table, so many are a quantity.
    most_numbers = 20 if any("." in label for label in counts) else 100
    if numeric and dataset.columns and len(counts) > most_numbers:
        raise DataError(
            f"{target} looks continuous, with {len(counts):,} different numbers; Demur "
            "classifies, so group them into classes first"
        )
    if len(counts) > max(20, len(labels) / 2):
        raise DataError(f"{target} has {len(counts):,} classes for only {len(labels):,} examples")
    spellings = Counter(map(loosen_label, counts))
    if alike := sorted(label for label in counts if spellings[loosen_label(label)] > 1):
        logger.warning("These are separate classes, though spelt alike: %s", listing(alike))
    if rare := [label for label, count in counts.items() if count < _FEW_EXAMPLES]:
        logger.warning(
            "Classes with under %d examples will be learned and checked poorly: %s",
            _FEW_EXAMPLES,
            listing(rare),
        )
    return tuple(sorted(counts, key=lambda label: (float(label) if numeric else 0, label)))
