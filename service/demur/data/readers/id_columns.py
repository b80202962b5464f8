"""Read the inputs of `demur predict`, with the column that the user knows each row by."""

import logging
from dataclasses import replace
from pathlib import Path

from demur.base.errors import DataError
from demur.data.dataset import Dataset
from demur.data.readers.paths import ID_NAME, is_grid, read_for_model
from demur.inputs import InputKind
from demur.inputs.table.cells import Cell, name_key

logger = logging.getLogger(__name__)


def read_with_ids(path: Path, schema: InputKind, column: str | None, *, find: bool) -> Dataset:
    """The column, as named or as found, is the data set's `group`, with its cells as `groups`."""
    if column and not is_grid(path):
        raise DataError(f"{path} has no columns, so --id-column cannot name one")
    dataset = read_for_model(path, schema, labelled=False, group=column)
    cells = {**dataset.columns, **dataset.other_columns}
    column = dataset.group if column or not find else _find(dataset, cells)
    if column is None or column not in cells:
        return dataset
    return replace(dataset, group=column, groups=[str(cell) or None for cell in cells[column]])


def _find(dataset: Dataset, cells: dict[str, list[Cell]]) -> str | None:
    """`id` itself, or else the most varied of those named like it, such as order_id."""
    variety = {name: len(set(cells[name])) for name in cells if ID_NAME.fullmatch(name)}
    # A store_id that the model reads, and that rows share, is a category.
    ids = [n for n in variety if n not in dataset.columns or variety[n] == len(dataset)]
    ids = [name for name in variety if name_key(name) == "id"] or ids
    column = max(ids, key=variety.__getitem__, default=None)
    if column:
        logger.info("Keeping the column %r; --id-column names another", column)
    return column
