"""Decide once, from a training file, how each of its columns of numbers or dates is written.

03/04/2024 may be in April or in March, and 1.234 may be a little over one or over a thousand. The
rest of the column decides, and then the other columns.
"""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from statistics import median
from typing import Any, TypeVar

from demur.base.errors import DataError, listing
from demur.data.dataset import Dataset
from demur.inputs import TableSchema
from demur.inputs.table.cells import Cell, folded, is_missing_number
from demur.inputs.table.columns import DateColumn, NumberColumn
from demur.inputs.table.dates import DateOrder, as_text, readings
from demur.inputs.table.numbers import MARKS, Amount, DecimalMark, read_amount

logger = logging.getLogger(__name__)

Shown = TypeVar("Shown")
_Readings = dict[str, dict[DateOrder, datetime]]

_SAMPLE = 200
_FULL_YEAR = re.compile(r"\d{4}")
_SHORTER_SPAN = 3


def share_of_dates(cells: Sequence[Cell]) -> float:
    """Of the filled cells, judged on a spread of them."""
    sample = _sample(cells)
    return sum(bool(readings(as_text(cell))) for cell in sample) / max(len(sample), 1)


def share_of_numbers(cells: Sequence[Cell]) -> float:
    sample = _sample(cells)
    numbers = sum(not isinstance(cell, str) or bool(read_amount(cell)) for cell in sample)
    return numbers / max(len(sample), 1)


