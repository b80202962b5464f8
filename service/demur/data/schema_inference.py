"""Decide which columns of a table the model reads, and as what."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import regex

from demur.base.errors import DataError, listing, suggestion
from demur.data import Dataset
from demur.data.checks.groups import identifies_people
from demur.data.encoding import OnFinding
from demur.data.notation import date_columns, number_columns, share_of_dates, share_of_numbers
from demur.inputs import InputSchema, TableSchema
from demur.inputs.table.cells import Cell, as_category, is_missing_number, name_key
from demur.inputs.table.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from demur.inputs.table.numbers import read_amount
from demur.inputs.table.text import TextReader
from demur.inputs.table.visible import visible

_ID_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|uuid|index|key|unnamed)($|[^a-z])|[^a-z](no|nr|number)\.?$)|[a-z](Id|ID)$"
)
# A word, or about one in a script that is written without spaces.
_WORD = regex.compile(r"\p{Line_Break=SA}{4}|[\u3040-\u9fff]{2}|(?<!\S)\p{L}")
_PADDED_CODE = re.compile(r"0\d+")
_DECIMAL = re.compile(r"(\d+)[.,](\d+)")
_MANY_VALUES = 20
_OWN_VALUES = "most rows have a value of their own, as ids do"
_LONG_CODE = 1e15
_TEXT_LIMITS = 1024, 4096


@dataclass(frozen=True)
class ColumnChoices:
    """The columns that the user names with --drop, --keep, --category, --number and --text."""

    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    category: Sequence[str] = ()
    number: Sequence[str] = ()
    text: Sequence[str] = ()

    def in_spelling_of(self, dataset: Dataset) -> "ColumnChoices":
        """Raises DataError for a name that is no column, or that two flags disagree on."""
        target = name_key(dataset.target or "")  # Whose labels the reader has kept apart.
        given = vars(self) | {"category": [n for n in self.category if name_key(n) != target]}
        named = {flag: _resolve(f"--{flag}", names, dataset) for flag, names in given.items()}
        for first, second in combinations(named, 2):
            both = set(named[first]) & set(named[second])
            if both and first != "keep":
                raise DataError(f"{listing(both)} cannot be given to both --{first} and --{second}")
        return ColumnChoices(**named)


def infer_schema(
    dataset: Dataset, report: OnFinding, choices: ColumnChoices, *, has_header: bool = True
) -> TableSchema:
    """Give each column a type, and leave out those that cannot help on new rows."""
    choices = choices.in_spelling_of(dataset)
    wanted = {*choices.keep, *choices.category, *choices.number, *choices.text}
    names = [
        name
        for name in dataset.columns
        if name not in choices.drop and (name != dataset.group or name in wanted)
    ]
    columns = []
    for column in _typed_columns(dataset, names, choices, report):
        name, cells = column.name, dataset.columns[column.name]
        if name not in wanted and (flaw := _flaw(column, cells, dataset)):
            as_text = ", and --text reads it as text" if flaw == _OWN_VALUES else ""
            report(f"Leaving out the column {name!r}: {flaw}. --keep uses it anyway{as_text}.")
            continue
        columns.append(column)
        if name not in wanted and (doubt := _doubt(column, cells, dataset)):
            report(f"The column {name!r} {doubt}.")
    if not columns:
        raise DataError(
            f"{dataset.path} has no usable column besides the target; if one holds text, name it "
            "with --text"
        )
    used = {column.name for column in columns}
    return TableSchema(
        columns=tuple(columns),
        target=dataset.target or "",
        ignored=tuple(name for name in dataset.columns if name not in used),
        text=text_reader(dataset, columns),
        has_header=has_header,
    )


def text_reader(dataset: Dataset, columns: Sequence[Column]) -> TextReader | None:
    """One that reads well past the length of nearly all of these texts. It has no encoder yet."""
    texts = [map(c.read, dataset.columns[c.name]) for c in columns if c.type == "text"]
    if not texts:
        return None
    lengths = [sum(len(text) + 1 for text in row) for row in zip(*texts, strict=True)]
    return TextReader(max_characters=int(np.clip(2 * np.quantile(lengths, 0.99), *_TEXT_LIMITS)))


def narrow_schema(schema: InputSchema, dataset: Dataset, rows: Sequence[int]) -> InputSchema:
    """Keep the ranges and categories of these rows alone, so that other rows meet it as new."""
    if not isinstance(schema, TableSchema):
        return schema
    columns = [c.refitted([dataset.columns[c.name][row] for row in rows]) for c in schema.columns]
    return schema.changed(columns=columns)


def _resolve(flag: str, names: Sequence[str], dataset: Dataset) -> list[str]:
    spellings = {name_key(column): column for column in dataset.columns}
    for name in names:
        if name_key(name) not in spellings:
            hint = suggestion(name, dataset.columns)
            raise DataError(f"{flag}: there is no feature column {name!r}; {hint}")
    return [spellings[name_key(name)] for name in names]


def _typed_columns(
    dataset: Dataset, names: Sequence[str], choices: ColumnChoices, report: OnFinding
) -> list[Column]:
    types = {name: _guess_type(dataset, name, choices, report) for name in names}
    ranges: dict[str, NumberColumn | DateColumn] = {
        **number_columns(dataset, [name for name in names if types[name] == "number"]),
        **date_columns(dataset, [name for name in names if types[name] == "date"]),
    }
    columns: list[Column] = []
    for name in names:
        cells = dataset.columns[name]
        if name in ranges:
            _check_every_cell(ranges[name], dataset)
            columns.append(ranges[name].refitted(cells))
        elif types[name] == "text":
            columns.append(TextColumn(name=name, has_missing=False).refitted(cells))
        else:
            are_codes = name in choices.category
            blank = CategoryColumn(
                name=name,
                has_missing=False,
                categories=(),
                keeps_decimals=are_codes or bool(_padded_decimals(cells)),
                keeps_case=are_codes,
            )
            columns.append(blank.refitted(cells))
    return columns


def _guess_type(dataset: Dataset, name: str, choices: ColumnChoices, report: OnFinding) -> str:
    """A new type of column gets its test here."""
    cells = dataset.columns[name]
    for forced in ("category", "number", "text"):
        if name in getattr(choices, forced):
            return forced
    dates, numbers = share_of_dates(cells), share_of_numbers(cells)
    if name in dataset.categorical and max(dates, numbers) > 0.4:
        return "category"
    # 20240131 is also a number, and among other numbers it is only that.
    if dates == 1 or (dates > 0.5 and numbers < 0.5):
        return "date"
    if numbers <= 0.4:
        return "text" if name not in choices.keep and _are_texts(cells) else "category"
    counts = Counter(cells)
    filled = [cell for cell in counts if not is_missing_number(str(cell))]
    text = [cell for cell in filled if isinstance(cell, str) and not read_amount(cell)]
    padded = [cell for cell in filled if _PADDED_CODE.fullmatch(str(cell))]
    if sum(counts[cell] for cell in padded) > 0.01 * len(cells):
        return "category"
    if not text:
        return "category" if _are_long_codes(filled, len(cells)) else "number"
    # As categories the values lose their order, which must not happen in silence.
    text_cells = sum(counts[cell] for cell in text)
    number_cells = sum(counts[cell] for cell in filled) - text_cells
    if text_cells < 0.1 * number_cells and len(filled) - len(text) > 10:
        return "number"  # And the text is refused by its row.
    if text_cells < number_cells:
        where = f"{dataset.locate(cells.index(text[0]))} has {text[0][:40]!r}"
        report(f"Reading categories: the column {name!r} holds numbers, but {where}.")
    return "category"


def _are_texts(cells: Sequence[Cell]) -> bool:
    """Several words, that seldom recur. The longer they are, the more often they may."""
    filled = [str(cell) for cell in cells if cell != ""]
    distinct = list(dict.fromkeys(filled))
    if len(distinct) <= _MANY_VALUES:
        return False
    sample = (visible(text, entities=False)[:200] for text in distinct[:500])
    words = np.mean([len(_WORD.findall(text)) for text in sample])
    share = len(distinct) / len(filled)
    return bool((words >= 1.8 and share > 0.5) or (words >= 5 and share > 0.1))


def _are_long_codes(distinct: Sequence[Cell], rows: int) -> bool:
    """Whole numbers that recur, and that the model's single precision would not keep apart."""
    texts = {str(as_category(cell)) for cell in distinct}
    are_whole = all(text.isascii() and text.isdecimal() for text in texts)
    if not are_whole or len(texts) > max(_MANY_VALUES, rows / 2):
        return False
    numbers = np.array([float(text) for text in texts])
    return bool(numbers.max() >= _LONG_CODE) or len(set(numbers.astype(np.float32))) < len(texts)


