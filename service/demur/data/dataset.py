"""What every kind of data file becomes."""

import logging
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Literal, overload

from demur.base.errors import DataError
from demur.inputs import Frame, Input, InputKind
from demur.inputs.table.cells import Cell
from demur.inputs.table.frames import is_frame

logger = logging.getLogger(__name__)

# Which part to take from data that comes already split.
Part = Literal["train", "test"]

FRAME = Path("the DataFrame")  # What messages call one.
Source = Path | Frame
SourceLike = str | os.PathLike[str] | Frame


def as_source(data: object) -> Source:
    """Check what a caller gave as data."""
    if isinstance(data, str | os.PathLike):
        return Path(data)
    if is_frame(data):
        return data
    raise DataError(
        f"expected a path, or a DataFrame of pandas or Polars, not {type(data).__name__}"
    )


class OnDemand(Sequence[Input]):
    """Inputs that are made when asked for, as all of them at once would fill the memory."""

    def __init__(self, length: int, make: Callable[[int], Input]) -> None:
        self._places = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> Input: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Input]: ...
    def __getitem__(self, index: int | slice) -> Input | Sequence[Input]:
        if isinstance(index, slice):
            places = self._places[index]
            return OnDemand(len(places), lambda place: self._make(places[place]))
        return self._make(self._places[index])


def chained(parts: Sequence[Sequence[Input]]) -> OnDemand:
    """The inputs of several data sets, one after another."""
    starts = list(accumulate(map(len, parts), initial=0))

    def input_at(place: int) -> Input:
        number = bisect_right(starts, place) - 1
        return parts[number][place - starts[number]]

    return OnDemand(starts[-1], input_at)


@dataclass(frozen=True)
class Dataset:
    """Inputs in file order. Image files are named here, not yet opened."""

    path: Path
    kind: type[InputKind]
    ids: Sequence[str]  # A file's path, or a row's number from 1.
    inputs: Sequence[Input]  # Asking for a row that the file has mangled raises InputError.
    labels: Sequence[str | None]  # None where the data gives no label.
    target: str | None = None  # The column that the labels came from.
    group: str | None = None  # The column that the groups came from.
    groups: Sequence[str | None] = ()
    # The cells of each column that a model may read, as the file has them. Images have none.
    columns: Mapping[str, list[Cell]] = field(default_factory=dict)
    # The rest of the file's columns. No model reads them.
    other_columns: Mapping[str, list[Cell]] = field(default_factory=dict)
    mangled: frozenset[int] = frozenset()  # The places of rows whose cells are out of line.
    categorical: frozenset[str] = frozenset()  # The columns that a DataFrame types so.
    frame: Frame | None = None  # What it was read from, if that is no file.

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def all_columns(self) -> dict[str, list[Cell]]:
        return {**self.columns, **self.other_columns}

    @property
    def source(self) -> Source:
        """What to give a reader, to read the same data again."""
        return self.path if self.frame is None else self.frame

    @property
    def name(self) -> str:
        """A name for manifests and reports, which gives away no more of the path than it needs."""
        path = self.path.resolve()
        return f"{path.parent.name}/{path.name}" if path.is_dir() else path.name

    def locate(self, row: int) -> str:
        """Say where an input is, for a message."""
        return f"row {self.ids[row]}" if self.ids[row].isdigit() else self.ids[row]

    def labelled_rows(self) -> tuple[list[int], list[str]]:
        """Return the places that have a label, and those labels."""
        found = {row: label for row, label in enumerate(self.labels) if label is not None}
        if not found:
            raise DataError(
                f"{self.path} has no labels: images go in a subfolder for each class or in a "
                "path,label list, and a table needs values in its target column"
            )
        skipped = len(self) - len(found)
        if skipped:
            first = self.locate(self.labels.index(None))
            logger.warning("Skipped %d inputs without a label, the first being %s", skipped, first)
        return list(found), list(found.values())
