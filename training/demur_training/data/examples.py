"""The checked data as tensors, encoded with the code that serving uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.base.arrays import Digests, Indices
from demur.base.errors import DataError
from demur.bundle.format import DataSummary, sha256
from demur.data import Dataset
from demur.data.checks import Inspected
from demur.data.checks.groups import link
from demur.data.checks.repeats import pair_copies
from demur.data.dataset import chained
from demur.data.disk_array import DiskArray
from demur.data.encoding import encode_dataset
from demur.inputs import Batch, InputSchema, InputWarning, columns_of
from demur.inputs.encoded import Text
from demur.inputs.table.cells import Cell, name_key, pseudonym
from demur.inputs.table.columns import Column


@dataclass(frozen=True)
class Examples(Inspected):
    """Throughout training, `rows` are places in these arrays."""

    tensors: NDArray[Any] | DiskArray
    warnings: list[tuple[InputWarning, ...]]
    texts: list[Text | None]

    def encoded(self, rows: Indices) -> Batch:
        """These examples as the serving code takes them."""
        warnings, texts = [self.warnings[row] for row in rows], [self.texts[row] for row in rows]
        return Batch(self.tensors[rows], warnings, texts)

    def entries(self, rows: Indices) -> NDArray[Any]:
        """(n, columns): these rows of a table, without the tokens and letters of their text."""
        return np.asarray(self.tensors)[rows, : len(columns_of(self.schema))]

    def locate(self, row: int) -> str:
        """Say where an example is in the user's data, for a message."""
        return self.dataset.locate(self.rows[row])


def encode_examples(data: Inspected, schema: InputSchema) -> Examples:
    """Encode every input anew, in memory."""
    chunks = list(
        encode_dataset(data.dataset, schema, data.rows.tolist(), "Encoding", digests=True)
    )
    for chunk in chunks:
        for row, error in chunk.errors.items():
            raise DataError(f"cannot read {data.dataset.locate(row)}: {error}")
    data = replace(data, schema=schema, digests=np.concatenate([each.digests for each in chunks]))
    return Examples(
        **vars(data),
        tensors=np.concatenate([chunk.batch.tensor for chunk in chunks]),
        warnings=[warnings for chunk in chunks for warnings in chunk.batch.warnings],
        texts=[text for chunk in chunks for text in chunk.batch.texts],
    )


def summarise(dataset: Dataset, digests: Digests, labels: Indices) -> DataSummary:
    """Describe, for the manifest, the part of a data set that has these digests and labels."""
    fingerprint = sha256(digests.tobytes() + labels.tobytes())
    return DataSummary(name=dataset.name, rows=len(labels), fingerprint=fingerprint)


def join(parts: Sequence[Inspected]) -> Inspected:
    """Make one data set of several. The first gives the whole its name, schema and classes."""
    first = parts[0]
    if len(parts) == 1:
        return first
    datasets = [part.dataset for part in parts]
    cells = {
        column.name: [cell for each in datasets for cell in cells_of(each, column)]
        for column in columns_of(first.schema)
    }
    dataset = replace(
        first.dataset,
        ids=[name for each in datasets for name in each.ids],
        inputs=chained([each.inputs for each in datasets]),
        labels=[label for each in datasets for label in each.labels],
        # An export knows its groups by their pseudonyms alone.
        groups=[
            pseudonym(group) for each in datasets for group in each.groups or [None] * len(each)
        ],
        group=next((each.group for each in datasets if each.group), None),
        columns=cells,
    )
    placed = list(zip(parts, accumulate(map(len, datasets), initial=0), strict=False))
    rows = np.concatenate([part.rows + start for part, start in placed])
    copies = frozenset(row + start for part, start in placed for row in part.copies)
    digests = np.concatenate([part.digests for part in parts])
    labels = np.concatenate([part.labels for part in parts])
    clusters = link(dataset, rows, _case_numbers(parts, digests))
    schema, classes = first.schema, first.classes
    return Inspected(dataset, schema, classes, rows, labels, digests, clusters, copies=copies)


def _case_numbers(parts: Sequence[Inspected], digests: Digests) -> Indices:
    """Number the inputs of all the parts. One that an earlier part has gets the same number."""
    if parts[0].schema.repeats_are_copies:
        return np.unique(digests, return_inverse=True)[1]
    numbers, known = np.arange(len(digests)), parts[0].cases
    for part, start in zip(parts[1:], accumulate(map(len, parts)), strict=False):
        own = start + part.cases
        originals = pair_copies(part.schema, digests[known], digests[own])
        numbers[own[originals >= 0]] = known[originals[originals >= 0]]
        known = np.append(known, own[originals < 0])
    return numbers


def cells_of(dataset: Dataset, column: Column) -> list[Cell]:
    """A category that serving would match to one of the training data's is spelt as it is there."""
    [cells] = (
        each for name, each in dataset.columns.items() if name_key(name) == name_key(column.name)
    )
    if column.type != "category":
        return cells
    spellings = {cell: column.spelt(cell) for cell in set(cells)}
    return [spellings[cell] for cell in cells]