def _padded_decimals(cells: Sequence[Cell]) -> list[str]:
    """Two cells that differ only in zeros after their decimals, as 1.1 and 1.10 do, or none."""
    seen: dict[tuple[str, str], str] = {}
    for cell in dict.fromkeys(cells):
        form = _DECIMAL.fullmatch(cell) if isinstance(cell, str) else None
        if form:
            first = seen.setdefault((form[1], form[2].rstrip("0")), form[0])
            if len(first) != len(form[0]):
                return [first, form[0]]
    return []


def _check_every_cell(column: NumberColumn | DateColumn, dataset: Dataset) -> None:
    cells = dataset.columns[column.name]
    values = column.read_distinct(cells)
    bad = [row for row, cell in enumerate(cells) if cell not in values]
    if bad:
        raise DataError(
            f"the column {column.name!r} holds {column.type}s, but {dataset.locate(bad[0])} has "
            f"{str(cells[bad[0]])[:40]!r} ({len(bad):,} such cells); correct them or leave them "
            "empty, or pass --category or --drop"
        )


def _flaw(column: Column, cells: list[Cell], dataset: Dataset) -> str | None:
    """Say why a column cannot help on new rows."""
    distinct = len(set(cells))
    if distinct == 1:
        return "it has one value"
    is_named_id, rows = bool(_ID_NAME.search(column.name)), len(cells)
    if is_named_id and distinct > _MANY_VALUES:  # Rows may have been copied, ids and all.
        rows = len(set(zip(*dataset.columns.values(), strict=True)))
    if column.type == "category" and len(column.categories) > max(_MANY_VALUES, rows / 2):
        return _OWN_VALUES
    if column.type == "number" and all(str(cell).removesuffix(".0").isdecimal() for cell in cells):
        counts_rows = distinct == len(cells) == column.maximum - column.minimum + 1
        rises = len(cells) > _MANY_VALUES and all(a < b for a, b in pairwise(map(float, cells)))
        if counts_rows or rises or (is_named_id and distinct > rows / 2):
            return "it looks like a row id"
    if identifies_people(column.name, cells):
        return "it is an id, and what is learned of one would not hold for a new one"
    return None


def _doubt(column: Column, cells: list[Cell], dataset: Dataset) -> str | None:
    """Say what the user should know of a column that is used."""
    if column.type == "text":
        return None
    if padded := _padded_decimals(cells):
        if column.type == "category":
            return f"has {listing(padded)} as separate categories; respell them if they are one"
        return (
            f"has {listing(padded)}, which as numbers are equal; if they are codes, pass --category"
        )
    if column.type == "category":
        spellings = {str(cell) for cell in set(cells)}.difference(column.categories)
        keys = set(map(str.casefold, column.categories))
        if merged := sorted(each for each in spellings if each.casefold() in keys):
            names = listing(merged, limit=4)
            return f"has {names} in another case too, as one value; --category keeps them apart"
    if not dataset.group and _ID_NAME.search(column.name) and len(set(cells)) > _MANY_VALUES:
        return "looks like an id that rows share; if they are not independent, pass it to --group"
    return None
