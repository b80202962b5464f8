"""Decide which columns of a table the model reads, and as what."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

from demur.datasets import Dataset
from demur.errors import DataError, suggestion
from demur.inputs import TableSchema
from demur.inputs.cells import as_category, as_number, name_key
from demur.inputs.rows import CategoryColumn, NumberColumn

logger = logging.getLogger(__name__)

_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|index|key|unnamed)($|[^a-z]))|[a-z](Id|ID)$")
_PADDED_CODE = re.compile(r"0\d+")


def infer_schema(
    dataset: Dataset, *, drop: Sequence[str], keep: Sequence[str], has_header: bool
) -> TableSchema:
    assert dataset.target is not None
    dropped, kept = _resolve("--drop", drop, dataset), _resolve("--keep", keep, dataset)
    columns: list[NumberColumn | CategoryColumn] = []
    for name in dataset.columns:
        if name in dropped:
            continue
        cells = _cells(dataset, name, range(len(dataset)))
        describe = _numbers if _holds_numbers(name, cells, dataset.ids) else _categories
        column = describe(name, cells)
        if name not in kept and (flaw := _flaw(column, cells)):
            logger.warning("Leaving out the column %r: %s. --keep uses it anyway.", name, flaw)
        else:
            columns.append(column)
    if not columns:
        raise DataError(f"{dataset.path} has no usable column besides the target")
    used = {column.name for column in columns}
    return TableSchema(
        columns=tuple(columns),
        target=dataset.target,
        ignored=tuple(name for name in dataset.columns if name not in used),
        has_header=has_header,
        decimal_mark=dataset.decimal_mark,
    )


def narrow_schema(schema: TableSchema, dataset: Dataset, rows: Sequence[int]) -> TableSchema:
    """Keep the ranges and categories of these rows alone, so that other rows meet it as new."""
    columns = tuple(
        (_numbers if isinstance(column, NumberColumn) else _categories)(
            column.name, _cells(dataset, column.name, rows)
        )
        for column in schema.columns
    )
    return TableSchema(**dict(schema) | {"columns": columns})


def _resolve(flag: str, names: Sequence[str], dataset: Dataset) -> set[str]:
    spellings = {name_key(column): column for column in dataset.columns}
    for name in names:
        if name_key(name) not in spellings:
            hint = suggestion(name, dataset.columns)
            raise DataError(f"{flag}: there is no feature column {name!r}; {hint}")
    return {spellings[name_key(name)] for name in names}


def _cells(dataset: Dataset, name: str, rows: Sequence[int]) -> list[str]:
    table = cast(Sequence[Mapping[str, str]], dataset.inputs)
    return [table[row][name] for row in rows]


def _parse(cells: list[str]) -> dict[str, float | None]:
    """Map each distinct cell that is a number, or a missing one, to its value."""
    values = {}
    for cell in set(cells):
        with suppress(ValueError):
            values[cell] = as_number(cell)
    return values


def _holds_numbers(name: str, cells: list[str], row_numbers: Sequence[str]) -> bool:
    values = _parse(cells)
    numbers = {cell for cell, value in values.items() if value is not None}
    if not numbers:
        return False
    padded = set(filter(_PADDED_CODE.fullmatch, numbers))
    if sum(cell in padded for cell in cells) > 0.01 * len(cells):
        logger.info("Reading the column %r as categories: it has codes like %s", name, min(padded))
        return False
    text = [(row, cell) for row, cell in zip(row_numbers, cells, strict=True) if cell not in values]
    if not text:
        return True
    # As categories the numbers lose their order, which must not happen in silence.
    share = len(text) / sum(cell in numbers for cell in cells)
    row, cell = text[0]
    mixture = f"the column {name!r} holds numbers, but row {row} has {cell[:40]!r}"
    if share < 0.1 and len(numbers) > 10:
        raise DataError(
            f"{mixture} ({len(text):,} such cells); correct them or leave them empty, or --drop "
            "the column"
        )
    if share < 1:
        logger.warning("Reading categories: %s", mixture)
    return False


def _numbers(name: str, cells: list[str]) -> NumberColumn:
    values = _parse(cells).values()
    present = [value for value in values if value is not None] or [0.0]
    return NumberColumn(
        name=name, has_missing=None in values, minimum=min(present), maximum=max(present)
    )


def _categories(name: str, cells: list[str]) -> CategoryColumn:
    counts: Counter[str | None] = Counter()
    for cell, count in Counter(cells).items():
        counts[as_category(cell)] += count
    by_frequency = tuple(category for category, _ in counts.most_common() if category is not None)
    return CategoryColumn(name=name, has_missing=None in counts, categories=by_frequency)


def _flaw(column: NumberColumn | CategoryColumn, cells: list[str]) -> str | None:
    """Say why a column cannot help on new rows."""
    distinct = len(set(cells))
    if distinct == 1:
        return "it has one value"
    if isinstance(column, CategoryColumn):
        free_text = len(column.categories) > max(20, len(cells) / 2)
        return "most rows have a value of their own, as ids and free text do" if free_text else None
    counts_rows = column.maximum - column.minimum == len(cells) - 1
    if distinct == len(cells) and (counts_rows or _ID_NAME.search(column.name)):
        return "it looks like a row id"
    return None
