"""Match a model's inputs to the columns of a table."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.base.errors import DataError, listing, suggestion
from demur.data import Dataset
from demur.data.notation import number_columns
from demur.inputs import TableSchema
from demur.inputs.table.cells import as_category, name_key
from demur.inputs.table.columns import CategoryColumn, NumberColumn
from demur_training.learners.imported.converted import USE_SCORES, WrapArguments

logger = logging.getLogger(__name__)


_UNSEEN = "\N{REPLACEMENT CHARACTER}unseen"
_BLANK_TO_PANDAS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "None", "NULL", "null", "NaN", "nan"}


@dataclass(frozen=True)
class Vocabulary:
    """The categories that a model knows in one column, in its own spelling and in Demur's."""

    known: tuple[object, ...]
    missing: object  # What the model is given for a missing value.
    unseen: object = _UNSEEN
    blanks: tuple[str, ...] = ()  # Words that stand for a missing value.

    @classmethod
    def of(cls, column: str, values: Iterable[object], missing: object) -> Self:
        """`missing` is used unless the values show how the model writes a missing one."""
        values = list(dict.fromkeys(values))
        known = tuple(value for value in values if _name(value))
        names = Counter(map(_name, known))
        alike = [str(value) for value in known if names[_name(value)] > 1]
        if alike:
            raise DataError(
                f"in the column {column!r} the model tells {listing(alike)} apart, which Demur "
                f"reads as the same; respell them and train again. {USE_SCORES}"
            )
        return cls(known, next((value for value in values if not _name(value)), missing))

    def with_blanks(self, held: Iterable[str]) -> Self:
        """If the data has NA and the model does not, pandas gave it a missing value there."""
        words = _BLANK_TO_PANDAS.intersection(held).difference(map(_name, self.known))
        return replace(self, blanks=tuple(sorted(words)))

    @property
    def by_code(self) -> NDArray[Any]:
        """The model's value for each entry that `CategoryColumn.encode` can give."""
        return np.array(
            [self.unseen, self.missing, *self.known, *[self.missing] * len(self.blanks)], object
        )

    def column(self, name: str) -> CategoryColumn:
        return CategoryColumn(
            name=name,
            has_missing=False,
            categories=(*map(_name, self.known), *self.blanks),
            exact=self is not BOOLEANS,
        )


BOOLEANS = Vocabulary((False, True), missing=np.nan, unseen=np.nan)


def _name(value: object) -> str:
    """Empty for a missing value."""
    if value != value:
        return ""
    return as_category(value) or ("?" if str(value).strip() == "?" else "")


def find_column(name: str, dataset: Dataset) -> str | None:
    """Return the file's spelling. Converters to ONNX write underscores for spaces and signs."""
    for key in (name_key, lambda text: re.sub(r"[\W_]+", "_", name_key(text)).strip("_")):
        found = [column for column in dataset.columns if key(column) == key(name)]
        if len(found) == 1:
            return found[0]
    return None


def require_columns(names: Sequence[str], dataset: Dataset) -> list[str]:
    """Return the file's spelling of each, or raise DataError."""
    found = {name: find_column(name, dataset) for name in names}
    absent = [name for name in names if not found[name]]
    if absent:
        if dataset.target and name_key(dataset.target) in map(name_key, absent):
            raise DataError(f"the target {dataset.target!r} is one of the model's inputs")
        hint = suggestion(absent[0], [c for c in dataset.columns if c not in found.values()])
        raise DataError(f"{dataset.path} lacks the model's inputs {listing(absent)}; {hint}")
    return [str(found[name]) for name in names]


def offered_columns(given: WrapArguments) -> list[str]:
    """All but the group and those that the user drops."""
    dataset, dropped = given.dataset, set(map(name_key, given.options.drop))
    return [n for n in dataset.columns if n != dataset.group and name_key(n) not in dropped]


def find_target(
    given: WrapArguments, inputs: Sequence[str], classes: Sequence[object] | None
) -> str:
    """Unless it is named, the target is the one spare column that holds the model's classes."""
    dataset = given.dataset
    if dataset.target:
        return dataset.target
    spare = [name for name in offered_columns(given) if name not in inputs]
    if len(spare) > 1 or not inputs:
        known = {(as_category(str(c)) or "").casefold() for c in given.classes or classes or ()}
        held = {name: set(map(str.casefold, values_of(dataset, name))) for name in spare}
        spare = [name for name in spare if len(held[name]) > 1 and held[name] <= known]
    if len(spare) != 1:
        columns = listing(dataset.columns, limit=40)
        raise DataError(f"name the column to predict with --target; {dataset.path} has {columns}")
    logger.info("Predicting the column %r", spare[0])
    return spare[0]


def holds_booleans(name: str, dataset: Dataset) -> bool:
    """Whether the column has only true and false."""
    values = {value.casefold() for value in values_of(dataset, name)}
    return bool(values) and values <= {"true", "false"}


def table_schema(
    given: WrapArguments, used: Mapping[str, Vocabulary | None], classes: Sequence[object] | None
) -> TableSchema:
    """`used` gives the columns in order, with the vocabulary of each that is not a number."""
    dataset, target = given.dataset, find_target(given, list(used), classes)
    numbers = number_columns(dataset, [name for name in used if used[name] is None])
    for column in numbers.values():
        _check_numbers(column, dataset)
    return TableSchema(
        columns=tuple(
            vocabulary.column(name) if vocabulary else numbers[name].refitted(dataset.columns[name])
            for name, vocabulary in used.items()
        ),
        target=target,
        ignored=tuple(name for name in dataset.columns if name not in used and name != target),
        has_header=given.options.has_header,
        # In single precision a value can land on the other side of a tree's threshold.
        dtype="float64",
    )


def values_of(dataset: Dataset, name: str) -> Counter[str]:
    """How often the column has each value that is not missing."""
    counts: Counter[str] = Counter()
    for cell, count in Counter(dataset.columns[name]).items():
        if value := as_category(str(cell)):
            counts[value] += count
    return counts


def _check_numbers(column: NumberColumn, dataset: Dataset) -> None:
    cells = dataset.columns[column.name]
    values = column.read_distinct(cells)
    for row, cell in enumerate(cells):
        if cell not in values:
            raise DataError(
                f"the model takes the column {column.name!r} as numbers, but {dataset.locate(row)} "
                f"has {str(cell)[:40]!r}; give the data as the model takes it, or wrap the "
                "pipeline that encodes it"
            )
