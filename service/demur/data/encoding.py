"""Encode many inputs of a data set, with only a few of them in memory at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from demur.base.arrays import Digests
from demur.base.errors import DataError, InputError
from demur.base.machine import usable_cpus
from demur.base.progress import track
from demur.data.dataset import Dataset
from demur.inputs import Batch, Encoded, InputKind, TableSchema

logger = logging.getLogger(__name__)

# Takes a finding: one sentence about the data, for its owner.
OnFinding = Callable[[str], None]

_IMAGES = 64
_TEXTS = 1024  # The more there are, the better they sort into batches of one length.
_CELLS = 500_000


@dataclass(frozen=True)
class Chunk:
    """A run of a data set's inputs. Each is either among the `rows` or in `errors`."""

    rows: Sequence[int]  # For each input of the batch, its place in the data set.
    batch: Batch
    errors: dict[int, InputError]  # By place in the data set.
    digests: Digests  # Of the batch, if they were asked for.


def encode_dataset(
    dataset: Dataset, schema: InputKind, rows: Sequence[int], description: str, *, digests: bool
) -> Iterator[Chunk]:
    """Yield the rows in order, a chunk at a time.

    For its digest, a large JPEG is also decoded in full, so that it has the same one as a copy of
    it in another format.
    """
    if isinstance(schema, TableSchema) and not schema.text:
        size, encode = _CELLS // len(schema.columns) + 1, _in_columns
    else:
        size, encode = _IMAGES if schema.is_large else _TEXTS, _one_by_one
    starts = range(0, len(rows), size)
    for start in track(starts, description, len(starts)):
        yield encode(dataset, schema, rows[start : start + size], digests)


def _one_by_one(dataset: Dataset, schema: InputKind, rows: Sequence[int], digests: bool) -> Chunk:
    def encode(row: int) -> tuple[Encoded, int] | InputError:
        try:
            source = dataset.inputs[row]
            encoded = schema.encode(source)
            return encoded, schema.exact_digest(source, encoded) if digests else 0
        except InputError as error:
            return error

    with ThreadPoolExecutor(usable_cpus()) as threads:
        apply = threads.map if schema.is_large else map
        results = dict(zip(rows, apply(encode, rows), strict=True))
    errors = {row: each for row, each in results.items() if isinstance(each, InputError)}
    read = {row: each for row, each in results.items() if not isinstance(each, InputError)}
    batch = Batch.of(encoded for encoded, _ in read.values())
    return Chunk(list(read), batch, errors, np.array([d for _, d in read.values()], np.uint64))


def _in_columns(dataset: Dataset, schema: InputKind, rows: Sequence[int], digests: bool) -> Chunk:
    assert isinstance(schema, TableSchema)
    cells = {
        str(schema.resolve(name)): [column[row] for row in rows]
        for name, column in dataset.columns.items()
    }
    batch, refused = schema.encode_columns(cells)
    bad = {rows[place] for place in refused} | dataset.mangled.intersection(rows)
    errors = {}
    if bad:  # Each is read again alone, which words its error as a request's is worded.
        errors = _one_by_one(dataset, schema, sorted(bad), digests=False).errors
        batch = batch.take([place for place, row in enumerate(rows) if row not in bad])
        rows = [row for row in rows if row not in bad]
    found = [each.digest for each in batch] if digests else []
    return Chunk(rows, batch, errors, np.array(found, np.uint64))


def report_unreadable(
    problems: Sequence[str], total: int, report: OnFinding = logger.warning
) -> None:
    """Report a few bad inputs. Many would bias whatever is made from the rest, so they stop it."""
    summary = f"{len(problems):,} of {total:,} inputs cannot be read"
    for problem in problems[:10]:
        report(f"Cannot read {problem}")
    if len(problems) > total / 5:
        raise DataError(f"{summary}; first, {problems[0]}")
    if problems:
        report(f"{summary}, and are skipped.")
