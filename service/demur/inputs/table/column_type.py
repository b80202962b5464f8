"""What a type of column must be able to do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from demur.base.arrays import Floats, Indices
from demur.inputs.kind import ElementType
from demur.inputs.table.cells import Cell
from demur.inputs.table.visible import writable

REFUSED = "refused"  # In the place of a warning's code.

_LONGEST_SHOWN = 1_000


class ColumnType(BaseModel, ABC):
    """A subclass is a type of column, and an instance of it is one column of one model."""

    model_config = ConfigDict(frozen=True)

    element_type: ClassVar[ElementType] = "BYTES"  # Of its tensor in the Open Inference Protocol.

    name: str
    has_missing: bool

    @abstractmethod
    def learn(self, cells: Sequence[Cell]) -> dict[str, Any]:
        """Return the fields that training takes from the column's cells."""

    @abstractmethod
    def encode(self, value: object) -> tuple[float, str | None]:
        """Return the tensor's entry and a warning code. Raises ValueError."""

    @abstractmethod
    def describe(self, cells: Sequence[Cell]) -> str:
        """Say how the column is read, with some of these cells as examples."""

    @abstractmethod
    def synthetic(self, random: np.random.Generator) -> float:
        """Make up an entry like those of training."""

    @abstractmethod
    def stand_ins(self) -> Sequence[float]:
        """A few usual entries, to put in a value's place when asking what that value does."""

    @abstractmethod
    def example(self) -> object:
        """A value that a caller might send."""

    def shown(self, value: str) -> tuple[str, int]:
        """Return a value for a reviewer, and how many of its characters are worth keeping."""
        return shown_cell(value)

    def as_cell(self, value: object) -> object:
        """Return what to write in a CSV file, so that it is read as this value."""
        return value

    @property
    def plain_range(self) -> tuple[float, float]:
        """Numbers within it are their own entries, and so need no call of `encode`."""
        return math.inf, -math.inf

    def encode_all(self, cells: Sequence[Cell]) -> tuple[Floats, dict[str, Indices]]:
        """Return what `encode` gives for each, with the places of each warning and of REFUSED."""
        entries, (low, high) = self._plain_numbers(cells), self.plain_range
        places = np.flatnonzero(~((low <= entries) & (entries <= high)))
        rest = cells if len(places) == len(cells) else [cells[at] for at in places.tolist()]
        distinct = {cell: number for number, cell in enumerate(dict.fromkeys(rest))}
        values, codes = np.full(len(distinct), np.nan), np.full(len(distinct), REFUSED, object)
        for cell, number in distinct.items():
            with suppress(ValueError):
                values[number], codes[number] = self.encode(cell)
        numbers = np.fromiter(map(distinct.__getitem__, rest), np.int64, len(rest))
        entries[places] = values[numbers]
        return entries, {code: places[(codes == code)[numbers]] for code in set(codes) if code}

    def _plain_numbers(self, cells: Sequence[Cell]) -> Floats:
        """NaN for each cell that is not known to be the number that Python takes it for."""
        return np.full(len(cells), np.nan)

    def refitted(self, cells: Sequence[Cell]) -> Self:
        """Return the column as it would be if training had seen only these cells."""
        return self.model_validate(self.model_dump() | self.learn(cells))

    @property
    def _missing_warning(self) -> str | None:
        return None if self.has_missing else "unseen_missing"


def shown_cell(value: str) -> tuple[str, int]:
    return writable(value.strip()[: _LONGEST_SHOWN + 1]), _LONGEST_SHOWN
