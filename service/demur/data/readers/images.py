"""Read a table that lists image files, as in `path,label`, and group DICOM files by patient."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from demur.base.errors import DataError, listing
from demur.data.dataset import Dataset, Source
from demur.data.readers.grids import HEADER_ROWS, Grid, count_filled
from demur.data.readers.layout import usual_width
from demur.data.readers.tables import make_table
from demur.data.weights import GROUP_COLUMN, IMAGE_LIST, WEIGHT_COLUMN, is_export, weight_column
from demur.inputs import ImageSchema
from demur.inputs.image.decoding import is_image_file
from demur.inputs.image.dicom import patient_id
from demur.inputs.table.cells import Cell

logger = logging.getLogger(__name__)

_PATIENT_ID = re.compile(r"patient[ _-]*id", re.IGNORECASE)


def is_image_list(grid: Grid) -> bool:
    """Whether rows name images that exist, or name images and little else."""
    path, rows = grid.path, list(filter(count_filled, grid.rows[:HEADER_ROWS]))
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
    return listed if listed.is_file() and WEIGHT_COLUMN.encode() in listed.read_bytes() else path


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
        if any(_is_image(path, cell) for cell in cells[:HEADER_ROWS])
    ]
    files = table.find("path") or next(iter(with_paths), None)
    if files is None:
        raise DataError(
            f"{path} should list image files, as in path,label; it has {listing(table.columns)}"
        )
    weights = weight_column(table.columns)
    if group and _PATIENT_ID.fullmatch(group) and not weights:
        group = table.find(group)  # Or else the files have it.
    group = table.group_column(table.find(GROUP_COLUMN) or group)
    if weights and target and not table.find(target):
        target = None  # An export calls it `label`, whatever the training list did.
    others = [name for name in table.columns if name not in (files, group, weights)]
    only_other = others[0] if len(others) == 1 else None
    label = table.require(target) if target else table.find("label") or only_other
    images = [_locate(path, cell) for cell in table.columns[files]]
    return replace(
        table.as_dataset([], label, group),
        kind=ImageSchema,
        ids=list(map(str, images)),
        inputs=images,
        # With one column of labels there is nothing to remember, and other lists may rename it.
        target=None if only_other and not group else label,
    )


def by_patient(dataset: Dataset, asked: str | None) -> Dataset:
    """Give files that have no groups those of their patients, so that none is on both sides.

    Raises DataError if that is not the group that the user has `asked` for.
    """
    if dataset.group:
        return dataset
    files = dataset.inputs if isinstance(dataset.inputs, list) else []
    groups = [patient_id(each) if isinstance(each, Path) else None for each in files]
    patients = set(filter(None, groups))
    if asked and not is_export(dataset):
        if patients and _PATIENT_ID.fullmatch(asked):
            return replace(dataset, group=asked, groups=groups)
        raise DataError(
            f"{dataset.path} has no column for --group; list the images in a CSV of path,label,"
            f"{asked}. DICOM files that name their patient can be grouped by PatientID."
        )
    if len(patients) == 1:  # As anonymisers write it.
        logger.warning(
            "All DICOM files of %s have the same PatientID, so they count as unrelated. If a "
            "patient has several, list them in a CSV of path,label,patient and pass --group.",
            dataset.path,
        )
    if len(patients) < 2:
        return dataset
    logger.info("Keeping the DICOM files of each of %d patients together", len(patients))
    return replace(dataset, group="PatientID", groups=groups)


def _locate(list_path: Path, cell: Cell) -> Path:
    return list_path.parent / str(cell).replace("\\", "/")


def _is_image(list_path: Path, cell: Cell) -> bool:
    return isinstance(cell, str) and bool(cell) and is_image_file(_locate(list_path, cell))
