"""Find the table in a sheet that was laid out for people, with titles, totals and footers."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from demur.base.errors import listing
from demur.data.notation import share_of_numbers
from demur.data.readers.grids import HEADER_ROWS, Row, count_filled
from demur.inputs.table.cells import Cell, as_truth, is_missing_number, name_key
from demur.inputs.table.numbers import read_amount

logger = logging.getLogger(__name__)

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt)\s*:?", re.IGNORECASE)
# Anywhere but below the table, these may well be values.
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(average|mean|count|gesamtergebnis)\s*:?", re.IGNORECASE)
_SQL_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)|\d+ rows? selected\.")
_SUMMARY_ROWS = 3
_LONGEST_UNIT = 20
_SAMPLE = 200


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(map(len, filter(count_filled, rows[:_SAMPLE])))
    # Lines of one cell may be notes, and outnumber the rows of a short table.
    return max(widths, key=lambda width: (width > 1, widths[width], width), default=0)


def split_header(path: Path, rows: list[Row], column: str | None) -> tuple[Row, list[Row]]:
    """The header is the first row that is no title, unless only another one names the `column`."""
    width = _filled_width(rows)
    top = [at for at, row in enumerate(rows[:_SAMPLE]) if count_filled(row)]
    if not top:
        return (), []
    start = next((at for at in top if not _is_note(rows[at], width)), top[0])
    if column:
        names = {at: map(name_key, map(str, rows[at])) for at in [start, *top[:HEADER_ROWS]]}
        start = next((at for at in names if name_key(column) in names[at]), start)
    if start > top[0]:
        logger.warning("%s: skipped the title %s", path, _quoted(rows[:start]))
    header, body = rows[start], rows[start + 1 :]
    return ["", *header] if _has_row_names(header, body) else header, body


def numbered_cases(path: Path, names: Sequence[str], rows: list[Row]) -> dict[int, Row]:
    """Number the rows below a header from 1. One that is no case is left out, with its number."""
    width = _filled_width([names, *rows[:_SAMPLE]])
    if width == 1:  # An empty row is an empty value, and most footers look like a value too.
        filled = [at for at, row in enumerate(rows) if row]
        has_footer = bool(filled and _SQL_ROW_COUNT.fullmatch(str(_leading(rows[filled[-1]]))))
        end = max(filled[: len(filled) - has_footer], default=-1) + 1
        if has_footer:
            logger.warning("%s: skipped the footer %s", path, _quoted(rows[end:]))
        elif end < len(rows):
            logger.warning('%s: empty lines at the end are no rows; write "" for one', path)
        return {n: row or [""] * len(names) for n, row in enumerate(rows[:end], start=1)}
    end = _footer_start(rows, width)
    if any(map(count_filled, rows[end:])):
        logger.warning("%s: skipped the footer %s", path, _quoted(rows[end:]))
    lines = (row for row in rows[:end] if len(row) > 1 or count_filled(row))
    cases = {n: row for n, row in enumerate(lines, start=1) if any(row) or count_filled(row)}
    for number, what in _rows_that_are_no_cases(tuple(names), cases).items():
        logger.warning("%s: skipped row %d, which holds %s", path, number, what)
        del cases[number]
    return cases


def _filled_width(rows: Sequence[Row]) -> int:
    return min(usual_width(rows), max(map(count_filled, rows[:_SAMPLE]), default=0))


def _is_note(row: Row, width: int) -> bool:
    """Whether it fills at most half of the table's width and not its end, or reads as a note."""
    word, filled = str(_leading(row)), count_filled(row)
    if (word.startswith("#") and len(row) < width) or (word.endswith(":") and filled == 2):
        return True
    return 2 * filled <= width and (len(row) < width or row[-1] == "")


def _footer_start(rows: list[Row], width: int) -> int:
    """A footer is notes in words that follow an empty row, or that cannot be rows of the table."""

    def above(at: int) -> list[Row]:
        return [row for row in rows[max(0, at - _SAMPLE) : at] if len(row) >= width]

    def is_misfit(at: int) -> bool:
        return len(rows[at]) < width or _is_out_of_place(rows[at], above(at))

    def may_belong(at: int) -> bool:
        row, word = rows[at], str(_leading(rows[at]))
        if _begins_a_summary(word) or is_misfit(at):
            return not read_amount(word)
        is_known = word and any(each[0] == row[0] == word and each[-1] != "" for each in above(at))
        return _is_note(row, width) and not is_known and not read_amount(word)

    start = len(rows)
    while start > max(1, len(rows) - HEADER_ROWS) and may_belong(start - 1):
        start -= 1
    is_spaced = not all(map(count_filled, rows[max(0, start - 2) : start]))
    for at, row in enumerate(rows[start:], start):
        word, filled = str(_leading(row)), count_filled(row)
        is_caption = filled == 2 and (word.endswith(":") or _begins_a_summary(word))
        if (not filled and not is_spaced) or ((filled == 1 or is_caption) and is_misfit(at)):
            return at
    return len(rows)


