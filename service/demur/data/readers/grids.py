"""Read the cells of a table's file or of a DataFrame, without interpreting them."""

import gzip
import json
import logging
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np

from demur.base.errors import DataError, SettingsError
from demur.data.dataset import FRAME, Source
from demur.data.readers.delimited import split_text
from demur.inputs.table.cells import Cell, name_key, plain_value
from demur.inputs.table.frames import Frame, frame_columns

logger = logging.getLogger(__name__)

Row = Sequence[Cell]

HEADER_ROWS = 20  # How far down a header is looked for.

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_WORD = re.compile(rb"[@-\xff]+")  # The second byte of an East Asian letter may be from @ on.
_FOREIGN_WORD = re.compile(rb"[\x80-\xff](?:[\x80-\xff]|[A-Za-z]{2})|[A-Za-z]{2}[\x80-\xff]")
_FASTTEXT_LABEL = re.compile(r"__label__(\S+)")


@dataclass(frozen=True)
class Grid:
    path: Path
    rows: list[Row]
    # A sheet may have titles and totals. Anything else has its names first, and then only cases.
    is_sheet: bool = False
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By column.
    categorical: frozenset[str] = frozenset()
    frame: Frame | None = None


def read_grid(
    source: Source, column: str = "", *, is_enough: bool = False, parts: Sequence[Path] = ()
) -> Grid:
    """A wanted `column` helps to find the table, more so if it `is_enough` by itself.

    Of a folder, any `parts` are read alone.
    """
    if not isinstance(source, Path):
        return _read_frame(source)
    try:
        if source.suffix.lower() == ".xlsx":
            return _read_workbook(source, column)
        if is_parquet(source):
            return _read_parquet(source, parts)
        return _read_text(source, column, is_enough)
    except OSError as error:
        raise DataError(f"cannot read {source}: {error.strerror or error}") from error
    except ImportError as error:
        raise SettingsError(
            f"reading {source} needs {error.name}: install Demur's tables extra, as in "
            "pip install 'demur[tables]'"
        ) from error
    except DataError:
        raise
    except Exception as error:  # The parsers raise many types on a damaged file.
        raise DataError(f"{source} is not a readable table: {error}") from error


def count_filled(row: Row) -> int:
    return len(row) - row.count("")


def is_parquet(path: Path) -> bool:
    """A file, or a folder of parts as Spark or Hugging Face lays one out."""
    if not path.is_dir():
        return path.suffix.lower() == ".parquet"
    layouts = ("*", "*=*/**/*", "data/*", "*/*-of-*", "train/*[0-9]*", "*/train/*[0-9]*")
    return any(any(path.glob(f"{layout}.parquet")) for layout in layouts)


def decode(path: Path, content: bytes) -> str:
    sample = content
    if b"\0" not in content:  # As UTF-16 has.
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
        # Only the lines that are not ASCII tell of the language, and there may be few of them.
        lines = b" ".join(line for line in content.splitlines() if not line.isascii())
        # An accent or two do not, nor does a sign such as £ among numbers. They are Windows-1252.
        is_telling = sum(byte > 127 for byte in set(lines)) > 2 and _FOREIGN_WORD.search(lines)
        sample = b" ".join(dict.fromkeys(_WORD.findall(lines))) if is_telling else b""
    encoding = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(sample) + 1,
        prefer_superset=True,
        exclude_encodings=["cp1257", "cp1258"],  # Western files with few accents pass for them.
        no_match_encoding=None,
        empty_input_encoding="cp1252",
    )["encoding"]
    if encoding:
        if not content.isascii() and not encoding.lower().startswith("utf"):
            logger.warning("Reading %s as %s; if it is not, save it as UTF-8", path, encoding)
        with suppress(UnicodeDecodeError):
            return content.decode(encoding)
    raise DataError(
        f"{path} is not text in a known encoding; save it as UTF-8. A table is a CSV, TSV, "
        "JSON Lines, Parquet or xlsx file."
    )


def _as_cell(value: object) -> Cell:
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is str:
        return sys.intern(value.strip())
    if isinstance(value, bytes):  # Some writers of Parquet store strings so.
        value = value.decode(errors="replace")
    elif isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    plain = plain_value(value)
    if isinstance(plain, str):
        return sys.intern(plain.strip())
    if isinstance(plain, bool):
        return "true" if plain else "false"
    if isinstance(plain, int) or (isinstance(plain, float) and math.isfinite(plain)):
        return plain
    return "" if plain is None else str(value)


