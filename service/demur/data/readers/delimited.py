"""Split the text of a CSV or TSV file into cells, whatever its delimiter and its stray quotes."""

import csv
import io
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from demur.base.errors import DataError
from demur.inputs.table.cells import name_key

logger = logging.getLogger(__name__)

_Rows = list[tuple[str, ...]]

_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[ \t]*(\r\n|\n|\r)', re.IGNORECASE)
_R_HEADER = re.compile(r'"[^"\n]*" "')  # As `write.table` begins, with spaces between cells.
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_DELIMITERS = "\t;|,"
_NO_DELIMITER = "\x1f"
_SAMPLE = 20_000
_FEWEST_SWALLOWED = 3


def split_text(path: Path, text: str, column: str, *, is_enough: bool) -> _Rows:
    """The wanted `column` may be the only one if it `is_enough` by itself."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    if declared := _DECLARED_DELIMITER.match(text):
        return _parse(path, text[declared.end() :], declared[1])
    delimiter = _delimiter_beside(name_key(column), text, is_enough) or _sniff(text)
    rows = _parse(path, text, delimiter)
    if delimiter == _NO_DELIMITER:
        return rows
    widths = [len(row) for row in rows[:200] if row]
    if widths.count(1) > 0.75 * len(widths):  # One column, with a comma here and there.
        rows = _parse(path, text, _NO_DELIMITER)
        inner = "\n".join(row[0] for row in rows if row)
        if lines := _one_row_a_line(inner, _sniff(inner)):
            logger.warning("%s has each row saved as one quoted cell; reading inside them", path)
            return lines
    return rows


def _delimiter_beside(name: str, text: str, may_be_alone: bool) -> str | None:
    """The header knows better than a sniffer, which commas in every message mislead."""
    for line in text[:_SAMPLE].splitlines()[:10] if name else ():
        for delimiter in _DELIMITERS:
            cells = [name_key(cell.strip(' "')) for cell in line.split(delimiter)]
            if cells == [name] and may_be_alone:
                return _NO_DELIMITER
            if name in cells and len(cells) > 1:
                return delimiter
    return None


def _sniff(text: str) -> str:
    import clevercsv  # Here, since it is slow to import.

    if _R_HEADER.match(text):
        return " "
    sample = _QUOTED.sub('"text"', text[: 50 * _SAMPLE])[:_SAMPLE]  # One cell could fill it.
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(_DELIMITERS))
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


def _parse(path: Path, text: str, delimiter: str) -> _Rows:
    rows: _Rows = []
    unclosed = None
    try:
        rows.extend(_split(text, delimiter, strict=True))
    except csv.Error:
        unclosed, rows = len(rows) + 1, list(_split(text, delimiter))
    if len(rows) == len(io.StringIO(text, newline="").readlines()):
        return rows
    # Where every line is a whole row, a cell that runs over lines comes from a stray quote. Tabs
    # are seldom in text, but a line or two of it may well have the right number of commas.
    lines = _one_row_a_line(text, delimiter)
    if len(lines) - sum(map(bool, rows)) >= (1 if delimiter == "\t" else _FEWEST_SWALLOWED):
        logger.warning("%s has stray quotes; reading each line as one row", path)
        return lines
    if unclosed:
        raise DataError(f"{path}: a quote near line {unclosed} is never closed, or ends mid-cell")
    return rows


def _one_row_a_line(text: str, delimiter: str) -> _Rows:
    """Return no rows unless all have the same width, of two cells or more."""
    rows: _Rows = []
    for line in filter(None, re.split(r"[\r\n]", text)):
        try:
            rows.append(next(_split(line, delimiter, strict=True)))
        except csv.Error:
            rows.append(tuple(map(str.strip, line.split(delimiter))))
        if len(rows[-1]) != max(len(rows[0]), 2):
            return []
    return rows


def _split(text: str, delimiter: str, *, strict: bool = False) -> Iterator[tuple[str, ...]]:
    lines = io.StringIO(text, newline="")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    # Most cells repeat another, and interning holds each text once.
    return (tuple(map(sys.intern, map(str.strip, row))) for row in rows)
