"""Choose the reader for a path."""

import logging
from collections.abc import Sequence
from pathlib import Path

from demur.datasets.archives import read_archive
from demur.datasets.dataset import Dataset
from demur.datasets.folders import read_folder
from demur.datasets.grids import Grid, read_grid
from demur.datasets.image_lists import is_image_list, read_image_list
from demur.datasets.tables import Table, make_table, numbered_names, usual_width
from demur.errors import DataError, listing, suggestion
from demur.inputs import ImageSchema, TableSchema
from demur.inputs.cells import is_number, name_key
from demur.inputs.images import SUFFIXES

logger = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_USUAL_TARGETS = ("label", "target", "class")


def read_for_training(
    path: Path, target: str | None, *, has_header: bool, drop: Sequence[str] = ()
) -> Dataset:
    """Read data of any kind. A table is told from images by having `columns`."""
    _check_exists(path)
    if path.is_dir():
        return read_folder(path, "train")
    if path.suffix.lower() == ".npz":
        return read_archive(path, "train")
    if path.suffix.lower() in SUFFIXES:
        raise DataError(f"{path} is one image; give a folder with a subfolder for each class")
    grid = read_grid(path)
    if not drop and is_image_list(path, grid):
        return read_image_list(path, grid, target)
    table = make_table(path, grid, None if has_header else numbered_names(usual_width(grid)))
    if has_header:
        _check_header_is_no_data(table, target)
    target = table.require(target) if target else _usual_target(table)
    if not (features := [name for name in table.columns if name != target]):
        raise DataError(f"{path} has no column besides the target {target!r}")
    return table.as_dataset(features, target, untouched=list(filter(None, map(table.find, drop))))


def read_for_model(path: Path, schema: ImageSchema | TableSchema, *, labelled: bool) -> Dataset:
    """Read data of the kind that a trained model takes."""
    _check_exists(path)
    suffix = path.suffix.lower()
    if isinstance(schema, TableSchema):
        if path.is_dir() or suffix in (".npz", *SUFFIXES):
            raise DataError(f"this model takes rows of a table, but {path} is not a table")
        return _read_rows(path, schema, labelled=labelled)
    if path.is_dir():
        return read_folder(path, "test" if labelled else None)
    if suffix == ".npz":
        return read_archive(path, "test")
    if suffix in _TABLE_SUFFIXES:
        return read_image_list(path, read_grid(path), schema.target if labelled else None)
    return Dataset(path, [str(path)], [path], [None])


def _read_rows(path: Path, schema: TableSchema, *, labelled: bool) -> Dataset:
    grid = read_grid(path)
    table = make_table(path, grid, _names_without_header(path, grid, schema))
    unknown = [name for name in table.columns if schema.resolve(name) is None]
    if absent := [name for name in schema.names if not table.find(name)]:
        hint = suggestion(absent[0], unknown) if unknown else "leave cells empty where unknown"
        raise DataError(f"{path} lacks the columns {listing(absent)}; {hint}")
    if unknown:
        logger.warning("Ignoring columns that the model does not know: %s", listing(unknown))
    target = table.require(schema.target) if labelled else None
    features = [table.require(name) for name in schema.names]
    return table.as_dataset(features, target, usual_mark=schema.decimal_mark)


def _names_without_header(path: Path, grid: Grid, schema: TableSchema) -> list[str] | None:
    """Name the columns by position if the model was trained so, with or without the target."""
    if schema.has_header or not grid or all(map(schema.resolve, filter(None, grid[0]))):
        return None
    names = numbered_names(len(schema.columns) + len(schema.ignored) + 1)
    width = usual_width(grid)
    if width == len(names) - 1:
        names.remove(schema.target)
    if width < len(names):
        raise DataError(f"{path} has {width} columns; the training file had {len(names)}")
    return names


def _check_header_is_no_data(table: Table, target: str | None) -> None:
    """A name that recurs among its column's values, in most columns, is a value."""

    def reads_as_value(name: str, cells: list[str]) -> bool:
        return name in cells or (is_number(name) and any(map(is_number, cells)))

    names = list(table.columns)
    # Wavelengths or years make a numeric header, which a real name for the target gives away.
    named = [name for name in map(table.find, [target] if target else _USUAL_TARGETS) if name]
    if any(not reads_as_value(name, table.columns[name]) for name in named):
        return
    counts_up = names == [str(position) for position in range(len(names))]  # As pandas writes.
    like_values = sum(reads_as_value(name, cells) for name, cells in table.columns.items())
    if not counts_up and like_values >= 0.9 * len(names):
        raise DataError(
            f"the first row of {table.path} ({listing(names, limit=4)}) looks like data; pass "
            f"--no-header, and the columns are named c1 to c{len(names)}"
        )


def _usual_target(table: Table) -> str:
    found = [name for name in table.columns if name_key(name) in _USUAL_TARGETS]
    if len(found) != 1:
        columns = listing(table.columns, limit=40)
        raise DataError(f"name the column to predict with --target; {table.path} has {columns}")
    logger.info("Predicting the column %r", found[0])
    return found[0]


def _check_exists(path: Path) -> None:
    if not path.exists():
        raise DataError(f"{path} does not exist")
