"""Write reviewed cases as data that the readers take, each with its weight."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from demur.base.errors import DataError, InputError, SettingsError
from demur.base.files import atomically
from demur.contract.review import ReviewedCase
from demur.data.csv_output import csv_line
from demur.data.weights import GROUP_COLUMN, IMAGE_LIST, WEIGHT_COLUMN
from demur.inputs import ImageSchema, InputKind, TableSchema
from demur.inputs.image.review import group_of

logger = logging.getLogger(__name__)

_PNG = b"\x89PNG"


class Exported(NamedTuple):
    case: ReviewedCase
    source: Any


def write_export(path: Path, schema: InputKind, cases: Iterable[Exported]) -> list[ReviewedCase]:
    """Return the cases that were written. The export is private, and whole or not there."""
    is_file = isinstance(schema, TableSchema)
    if is_file != (path.suffix.lower() == ".csv"):
        wanted = "a .csv file" if is_file else "a folder"
        raise SettingsError(f"this model takes {schema.plural}, so --out must name {wanted}")
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise SettingsError(f"{path} already exists and is never overwritten; choose a new --out")
    written: list[ReviewedCase] = []
    with atomically(path) as draft:
        if isinstance(schema, TableSchema):
            _write_rows(draft, schema, _that_fit(schema, cases, written))
        else:
            assert isinstance(schema, ImageSchema)
            _write_images(draft, schema, _that_fit(schema, cases, written))
        draft.chmod(0o600 if is_file else 0o700)
    return written


def export_path(folder: Path, stem: str, schema: InputKind) -> Path:
    return folder / (f"{stem}.csv" if isinstance(schema, TableSchema) else stem)


def _that_fit(
    schema: InputKind, cases: Iterable[Exported], fitting: list[ReviewedCase]
) -> Iterator[Exported]:
    """An earlier model may have taken other inputs."""
    problems = []
    for each in cases:
        try:
            schema.encode(each.source)
        except InputError as error:
            problems.append(error)
        else:
            fitting.append(each.case)
            yield each
    if not fitting:
        raise DataError("no kept input suits the model that is now served")
    if problems:
        logger.warning(
            "Left out %d cases that do not suit the model now served, such as: %s",
            len(problems),
            problems[0],
        )


def _write_rows(path: Path, schema: TableSchema, cases: Iterable[Exported]) -> None:
    rows = ([*schema.cells(source), case.label, case.weight] for case, source in cases)
    _write_csv(path, [*schema.kept_names, schema.target, WEIGHT_COLUMN], rows)


def _write_images(folder: Path, schema: ImageSchema, cases: Iterable[Exported]) -> None:
    """Labels go in a list and not in folder names, since a label may hold any character."""
    (folder / "images").mkdir(parents=True)
    rows = []
    for case, content in cases:
        name = f"images/{case.decision_id}.{'png' if content.startswith(_PNG) else 'jpg'}"
        (folder / name).write_bytes(content)
        group = [group_of(content)] if schema.grouped else []
        rows.append([name, case.label, case.weight, *group])
    header = ["path", "label", WEIGHT_COLUMN, *([GROUP_COLUMN] if schema.grouped else [])]
    _write_csv(folder / IMAGE_LIST, header, rows)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_line(header))
        # No reader takes a NUL.
        file.writelines(csv_line(row).replace("\0", "\ufffd") for row in rows)
