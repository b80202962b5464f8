"""The column that says how many cases of the traffic each exported case stands for.

People label every referral but only a few answers, so reviewed cases are far harder than the
traffic. Thinning them in proportion to their weights leaves an ordinary sample of it.
"""

import logging
from collections.abc import Iterable

import numpy as np

from demur.base.arrays import Floats
from demur.base.errors import DataError
from demur.contract.review import Mark
from demur.data.dataset import Dataset
from demur.inputs.table.cells import name_key
from demur.inputs.table.columns import NumberColumn

logger = logging.getLogger(__name__)

WEIGHT_COLUMN = "demur_weight"
IMAGE_LIST = "labels.csv"  # In an export of images.
GROUP_COLUMN = "demur_group"  # In that list, if the model keeps patients apart.

_LEFT_OUT: tuple[Mark, ...] = ("complaint", "outside")
# The marks that no weight can make up for.
REFUSALS: dict[Mark, str] = {
    "no_audits": "no answers were audited at the time, so only hard cases have labels. Turn audits "
    "on with `demur policy --audit-rate 0.05`, and export with --since that time",
    "backlog": "other cases of that time have no label, and may be the hard ones. Finish the "
    "reviews, or export with --complete",
}


def weight_column(names: Iterable[str]) -> str | None:
    """Return a file's spelling of the column, if it has it and so is an export."""
    return next((name for name in names if name_key(name) == WEIGHT_COLUMN), None)


def is_export(dataset: Dataset) -> bool:
    return weight_column(dataset.other_columns) is not None


def read_weights(dataset: Dataset) -> Floats:
    """Return each input's weight: 0 if it is left out, and 1 in data that is no export.

    Raises DataError if the cases stand for no known traffic.
    """
    name = weight_column(dataset.other_columns)
    if name is None:
        return np.ones(len(dataset))
    cells = [str(cell).casefold() for cell in dataset.other_columns[name]]
    for mark, cause in REFUSALS.items():
        if mark in cells:
            raise DataError(
                f"{dataset.path} cannot stand for the traffic: {cells.count(mark):,} of its cases "
                f"are marked {mark}, since {cause}. `demur train --add` can use it as it is."
            )
    numbers = NumberColumn.unfitted(name).read_distinct(cells) | dict.fromkeys(_LEFT_OUT, 0)
    for row, cell in enumerate(cells):
        if cell not in _LEFT_OUT and (numbers.get(cell) or 0) <= 0:
            raise DataError(
                f"{dataset.path}: {name} must be a number above 0, but {dataset.locate(row)} has "
                f"{cell[:40]!r}"
            )
    left_out = sum(cell in _LEFT_OUT for cell in cells)
    if left_out == len(cells):
        raise DataError(
            f"{dataset.path} cannot stand for the traffic, as it holds only complaints or cases "
            "outside a complete span. `demur train --add` can use it as it is."
        )
    if left_out:
        logger.info("Not counting %d complaints and cases outside the complete span", left_out)
    return np.array([numbers[cell] for cell in cells], np.float64)
