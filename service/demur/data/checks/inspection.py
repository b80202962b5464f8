"""Read every input once, and run the checks on what was read."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from demur.base.arrays import Digests, Indices
from demur.base.errors import DataError, listing
from demur.data import Dataset, read_for_model
from demur.data.checks.groups import find_clusters, link
from demur.data.checks.leaks import find_leaks
from demur.data.checks.repeats import find_copies, report_overlap, report_repeats
from demur.data.encoding import OnFinding, encode_dataset, report_unreadable
from demur.data.labels import find_classes, report_small_classes
from demur.inputs import Batch, InputSchema, columns_of
from demur.inputs.table.cells import name_key


@dataclass(frozen=True)
class Inspected:
    """The labelled, readable inputs of a data set. Every array has one entry for each."""

    dataset: Dataset
    schema: InputSchema
    classes: tuple[str, ...]
    rows: Indices  # Places in the data set.
    labels: Indices
    digests: Digests
    clusters: Indices  # The same for inputs that must stay on one side of a split.
    # The places in the data set of inputs that are copies of others.
    copies: frozenset[int] = field(default=frozenset(), kw_only=True)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def cases(self) -> Indices:
        """The places in these arrays of the inputs that are no copies."""
        return np.flatnonzero(~np.isin(self.rows, list(self.copies)))


def inspect(
    dataset: Dataset,
    schema: InputSchema,
    report: OnFinding,
    *,
    keep: Sequence[str] = (),
    against: Sequence[Path] = (),
    labelled: bool = True,
    is_whole: bool = True,
    collect: Callable[[Batch], None] = lambda _: None,
) -> Inspected:
    """Report each finding, then raise DataError if a column that is not in `keep` leaks.

    `collect` is given the readable inputs, so that training need not decode them again. The size of
    a class is judged only if the data `is_whole`, and no more will be added.
    """
    candidates = dataset.labelled_rows()[0] if labelled else range(len(dataset))
    rows, digests, problems = _read(dataset, schema, candidates, collect)
    report_unreadable(problems, len(candidates), report)
    names = [str(dataset.labels[row]) if labelled else "" for row in rows.tolist()]
    classes = find_classes(names, dataset) if labelled else ("",)
    number = {name: index for index, name in enumerate(classes)}
    labels = np.array([number[name] for name in names], np.int64)
    clusters = find_clusters(dataset, rows, digests)
    originals = find_copies(dataset, schema, rows, digests)
    copies = frozenset(rows[originals != np.arange(len(rows))].tolist())
    data = Inspected(dataset, schema, classes, rows, labels, digests, clusters, copies=copies)

    report_repeats((dataset, rows, digests), labels, originals, report)
    if labelled and is_whole:
        report_small_classes(classes, labels[data.cases], clusters[data.cases], report)
    for path in against:
        other = read_for_model(path, schema, labelled=False)
        other_rows, other_digests, problems = _read(other, schema, range(len(other)))
        if problems:
            report(f"{len(problems):,} inputs of {path} cannot be read; first, {problems[0]}")
        report_overlap(schema, (dataset, rows, digests), (other, other_rows, other_digests), report)

    if labelled:
        _stop_on_leaks(data, set(map(name_key, keep)), report)
    return data


def _read(
    dataset: Dataset,
    schema: InputSchema,
    candidates: Sequence[int],
    collect: Callable[[Batch], None] = lambda _: None,
) -> tuple[Indices, Digests, list[str]]:
    rows: list[int] = []
    digests, problems = [], []
    for chunk in encode_dataset(dataset, schema, candidates, "Reading", digests=True):
        problems += [f"{dataset.locate(row)}: {error}" for row, error in chunk.errors.items()]
        collect(chunk.batch)
        rows += chunk.rows
        digests += chunk.digests.tolist()
    return np.array(rows, np.int64), np.array(digests, np.uint64), problems


def _stop_on_leaks(data: Inspected, kept: set[str], report: OnFinding) -> None:
    every = columns_of(data.schema)
    columns = [column for column in every if name_key(column.name) not in kept]
    twins = link(data.dataset, data.rows, data.digests)
    # Among distinct rows, none is predicted by its equals. But common rows may be the hard ones.
    for clusters in (twins, data.clusters):
        leaks = find_leaks(data.dataset, columns, data.rows, data.labels, clusters, data.classes)
        columns = [each for each in columns if each.name in {leak.column for leak in leaks}]
    for leak in leaks:
        report(leak.evidence)
    # A table's only column is the task, not a leak.
    if len(every) > 1 and (names := [leak.column for leak in leaks if leak.stops]):
        drop, keep = (
            " ".join(f"{flag} {shlex.quote(name)}" for name in names)
            for flag in ("--drop", "--keep")
        )
        raise DataError(
            f"the target is given away by {listing(names)}. Pass {drop} or, for what is really "
            f"known when a prediction is needed, {keep}"
        )
