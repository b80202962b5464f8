"""Encode a data set once, with the code that serving uses."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.bundle.manifest import DataSummary, sha256
from demur.datasets import Dataset
from demur.decision import InputWarning
from demur.errors import InputError
from demur.inputs import Encoded, ImageSchema, TableSchema
from demur.progress import track
from demur.runtime.devices import usable_cpus
from demur.scoring import report_unreadable
from demur.selection.scores import Indices
from demur_training.data.columns import narrow_schema
from demur_training.data.labels import find_classes

_CHUNK = 256


@dataclass(frozen=True)
class Examples:
    """The labelled, readable inputs. Every array and list has one entry for each."""

    dataset: Dataset
    schema: ImageSchema | TableSchema
    classes: tuple[str, ...]
    rows: Indices  # Places in the data set.
    labels: Indices
    tensors: NDArray[Any]  # Images are mapped from a temporary file.
    warnings: list[tuple[InputWarning, ...]]
    digests: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.rows)

    def encoded(self, which: Indices) -> list[Encoded]:
        return [Encoded(self.tensors[index], self.warnings[index]) for index in which.tolist()]


def summarise(dataset: Dataset, digests: NDArray[np.uint64], labels: Indices) -> DataSummary:
    """Describe, for the manifest, the part of a data set that has these digests and labels."""
    fingerprint = sha256(digests.tobytes() + labels.tobytes())
    return DataSummary(name=dataset.name, rows=len(labels), fingerprint=fingerprint)


def encode_examples(dataset: Dataset, schema: ImageSchema | TableSchema, scratch: Path) -> Examples:
    """Encode every labelled input. `scratch` is a folder with room for the tensors."""
    candidates, _ = dataset.labelled_rows()
    rows, warnings, digests, problems = [], [], [], []
    with tempfile.TemporaryFile(dir=scratch) as file:
        for row, result in zip(candidates, _encode_all(dataset, schema, candidates), strict=True):
            if isinstance(result, InputError):
                problems.append(f"{dataset.locate(row)}: {result}")
                continue
            file.write(result.tensor.tobytes())
            rows.append(row)
            warnings.append(result.warnings)
            digests.append(result.digest)
        report_unreadable(problems, len(candidates))
        file.flush()
        like = schema.blank().tensor
        tensors = np.memmap(file, like.dtype, "r+", shape=(len(rows), *like.shape))
    names = [str(dataset.labels[row]) for row in rows]
    classes = find_classes(names, dataset)
    number = {name: index for index, name in enumerate(classes)}
    return Examples(
        dataset=dataset,
        schema=schema,
        classes=classes,
        rows=np.array(rows, np.int64),
        labels=np.array([number[name] for name in names], np.int64),
        tensors=tensors,
        warnings=warnings,
        digests=np.array(digests, np.uint64),
    )


def restrict_schema(examples: Examples, known: Indices) -> Examples:
    """Re-encode a table with a schema that has learned only from the `known` examples."""
    if not isinstance(examples.schema, TableSchema):
        return examples
    schema = narrow_schema(examples.schema, examples.dataset, examples.rows[known].tolist())
    encoded = [schema.encode(examples.dataset.inputs[row]) for row in examples.rows.tolist()]
    return replace(
        examples,
        schema=schema,
        tensors=np.stack([each.tensor for each in encoded]),
        warnings=[each.warnings for each in encoded],
        digests=np.array([each.digest for each in encoded], np.uint64),
    )


def _encode_all(
    dataset: Dataset, schema: ImageSchema | TableSchema, rows: list[int]
) -> Iterator[Encoded | InputError]:
    def encode(row: int) -> Encoded | InputError:
        try:
            return schema.encode(dataset.inputs[row])
        except InputError as error:
            return error

    starts = range(0, len(rows), _CHUNK)
    with ThreadPoolExecutor(usable_cpus()) as threads:
        # Decoding releases the interpreter's lock; encoding a row does not.
        apply = threads.map if isinstance(schema, ImageSchema) else map
        for start in track(starts, "Reading", len(starts)):
            yield from apply(encode, rows[start : start + _CHUNK])
