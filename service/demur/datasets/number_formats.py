"""Read 1.234,5 and 1,234.5 as 1234.5, where the file shows which is meant."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from demur.errors import DataError
from demur.inputs.cells import is_number

logger = logging.getLogger(__name__)

# Spaces of several widths, and the Swiss apostrophes.
_OTHER_GROUPING = " \u00a0\u202f\u2009'\u2019"


@dataclass(frozen=True)
class _Format:
    decimal: str
    grouping: str

    def fits(self, cells: set[str]) -> bool:
        whole = rf"\d*|[1-9]\d{{0,2}}([{self.grouping}]\d{{3}})+"
        pattern = re.compile(rf"[-+\u2212]?({whole})([{self.decimal}]\d+)?([eE][+-]?\d+)?")
        return all(map(pattern.fullmatch, cells))

    def rewrite(self, cells: list[str]) -> list[str]:
        marks = str.maketrans(self.decimal, ".", self.grouping)
        return [cell.translate(marks) if _has_digit(cell) else cell for cell in cells]


_POINT = _Format(".", "," + _OTHER_GROUPING)
_COMMA = _Format(",", "." + _OTHER_GROUPING)


def with_plain_numbers(path: Path, columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """A column that fits both formats follows the columns that fit only one."""
    numbers = {name: set(filter(_has_digit, set(cells))) for name, cells in columns.items()}
    fitting = {name: {f for f in (_POINT, _COMMA) if f.fits(numbers[name])} for name in columns}
    shown = {format for formats in fitting.values() if len(formats) == 1 for format in formats}
    plain = dict(columns)
    for name, formats in fitting.items():
        if len(formats) == 2 and len(shown) == 1:
            formats = shown
        elif len(formats) == 2:
            _refuse_commas(path, name, columns[name])
            formats = {_POINT}
        for format in formats:
            if format is _COMMA or not all(map(is_number, numbers[name])):
                plain[name] = format.rewrite(columns[name])
    if _COMMA in shown:
        logger.info("%s: reading commas in numbers as decimal marks", path)
    return plain


def _refuse_commas(path: Path, name: str, cells: list[str]) -> None:
    for row, cell in enumerate(cells, start=1):
        if "," in cell and _has_digit(cell):
            raise DataError(
                f"{path}: row {row}, column {name!r}: the comma in {cell!r} may mark decimals or "
                "thousands; save the numbers with a decimal point and no grouping"
            )


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))
