"""Read 1.234,5 and 1,234.5 as 1234.5, where it is clear which is meant."""

import logging
import re
from pathlib import Path

from demur.errors import DataError
from demur.inputs.cells import DecimalMark, is_number

logger = logging.getLogger(__name__)

# Spaces of several widths, and the Swiss apostrophes.
_SPACING = " \u00a0\u202f\u2009'\u2019"
_GROUPING: dict[DecimalMark, str] = {".": "," + _SPACING, ",": "." + _SPACING}
_PATTERNS = {
    mark: re.compile(
        rf"(?=.*\d)[-+\u2212]?(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d+)?([eE][+-]?\d+)?"
    )
    for mark, grouping in _GROUPING.items()
}


def with_plain_numbers(
    path: Path, columns: dict[str, list[str]], usual: DecimalMark | None
) -> tuple[dict[str, list[str]], DecimalMark | None]:
    """Return the columns rewritten, and the file's decimal mark if it shows one.

    A column that fits both marks follows those that fit only one, or else the `usual` mark.
    """
    numbers = {name: _numbers_among(cells) for name, cells in columns.items()}
    fitting = {
        name: [mark for mark, pattern in _PATTERNS.items() if all(map(pattern.fullmatch, cells))]
        for name, cells in numbers.items()
    }
    shown = {marks[0] for marks in fitting.values() if len(marks) == 1}
    file_mark = shown.pop() if len(shown) == 1 else usual
    if file_mark == ",":
        logger.info("%s: reading commas in numbers as decimal marks", path)

    plain = dict(columns)
    for name, marks in fitting.items():
        mark = marks[0] if len(marks) == 1 else file_mark
        if marks and not mark and (cell := min((c for c in numbers[name] if "," in c), default="")):
            raise DataError(
                f"{path}, column {name!r}: the comma in {cell!r} may mark decimals or thousands; "
                "save the numbers with a decimal point and no grouping"
            )
        if marks and (mark == "," or not all(map(is_number, numbers[name]))):
            table = str.maketrans(mark or ".", ".", _GROUPING[mark or "."])
            plain[name] = [c.translate(table) if c in numbers[name] else c for c in columns[name]]
    return plain, file_mark


def _numbers_among(cells: list[str]) -> set[str]:
    """The cells that read as numbers. None in a column of codes, where most only have digits."""
    with_digits = {cell for cell in set(cells) if any(map(str.isdigit, cell))}
    numbers = {c for c in with_digits if any(p.fullmatch(c) for p in _PATTERNS.values())}
    return numbers if 2 * len(numbers) > len(with_digits) else set()
