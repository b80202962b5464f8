"""Write CSV files that a spreadsheet opens as text, and never runs as formulas."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from pydantic_core import to_json

from demur.base.errors import SettingsError
from demur.base.files import atomically
from demur.inputs.table.cells import is_number

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')


def csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    # Text that already looks escaped is escaped again, so that `original_cell` can tell.
    if not isinstance(value, str) or not value.lstrip("'").startswith(_FORMULA_STARTS):
        return value
    return value if is_number(value) or value.isspace() else f"'{value}"


def original_cell(cell: str) -> str:
    """Undo `csv_cell`. Like any cell that is read, the text comes without its padding."""
    is_escaped = cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS)
    return cell[1:].strip() if is_escaped else cell


def csv_line(values: Iterable[object]) -> str:
    return ",".join(map(_quoted, values)) + "\r\n"


def _quoted(value: object) -> str:
    """Unlike the csv module, this also quotes what another locale's spreadsheet would split at."""
    text = "" if value is None else str(csv_cell(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def check_out(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise SettingsError("--out takes a .csv file; for JSON lines, redirect the output")
    if path.exists():
        raise SettingsError(f"{path} already exists and is never overwritten; choose a new --out")


@contextmanager
def new_csv(path: Path) -> Iterator[Callable[[Mapping[str, NDArray[Any]]], None]]:
    """Yield a function that adds rows, given by column. The file appears whole or not at all."""

    def write(columns: Mapping[str, NDArray[Any]]) -> None:
        if not file.tell():
            file.write(csv_line(columns))
        lines = map(",".join, zip(*map(_written, columns.values()), strict=True))
        file.write("\r\n".join(lines) + "\r\n")

    with ExitStack() as stack:
        try:
            draft = stack.enter_context(atomically(path))
        except OSError as error:
            raise SettingsError(f"cannot write {path}: {error.strerror}") from error
        file = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        yield write
        check_out(path)  # Another run may have finished meanwhile.


def _written(column: NDArray[Any]) -> list[str]:
    values = column.tolist()
    if column.dtype != object:
        # As in a reply, and several times as fast as `repr`.
        return to_json(values).decode()[1:-1].replace("NaN", "").split(",")
    texts = {value: _quoted(value) for value in set(values)}
    return [texts[value] for value in values]