def _rows(names: Iterable[str], columns: Iterable[Iterable[object]]) -> list[Row]:
    cells = (map(_as_cell, values) for values in columns)
    return [[name.strip() for name in names], *zip(*cells, strict=True)]


def _read_frame(frame: Frame) -> Grid:
    columns = list(frame_columns(frame))
    rows = _rows((each.name for each in columns), (each.values for each in columns))
    categorical = frozenset(each.name.strip() for each in columns if each.is_categorical)
    return Grid(FRAME, rows, categorical=categorical, frame=frame)


def _read_parquet(path: Path, parts: Sequence[Path]) -> Grid:
    import pyarrow.parquet

    dataset = pyarrow.parquet.ParquetDataset(list(parts) or path)
    table, first = dataset.read(), dataset.fragments[0]
    class_names = _class_names(first.physical_schema)
    for other in dataset.fragments:
        if _class_names(other.physical_schema) != class_names:
            raise DataError(f"{first.path} and {other.path} number their classes differently")
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    # NumPy knows a single-precision 0.1 as 0.1, and Python as 0.10000000149.
    columns = (c.to_numpy() if c.type == "float" else c.to_pylist() for c in table.select(names))
    return Grid(path, _rows(names, columns), class_names=class_names)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Hugging Face describes each column, or the items of its lists."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    items = {n: f[0] if isinstance(f, list) else f.get("feature", f) for n, f in features.items()}
    return {column: item["names"] for column, item in items.items() if "names" in item}


def _read_text(path: Path, column: str, is_enough: bool) -> Grid:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        text = decode(path, file.read().removesuffix(b"\x1a"))
    if _JSON_START.match(text) or ".jsonl" in path.suffixes:
        return Grid(path, _read_json(path, text))
    if _FASTTEXT_LABEL.match(text):
        lines = filter(str.strip, text.split("\n"))
        rows = (
            (str(_FASTTEXT_LABEL.findall(e)), _FASTTEXT_LABEL.sub("", e).strip()) for e in lines
        )
        return Grid(path, [("label", "text"), *rows])
    # Files that were joined each begin with a byte order mark.
    text = text.replace("\0", " ").replace("\r\r\n", "\n").replace("\n\ufeff", "\n")
    return Grid(path, [*split_text(path, text, column, is_enough=is_enough)], is_sheet=True)


def _read_json(path: Path, text: str) -> list[Row]:
    """An object on each line, or one list of them. A key that a row lacks is a missing value."""
    if text.lstrip().startswith("["):
        objects = json.loads(text)
    else:
        objects = [_json_object(line) for line in re.split("[\r\n]", text) if line.strip()]
    names = list({name: None for each in objects if isinstance(each, dict) for name in each})
    if not names:
        raise DataError(f"{path} is not JSON Lines, which has one whole object on each line")
    if {"annotations", "data"} <= set(names):
        raise DataError(f"{path} is Label Studio's JSON; export it there as JSON-MIN or CSV")
    rows = (map(each.get, names) if isinstance(each, dict) else () for each in objects)
    return [tuple(map(_as_cell, row)) for row in chain([names], rows)]


def _json_object(line: str) -> object:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _read_workbook(path: Path, column: str) -> Grid:
    """With openpyxl, since calamine cannot tell an empty cell from a formula that has no value."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def rank(sheet: Any) -> tuple[bool, bool]:
        top = [[c for c in row if c is not None] for row in islice(sheet.values, HEADER_ROWS)]
        names = {name_key(str(cell)) for row in top for cell in row}
        return name_key(column) in names, sum(len(row) > 1 for row in top) > 1

    def unescaped(value: object) -> object:
        if not isinstance(value, str):
            return value
        # An emoji may be escaped in two halves.
        return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    sheet = max(sheets, key=rank)
    if len(sheets) > 1:
        logger.warning("%s has %d sheets; reading %r", path, len(sheets), sheet.title)
    for cell in chain.from_iterable(openpyxl.load_workbook(path)[sheet.title].iter_rows()):
        stored = sheet[cell.coordinate] if cell.data_type == "f" else None
        if stored and stored.value is None and stored.data_type == "n":
            raise DataError(
                f"{path}: the formula in cell {cell.coordinate} has no stored value; open the file "
                "in a spreadsheet and save it, so that it is computed"
            )
    rows: list[Row] = [[_as_cell(unescaped(value)) for value in row] for row in sheet.values]
    while rows and not count_filled(rows[-1]):  # They are only formatted.
        rows.pop()
    return Grid(path, rows, is_sheet=True)
