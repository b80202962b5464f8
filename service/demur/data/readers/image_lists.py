"""Read a table that lists image files, as in `path,label`."""

import os
from dataclasses import replace
from pathlib import Path

from demur.base.errors import DataError, listing
from demur.data.dataset import Dataset, Source
from demur.data.readers.grids import Grid, count_filled
from demur.data.readers.layout import usual_width
from demur.data.readers.patients import by_patient, is_patient_id
from demur.data.readers.tables import make_table
from demur.data.weights import GROUP_COLUMN, IMAGE_LIST, WEIGHT_COLUMN, weight_column
from demur.inputs import ImageSchema
from demur.inputs.image.decoding import is_image_file
from demur.inputs.table.cells import Cell

_ROWS_LOOKED_AT = 20


def is_image_list(grid: Grid) -> bool:
    """Whether rows name images that exist, or name images and little else."""
    path, rows = grid.path, list(filter(count_filled, grid.rows[:_ROWS_LOOKED_AT]))
    images = [_locate(path, cell) for row in rows for cell in row if _is_image(path, cell)]
    if any(map(os.path.isfile, images)):  # Which, unlike pathlib, never raises.
        return True
    naming = sum(any(_is_image(path, cell) for cell in row) for row in rows)
    most_columns = 3 if rows and "path" in (str(cell).lower() for cell in rows[0]) else 2
    return naming >= max(len(rows) - 1, 1) and usual_width(rows) <= most_columns


def list_if_export(path: Source) -> Source:
    """An export of images is a folder, and is read through the list in it."""
    if not isinstance(path, Path):
        return path
    listed = path / IMAGE_LIST
    # Another list of that name is none of ours to parse, and may not even be readable.
    is_export = listed.is_file() and WEIGHT_COLUMN.encode() in listed.read_bytes()
    return listed if is_export else path


def read_image_list(grid: Grid, target: str | None, group: str | None) -> Dataset:
    """Paths are relative to the list's own folder. The header is optional."""
    path, first_row = grid.path, next(filter(count_filled, grid.rows), ())
    names = None
    if any(_is_image(path, cell) for cell in first_row):
        names = ["path" if _is_image(path, cell) else "label" for cell in first_row]
        if len(set(names)) < len(names):
            raise DataError(f"{path} has more columns than path and label, so it needs a header")
    table = make_table(grid, names)
    table.check_whole()
    with_paths = [
        name
        for name, cells in table.columns.items()
        if any(_is_image(path, cell) for cell in cells[:_ROWS_LOOKED_AT])
    ]
    files = table.find("path") or next(iter(with_paths), None)
    if files is None:
        raise DataError(
            f"{path} should list image files, as in path,label; it has {listing(table.columns)}"
        )
    group = table.find(GROUP_COLUMN) or group
    patients = group if group and is_patient_id(group) and not table.find(group) else None
    group = None if patients and not weight_column(table.columns) else table.group_column(group)
    weights = weight_column(table.columns)
    if weights and target and not table.find(target):
        target = None  # An export calls it `label`, whatever the training list did.
    others = [name for name in table.columns if name not in (files, group, weights)]
    only_other = others[0] if len(others) == 1 else None
    label = table.require(target) if target else table.find("label") or only_other
    images = [_locate(path, cell) for cell in table.columns[files]]
    # With one column of labels there is nothing to remember, and other lists may rename it.
    remembered = None if only_other and not group else label
    dataset = replace(
        table.as_dataset([], label, group),
        kind=ImageSchema,
        ids=list(map(str, images)),
        inputs=images,
        target=remembered,
    )
    return by_patient(dataset, patients) if patients and not weights else dataset


def _locate(list_path: Path, cell: Cell) -> Path:
    return list_path.parent / str(cell).replace("\\", "/")


def _is_image(list_path: Path, cell: Cell) -> bool:
    return isinstance(cell, str) and bool(cell) and is_image_file(_locate(list_path, cell))