def _begins_a_summary(text: str) -> bool:
    return bool(_SUMMARY.fullmatch(text) or _SUMMARY.fullmatch(text.partition(" ")[0]))


def _is_out_of_place(row: Row, above: list[Row]) -> bool:
    """Whether it has a cell or two, and one stands below numbers, or a few other categories."""
    filled = {at: cell for at, cell in enumerate(row) if cell != ""}
    if len(filled) > 2:
        return False
    for at, cell in filled.items():
        cells = [each[at] for each in above if len(each) >= len(row)]
        is_new = cell not in cells and len(cells) > 10 * len(set(cells))
        if len(row) == 2 and len(filled) == 1:  # A new category may well lack one other value.
            is_new = is_new and len(str(cell).split()) > max(len(str(c).split()) for c in cells)
        is_word = not is_missing_number(str(cell)) and not read_amount(str(cell))
        if is_new or (is_word and share_of_numbers(cells) > 0.5):
            return True
    return False


def _has_row_names(header: Row, rows: list[Row]) -> bool:
    """R writes a name before each row, and none for it in the header."""
    if any(row and len(row) != len(header) + 1 for row in rows):
        return False
    rows = list(filter(None, rows))
    return 1 < len({row[0] for row in rows}) == len(rows) and any(row[-1] != "" for row in rows)


def _rows_that_are_no_cases(names: tuple[str, ...], rows: dict[int, Row]) -> dict[int, str]:
    """Say, by row number, what each holds instead."""
    found = {n: "the header again" for n, row in rows.items() if tuple(row) == names}
    whole = [n for n, row in rows.items() if len(row) >= len(names) and n not in found]
    sample = [rows[number] for number in whole[1:51]]
    of_numbers = [share_of_numbers([row[at] for row in sample]) > 0.5 for at in range(len(names))]
    if not any(of_numbers):
        return found
    if whole[0] == min(rows) and _holds_units(rows[whole[0]], of_numbers):
        found[whole[0]] = "units"
    words = {n: str(rows[n][0] or _leading(rows[n])) for n in whole}
    last = set(whole[-_SUMMARY_ROWS:])
    worded = [n for n in whole if (_SUMMARY if n in last else _TOTAL).fullmatch(words[n])]
    is_category = len(worded) > max(2, len(rows) / 4)
    if not is_category and all(_holds_totals(rows[number], of_numbers) for number in worded):
        found |= dict.fromkeys(worded, "totals")
    elif worded == whole[-1:] and _adds_up([rows[number] for number in whole]):
        found[whole[-1]] = "totals"
    return found


def _adds_up(rows: list[Row]) -> bool:
    """Whether the last row has the sum of a column."""
    for *cells, last in zip(*rows, strict=False):
        total = read_amount(str(last))
        if not total:
            continue
        amounts = list(filter(None, (read_amount(str(cell)) for cell in cells)))
        for mark, value in total.by_mark.items():
            parts = [each.by_mark.get(mark, 0) for each in amounts]
            if value > max(parts, default=value) and math.isclose(value, sum(parts), rel_tol=0.01):
                return True
    return False


def _holds_units(row: Row, of_numbers: list[bool]) -> bool:
    """Short words above the numbers. One such word in a full row is rather a bad value."""
    above = [str(cell) for cell, is_numeric in zip(row, of_numbers, strict=False) if is_numeric]
    words = [text for text in above if not is_missing_number(text) and as_truth(text) is None]
    if any(read_amount(text) or len(text) > _LONGEST_UNIT for text in above) or not words:
        return set(row) == {"", "-"}
    return len(words) > 1 or sum(not is_missing_number(str(cell)) for cell in row) == 1


def _holds_totals(row: Row, of_numbers: list[bool]) -> bool:
    """Beside its word, such a row has only numbers."""
    word, *rest = (at for at, cell in enumerate(row) if cell != "")
    are_numbers = all(read_amount(str(row[at])) for at in rest)
    is_out_of_place = word < len(of_numbers) and of_numbers[word]
    return are_numbers and (is_out_of_place or count_filled(row) < len(of_numbers))


def _leading(row: Row) -> Cell:
    return next((cell for cell in row if cell != ""), "")


def _quoted(rows: list[Row]) -> str:
    return listing(str(_leading(row)) for row in rows if count_filled(row))
