"""Make a table of named columns from a grid of cells."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from demur.base.errors import DataError, InputError, suggestion
from demur.data.csv_output import original_cell
from demur.data.dataset import Dataset, OnDemand
from demur.data.labels import read_labels
from demur.data.readers.grids import Grid, Row, count_filled
from demur.data.readers.layout import numbered_cases, split_header, usual_width
from demur.data.weights import weight_column
from demur.inputs import TableSchema
from demur.inputs.table.cells import Cell, as_category, is_number, name_key

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """Columns of cells, by name, in the file's order. A missing cell is empty."""

    grid: Grid
    columns: dict[str, list[Cell]]
    numbers: list[int]  # From 1. A row that is no case is left out, but keeps its number.
    mangled: Mapping[int, str]  # By place: why a row's cells cannot be put under the columns.
    repeats: Mapping[str, str]  # A second column of a name is `name.1`, as in pandas. To `name`.

    def check_whole(self) -> None:
        for place, fault in self.mangled.items():
            raise DataError(f"{self.grid.path}: row {self.numbers[place]} {fault}")

    def find(self, name: str) -> str | None:
        """Return the file's spelling of a column's name."""
        return self._spellings.get(name_key(name))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {name_key(name): name for name in self.columns}

    def require(self, name: str) -> str:
        """As `find`, for a column that must be there once."""
        own, path = self.find(name), self.grid.path
        if own in self.repeats.values():
            raise DataError(f"{path} has two columns named {own!r}; rename or remove one")
        if own is None:
            raise DataError(f"{path} has no column {name!r}; {suggestion(name, self.columns)}")
        return own

    def group_column(self, name: str | None) -> str | None:
        """As `require`, but an export has only what the service was sent."""
        if name and weight_column(self.columns) and not self.find(name):
            path = self.grid.path
            logger.warning("%s has no column %r, so its cases count as unrelated", path, name)
            return None
        return self.require(name) if name else None

    def as_dataset(
        self,
        features: Sequence[str],
        target: str | None,
        group: str | None,
        classes: Sequence[str] = (),
    ) -> Dataset:
        """A file that names its numbered labels gives the names, unless `classes` are numbers."""
        columns, mangled = {name: self.columns[name] for name in features}, self.mangled

        def row_at(place: int) -> dict[str, Cell]:
            if place in mangled:
                raise InputError(f"it {mangled[place]}")
            return {name: cells[place] for name, cells in columns.items()}

        labels: Sequence[str | None] = [None] * len(self.numbers)
        if target:
            names = self.grid.class_names.get(target, ())
            if classes and all(map(is_number, classes)) and not all(map(is_number, names)):
                names = list(map(str, range(len(names))))
            labels = read_labels(self.columns[target], names)
        return Dataset(
            path=self.grid.path,
            kind=TableSchema,
            ids=list(map(str, self.numbers)),
            inputs=OnDemand(len(self.numbers), row_at),
            labels=labels,
            target=target,
            group=group,
            groups=[as_category(str(cell)) for cell in self.columns[group]] if group else (),
            columns=columns,
            other_columns={n: cells for n, cells in self.columns.items() if n not in columns},
            mangled=frozenset(mangled),
            categorical=self.grid.categorical,
            frame=self.grid.frame,
        )


def numbered_names(count: int) -> list[str]:
    return [f"c{position + 1}" for position in range(count)]


def make_table(grid: Grid, names: Sequence[str] | None = None, column: str | None = None) -> Table:
    """Take the names from the header, which has this `column`, unless `names` are given."""
    path, rows = grid.path, grid.rows
    header: Row = ()
    if not grid.is_sheet:
        header, *rows = rows
    elif names is None:
        header, rows = split_header(path, rows, column)
    names = list(map(str, header if names is None else names))
    if weight_column(names):  # Demur wrote it, so its text is escaped for spreadsheets.
        names = list(map(original_cell, names))
        rows = [[original_cell(c) if isinstance(c, str) else c for c in row] for row in rows]
    while grid.is_sheet and len(names) > max(usual_width(rows), 1) and not names[-1]:
        names.pop()
    cases = numbered_cases(path, names, rows) if grid.is_sheet else dict(enumerate(rows, start=1))
    if not names or not cases:
        raise DataError(f"{path} has no rows of data")
    width = len(names)
    mangled = {}
    for place, row in enumerate(cases.values()):
        if not row:
            mangled[place] = "is no JSON object"
        elif len(row) < width or (len(row) > width and count_filled(row[width:])):
            mangled[place] = f"has {len(row)} cells, but there are {width} columns"
    columns: dict[str, list[Cell]] = {}
    repeats, seen = {}, Counter[str]()
    # With the names among them, there are as many columns as names though every row be short.
    by_column = zip_longest(names, *cases.values(), fillvalue="")
    for position, (name, (_, *cells)) in enumerate(zip(names, by_column, strict=False)):
        if not name and not count_filled(cells):
            continue
        own = name or f"Unnamed: {position}"  # As pandas calls its own index.
        if own in columns:
            seen[name] += 1
            own = f"{name}.{seen[name]}"
            repeats[own] = name
        columns[own] = cells
    table = Table(grid, columns, list(cases), mangled, repeats)
    for name in columns:
        if table.find(name) != name:
            raise DataError(f"{path} has two columns named {table.find(name)!r}; rename one")
    return table
