"""Make one set of examples of the training data and the user's other data sets."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.base.arrays import Floats, Indices
from demur.base.errors import listing
from demur.data import Dataset, class_indices
from demur.data.checks import Inspected, inspect
from demur.data.checks.repeats import pair_copies
from demur.data.labels import new_classes
from demur.data.weights import is_export
from demur.inputs import Batch, columns_of
from demur.inputs.table.columns import NumberColumn
from demur.selection.reviewed import thin
from demur_training.data.examples import cells_of, join
from demur_training.data.splits import Sources, no_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Datasets:
    training: Dataset
    validation: Dataset | None
    unlabeled: Dataset | None
    added: Sequence[Dataset]
    calibration: Dataset | None

    @property
    def to_calibrate_on(self) -> Dataset:
        return self.calibration or self.validation or self.training


def combine(
    training: Inspected, others: Datasets, weights: Floats, collect: Callable[[Batch], None]
) -> tuple[Inspected, Sources]:
    """Return all the examples as one data set. A label that is absent or no class is -1.

    `weights` are those of the data set that calibration draws on.
    """
    reviewed = [*others.added]
    if others.calibration and others.validation and is_export(others.validation):
        reviewed.append(others.validation)
    training = replace(training, classes=_with_new_classes(training.classes, reviewed))
    parts = [training]

    def place(part: Inspected, which: Indices) -> Indices:
        start = sum(map(len, parts))
        parts.append(part)
        return start + which

    sources = Sources(training.cases)
    if not others.validation and not others.calibration:
        sample, rest = _fair_sample(training, training.cases, weights)
        sources = Sources(sample, added=rest)
    if others.validation:
        part, sample = _read_labelled(training, others.validation, collect)
        rest = no_rows()
        if not others.calibration:
            sample, rest = _fair_sample(part, sample, weights)
        places = place(part, np.arange(len(part)))
        sources = replace(sources, validation=places[sample], added=places[rest])
    if others.unlabeled:
        part = _read_like(training, others.unlabeled, collect)
        sources = replace(sources, unlabeled=place(part, part.cases))
    later, added = np.empty(0, np.uint64), [sources.added]
    for dataset in reversed(others.added):  # Where exports overlap, the later label is corrected.
        part, labelled = _read_labelled(training, dataset, collect)
        fresh = labelled[pair_copies(part.schema, later, part.digests[labelled]) < 0]
        later = np.append(later, part.digests[fresh])
        added.insert(1, place(part, fresh))
    sources = replace(sources, added=np.concatenate(added))
    if others.calibration:
        part, labelled = _read_labelled(training, others.calibration, collect)
        sample, _ = _fair_sample(part, labelled, weights)
        sources = replace(sources, calibration=place(part, sample))
    return join(parts), sources


def _with_new_classes(classes: tuple[str, ...], added: Sequence[Dataset]) -> tuple[str, ...]:
    labels = [label for dataset in added for label in dataset.labels if label is not None]
    new, counts = new_classes(labels, classes), Counter(labels)
    if new:
        logger.warning(
            "The added data brings new classes, with %d cases: %s. Correct any that is a slip. "
            "Thresholds and bounds allow for a class only if the calibration cases have it too.",
            sum(counts[label] for label in new),
            listing(new),
        )
    return (*classes, *new)


def _read_labelled(
    training: Inspected, dataset: Dataset, collect: Callable[[Batch], None]
) -> tuple[Inspected, Indices]:
    """Return the readable inputs, and the places among them of the cases that have a label."""
    part = _read_like(training, dataset, collect)
    rows, names = dataset.labelled_rows()
    labels = np.full(len(dataset), -1)
    labels[rows] = class_indices(names, training.classes, may_be_new=is_export(dataset))
    part = replace(part, labels=labels[part.rows])
    return part, part.cases[np.isin(part.rows[part.cases], rows)]


def _fair_sample(data: Inspected, cases: Indices, weights: Floats) -> tuple[Indices, Indices]:
    """Of an export's cases, return a sample of the traffic, and the others that have a class."""
    by_label = np.argsort(data.labels[cases], kind="stable")
    sample = cases[thin(weights[data.rows[cases]], by_label)]
    if len(sample) < len(cases):
        logger.info(
            "By their weights, these %d reviewed cases make a sample of the traffic with %d",
            len(cases),
            len(sample),
        )
    rest = np.setdiff1d(cases, sample)
    return sample, rest[data.labels[rest] >= 0]


def _read_like(
    training: Inspected, dataset: Dataset, collect: Callable[[Batch], None]
) -> Inspected:
    def report(finding: str) -> None:
        logger.warning("%s: %s", dataset.name, finding)

    part = inspect(dataset, training.schema, report, labelled=False, collect=collect)
    for column in columns_of(training.schema):
        if column.type == "number" and _is_on_another_scale(column, part):
            report(
                f"Most values of {column.name!r} lie outside the training data's range, "
                f"{column.minimum:g} to {column.maximum:g}. Check its unit and decimal mark."
            )
    return replace(part, classes=training.classes, labels=np.full(len(part), -1))


def _is_on_another_scale(column: NumberColumn, part: Inspected) -> bool:
    """These values widen the range that serving checks, so nothing later would notice."""
    cells = cells_of(part.dataset, column)
    values = np.array([column.encode(cells[row])[0] for row in part.rows.tolist()])
    outside = (values < column.minimum) | (values > column.maximum)
    return bool(outside.sum() > np.isfinite(values).sum() / 2)