def _sample(cells: Sequence[Cell]) -> list[Cell]:
    missing = {cell for cell in set(cells) if isinstance(cell, str) and is_missing_number(cell)}
    filled = [cell for cell in cells if cell not in missing]
    return filled[:: len(filled) // _SAMPLE + 1]


def number_columns(dataset: Dataset, names: Iterable[str]) -> dict[str, NumberColumn]:
    """Return each with its decimal mark and its unit, and without a range. Raises DataError."""
    amounts = {name: _amounts(dataset.columns[name]) for name in names}
    own = {name: _shown_mark(found, _where(dataset, name)) for name, found in amounts.items()}
    file_mark, columns = _only(own.values()), {}
    commas = [name for name, mark in own.items() if mark == ","]
    if commas:
        level = logging.INFO if file_mark else logging.WARNING
        hint = "" if file_mark else ", though other columns have points; --category keeps codes"
        logger.log(level, "Reading commas as decimal marks in %s%s", listing(commas), hint)
    for name, found in amounts.items():
        mark = own[name] or file_mark or _likely_mark(found, _where(dataset, name))
        other = "," if mark == "." else "."
        grouped = any(other in text and mark in each.by_mark for text, each in found.items())
        unit = _unit(found, _where(dataset, name))
        columns[name] = NumberColumn.unfitted(name, decimal_mark=mark, grouped=grouped, unit=unit)
    return columns


def _amounts(cells: Sequence[Cell]) -> dict[str, Amount]:
    texts = (cell for cell in dict.fromkeys(cells) if isinstance(cell, str))
    return {folded(text): amount for text in texts if (amount := read_amount(text))}


def _shown_mark(amounts: Mapping[str, Amount], where: str) -> DecimalMark | None:
    only: dict[DecimalMark, str] = {}
    for text, amount in amounts.items():
        if len(amount.by_mark) == 1:
            only.setdefault(next(iter(amount.by_mark)), text)
    unclear = next((text for text, amount in amounts.items() if amount.is_ambiguous), None)
    if len(only) > 1 and unclear:
        raise DataError(
            f"{where}: {only['.']!r} has a decimal point and {only[',']!r} a decimal comma, so "
            f"{unclear!r} may have either; save the numbers with a point and no grouping"
        )
    return next((mark for mark in MARKS if mark in only), None)


def _likely_mark(amounts: Mapping[str, Amount], where: str) -> DecimalMark:
    """For a column whose every separator stands before three digits."""
    unclear = {text: amount for text, amount in amounts.items() if amount.is_ambiguous}
    if not unclear:
        return "."
    example = next(iter(unclear))
    as_decimals, as_thousands = MARKS if "." in example else MARKS[::-1]
    bare = [abs(each.by_mark["."]) for each in amounts.values() if not each.is_ambiguous]
    small = median(abs(each.by_mark[as_decimals]) for each in unclear.values())
    if bare and max(bare) < 1000 and median(bare) > 10 * small:  # As with 995 beside 1.047.
        number = unclear[example].by_mark[as_thousands]
        logger.warning("%s: reading %r as %.0f, by the size of the others", where, example, number)
        return as_thousands
    if as_decimals == ",":
        if all(each.unit == "$" for each in unclear.values()):
            return "."
        raise DataError(
            f"{where}: the comma in {example!r} may mark decimals or thousands; save the numbers "
            "with a decimal point and no grouping, or pass --category if they are codes"
        )
    return "."


def _unit(amounts: Mapping[str, Amount], where: str) -> str | None:
    examples = {amount.unit: text for text, amount in amounts.items() if amount.unit}
    if len(examples) > 1:
        raise DataError(
            f"{where} mixes units, as in {listing(examples.values(), limit=2)}; bring them to one, "
            "or pass --category or --drop"
        )
    return next(iter(examples), None)


def date_columns(dataset: Dataset, names: Iterable[str]) -> dict[str, DateColumn]:
    """Return each with its order, and without a range. Raises DataError."""
    dates = {name: _dates(dataset.columns[name]) for name in names}
    own = {name: _shown_order(found, _where(dataset, name)) for name, found in dates.items()}
    columns = {}
    for name, found in dates.items():
        order, where = own[name] or _only(own.values()), _where(dataset, name)
        unclear = next((text for text, each in found.items() if _is_ambiguous(each)), None)
        if unclear and order not in found[unclear]:
            first = " or the ".join(_fitting(found))
            raise DataError(
                f"{where}: {unclear!r} may have the {first} first; save the dates as in 2024-12-31"
            )
        if not all(map(_FULL_YEAR.search, found)):
            logger.warning("%s: reading years of two digits as 1950 to 2049", where)
        columns[name] = DateColumn.unfitted(name, order=order)
    return columns


def _dates(cells: Sequence[Cell]) -> _Readings:
    texts = map(as_text, dict.fromkeys(cells))
    return {text: found for text in texts if (found := readings(text))}


def _fitting(dates: _Readings) -> list[DateOrder]:
    """The orders that fit every date in doubt. A year first is in doubt only if it is short."""
    doubtful = [found for found in dates.values() if len(found) < 3 or _is_ambiguous(found)]
    orders = [order for order in next(iter(doubtful), ()) if all(order in f for f in doubtful)]
    if "year" in orders and len(orders) > 1:
        # Read as years, the days of the month spread a few years of data over three decades.
        spans = {o: max(f[o] for f in doubtful) - min(f[o] for f in doubtful) for o in orders}
        others = min(span for order, span in spans.items() if order != "year")
        if _SHORTER_SPAN * spans["year"] < others:
            return ["year"]
        has_dashes = any("-" in text[:3] for text in dates)
        if _SHORTER_SPAN * others < spans["year"] or not has_dashes:
            orders.remove("year")
    return orders


def _shown_order(dates: _Readings, where: str) -> DateOrder | None:
    doubtful = {t: found for t, found in dates.items() if len(found) < 3 or _is_ambiguous(found)}
    orders = _fitting(dates)
    if doubtful and not orders:
        first, found = next((t, f) for t, f in doubtful.items() if not {"day", "month"} <= set(f))
        order = next(iter(found))
        other = next(text for text, each in doubtful.items() if order not in each)
        raise DataError(
            f"{where}: {first!r} has the {order} first, but {other!r} the "
            f"{next(iter(dates[other]))}; save the dates as in 2024-12-31"
        )
    if "day" in orders and any("." in text[:3] for text in doubtful):
        return "day"  # Those who write dates with dots put the day first.
    return _only(orders)


def _is_ambiguous(found: dict[DateOrder, datetime]) -> bool:
    return len(set(found.values())) > 1


def warn_of_other_notation(dataset: Dataset, schema: TableSchema) -> None:
    """No cell is read by its neighbours. But they can show that training's way misreads it."""
    for column, cells in zip(schema.columns, dataset.columns.values(), strict=True):
        cells = cells[:: len(cells) // (10 * _SAMPLE) + 1]
        own: str | None
        found: Mapping[str, Mapping[Any, object]]
        if column.type == "number":
            own = column.decimal_mark
            found = {t: each.by_mark for t, each in _amounts(_sample(cells)).items()}
        elif column.type == "date" and column.order:
            own, found = column.order, _dates(_sample(cells))
        else:
            continue
        foreign = [text for text, each in found.items() if own not in each]
        unclear = [t for t, each in found.items() if own in each and len(set(each.values())) > 1]
        if foreign and unclear:
            logger.warning(
                "%s: %r is not written as in training, so %r may be misread; "
                "save the column as the training file has it",
                _where(dataset, column.name),
                foreign[0],
                unclear[0],
            )


def _only(shown: Iterable[Shown | None]) -> Shown | None:
    distinct = set(filter(None, shown))
    return distinct.pop() if len(distinct) == 1 else None


def _where(dataset: Dataset, name: str) -> str:
    return f"{dataset.path}, column {name!r}"
