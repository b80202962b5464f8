"""Divide labelled cases by the values of a column, and say how a rule does on each slice."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

import numpy as np
from pydantic import BaseModel

from demur.base.arrays import Flags, Indices
from demur.base.errors import DataError, suggestion
from demur.bundle import Bundle
from demur.data.scoring import ScoredData
from demur.inputs import TableSchema, columns_of
from demur.inputs.table.cells import Cell, as_category, name_key
from demur.inputs.table.columns import Column, NumberColumn, RangeColumn
from demur.selection.bounds import interval
from demur.selection.rule import Rule

_MISSING = "(missing)"
_OTHERS = "(all others)"
_MOST_VALUES = 50
_MOST_NUMBERS = 10  # A column with more different numbers is cut into bands.
# The outer bands are narrow, since a model tends to fail where it has seen little.
_BAND_EDGES = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
_DELTA = 0.05
_FEWEST_ANSWERS = 10


class SliceMiss(BaseModel):
    """The cases of one true class in a slice, and their miss rate with its interval."""

    cases: int
    wrong: int
    miss: float
    lower: float
    upper: float


class Slice(BaseModel):
    """The cases that share a value, or a band of values. Intervals are at 95%, each by itself."""

    column: str
    value: str
    cases: int
    answered: int
    coverage: float
    coverage_lower: float
    coverage_upper: float
    wrong: int
    error: float | None  # Null, as is its interval, if nothing is answered.
    lower: float | None
    upper: float | None
    misses: dict[str, SliceMiss]


@dataclass(frozen=True)
class WorstSlices:
    """The slices whose error is higher than chance explains, worst first."""

    found: list[Slice]
    examined: int


def slices_by(
    columns: Sequence[str], bundle: Bundle, scored: ScoredData, rule: Rule
) -> list[Slice]:
    """Return every slice of each column, which the model need not read. Raises DataError."""
    dataset, outcomes, cells = scored.dataset, scored.outcomes, scored.dataset.all_columns
    spellings = {name_key(name): name for name in cells}
    types = {name_key(column.name): column for column in columns_of(bundle.manifest.input)}
    answered, wrong = rule.answers(outcomes), rule.errors(outcomes)
    slices = []
    for key, asked in {name_key(name): name for name in columns}.items():
        if key not in spellings:
            hint = suggestion(asked, cells) if cells else "list the images in a CSV that has it"
            raise DataError(f"--by: {dataset.path} has no column {asked!r}; {hint}")
        name = spellings[key]
        own = [cells[name][row] for row in scored.rows.tolist()]
        for value, rows in _divide(own, types.get(key) or NumberColumn.unfitted(name)):
            labels, classes = outcomes.label[rows], bundle.manifest.classes
            slices.append(_measure(name, value, answered[rows], wrong[rows], labels, classes))
    return slices


def worst_slices(bundle: Bundle, scored: ScoredData, rule: Rule) -> WorstSlices:
    """Search the model's own columns. Chance alone adds a slice to the list once in 20 times.

    Each slice's errors meet Fisher's exact test against those of the other answers, at 5% divided
    by the number of slices.
    """
    # Imported here, as it is slow to load and serving has no use for it.
    from scipy.stats import hypergeom

    schema, names = bundle.manifest.input, []
    if isinstance(schema, TableSchema):
        names = [column.name for column in schema.columns if column.type != "text"]
        names += [name for name in schema.carried if name in scored.dataset.other_columns]
    slices = slices_by(names, bundle, scored, rule)
    answered = rule.answers(scored.outcomes)
    errors = rule.errors(scored.outcomes).sum()
    examined = [each for each in slices if each.answered >= _FEWEST_ANSWERS]
    wrong, sizes = np.array([(each.wrong, each.answered) for each in examined]).reshape(-1, 2).T
    chances = hypergeom.sf(wrong - 1, answered.sum(), errors, sizes)
    found = [
        each
        for each, chance in zip(examined, chances, strict=True)
        if chance * len(examined) <= _DELTA
    ]
    return WorstSlices(sorted(found, key=lambda each: -(each.lower or 0)), len(examined))


def _measure(
    column: str, value: str, answered: Flags, wrong: Flags, labels: Indices, classes: Sequence[str]
) -> Slice:
    misses = {}
    for index in np.unique(labels[labels >= 0]).tolist():
        cases, missed = int(np.sum(labels == index)), int(wrong[labels == index].sum())
        low, high = interval(missed, cases)
        misses[classes[index]] = SliceMiss(
            cases=cases, wrong=missed, miss=missed / cases, lower=low, upper=high
        )
    answers, errors = int(answered.sum()), int(wrong.sum())
    coverage_lower, coverage_upper = interval(answers, len(labels))
    lower, upper = interval(errors, answers) if answers else (None, None)
    return Slice(
        column=column,
        value=value,
        cases=len(labels),
        answered=answers,
        coverage=answers / len(labels),
        coverage_lower=coverage_lower,
        coverage_upper=coverage_upper,
        wrong=errors,
        error=errors / answers if answers else None,
        lower=lower,
        upper=upper,
        misses=misses,
    )


def _divide(cells: list[Cell], column: Column) -> Iterator[tuple[str, Flags]]:
    """Yield the name of each slice that has a case, and flags for its cases."""
    slices = _by_value(list(map(column.spelt, cells)) if column.type == "category" else cells)
    if isinstance(column, RangeColumn):
        values = column.read_distinct(cells)
        if len(values) == len(set(cells)):
            write = _write_date if column.type == "date" else _write_number
            slices = _by_band([values[cell] for cell in cells], write)
    return ((name, rows) for name, rows in slices if rows.any())


def _by_value(cells: list[Cell]) -> Iterator[tuple[str, Flags]]:
    meanings = {cell: as_category(str(cell)) or _MISSING for cell in set(cells)}
    counts = Counter(meanings[cell] for cell in cells)
    shown = [value for value, _ in counts.most_common(_MOST_VALUES)]
    places = {value: place for place, value in enumerate(shown)}
    codes = np.array([places.get(meanings[cell], len(shown)) for cell in cells])
    for place, name in enumerate([*shown, _OTHERS]):
        yield name, codes == place


def _by_band(
    values: list[float | None], write: Callable[[float], str]
) -> Iterator[tuple[str, Flags]]:
    numbers = np.array(values, np.float64)
    present = numbers[~np.isnan(numbers)]
    distinct = np.unique(present)
    if len(distinct) <= _MOST_NUMBERS:
        yield from ((write(value), numbers == value) for value in distinct.tolist())
    else:
        quantiles = np.quantile(present, _BAND_EDGES)
        # Round edges read well, and a report then gives away no case's own value.
        spread = np.ptp(quantiles) or np.ptp(present)
        edges = np.unique(quantiles.round(1 - math.floor(math.log10(spread)))).tolist()
        yield f"under {write(edges[0])}", numbers < edges[0]
        for low, high in pairwise(edges):
            yield f"{write(low)} to under {write(high)}", (low <= numbers) & (numbers < high)
        yield f"{write(edges[-1])} and over", numbers >= edges[-1]
    yield _MISSING, np.isnan(numbers)


def _write_number(value: float) -> str:
    return f"{value + 0.0:.12g}"  # The sum turns -0 into 0.


def _write_date(days: float) -> str:
    return (date(1970, 1, 1) + timedelta(days=days)).isoformat()
