"""Steps that are fitted on a sample and then fixed. Each is ONNX alone, which training runs too."""

import math

import numpy as np
from numpy import float32
from numpy.typing import DTypeLike

from demur.base.arrays import Floats, Indices
from demur.inputs import InputSchema, columns_of
from demur.inputs.table.columns import CategoryColumn
from demur_training.data.predictions import Singles
from demur_training.data.temperature import best_scale
from demur_training.export.graph import Graph, evaluate

_MOST_CODES = 128  # A column's rarer categories raise no flag, and are left to the trees.
_MAX_DEVIATIONS = float32(1e4)  # Keeps squares finite, however wild the input.
_MISSING = float32(math.inf)  # No encoded value is infinite, and NaN would not compare equal.
_FLOORS = (1e-30, 1e-6, 1e-4, 1e-3, 1e-2)  # A probability of 0 can mean anything below rounding.


def _add_scaled(graph: Graph, values: str, centre: Singles, scale: Singles) -> str:
    scaled = graph.add("Div", graph.add("Sub", values, centre), scale)
    return graph.add("Clip", scaled, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)


class Standardise:
    def __init__(self, sample: Singles) -> None:
        spread = sample.std(axis=0, dtype=float)
        # The floor keeps a unit that was nearly silent in the sample from ruling all distances.
        usual = np.median(spread[spread > 0]) if spread.any() else 1.0
        self._centre = sample.mean(axis=0, dtype=float).astype(float32)
        self._scale = (spread + 0.1 * usual).astype(float32)

    def add_to(self, graph: Graph, values: str) -> str:
        return _add_scaled(graph, values, self._centre, self._scale)


class RootScale:
    """Take square roots, which even out the long tails of ReLUs, and standardise."""

    def __init__(self, sample: Singles) -> None:
        # A bare root is so steep at zero that rounding differences would show in the scores.
        self._floor = float32(0.05 * np.abs(sample).mean() + 1e-12)
        self._standardise = Standardise(evaluate(self._add_root, sample))

    def add_to(self, graph: Graph, values: str) -> str:
        return self._standardise.add_to(graph, self._add_root(graph, values))

    def _add_root(self, graph: Graph, values: str) -> str:
        size = graph.add("Add", graph.add("Abs", values), self._floor)
        return graph.add("Div", values, graph.add("Sqrt", size))


class RowEncoder:
    """A row -> its standardised numbers, then a flag for each category and missing number."""

    def __init__(self, schema: InputSchema, sample: Singles) -> None:
        self.number_columns: list[int] = []
        flags: list[tuple[int, float]] = []
        for position, column in enumerate(columns_of(schema)):
            if isinstance(column, CategoryColumn):
                codes = range(1 if column.has_missing else 2, min(column.code_count, _MOST_CODES))
                flags += [(position, code) for code in codes]
            else:
                self.number_columns.append(position)
                if column.has_missing:
                    flags.append((position, math.inf))
        self.flag_columns = [position for position, _ in flags]
        self._flag_codes = np.array([code for _, code in flags], float32)
        values = sample[:, self.number_columns].astype(float)
        values[:, np.isnan(values).all(axis=0)] = 0
        centre = np.nanmedian(values, axis=0)
        spread = np.sqrt(np.nanmean(np.square(values - centre), axis=0))
        self._centre = centre.astype(float32)
        self._scale = np.where(spread > 0, spread, 1).astype(float32)

    def add_to(self, graph: Graph, rows: str) -> str:
        parts = []
        if self.number_columns:
            numbers = graph.add("Gather", rows, self.number_columns, axis=1)
            filled = graph.add("Where", graph.add("IsNaN", numbers), self._centre, numbers)
            parts.append(_add_scaled(graph, filled, self._centre, self._scale))
        if self.flag_columns:
            codes = graph.add("Where", graph.add("IsNaN", rows), _MISSING, rows)
            by_flag = graph.add("Gather", codes, self.flag_columns, axis=1)
            parts.append(graph.cast(graph.add("Equal", by_flag, self._flag_codes), float32))
        return graph.add("Concat", *parts, axis=1)


class AsLogits:
    """A model's (n, outputs) scores -> (n, classes) logits. One output stands for two classes."""

    def __init__(self, outputs: int, floor: float | None, dtype: DTypeLike = float32) -> None:
        """`floor` is added to probabilities, as a forest's can be 0. It is None for logits."""
        self._outputs, self._floor, self._dtype = outputs, floor, dtype

    @classmethod
    def of_probabilities(cls, probabilities: Floats | Singles, labels: Indices) -> "AsLogits":
        """Take the floor with the least log loss, each at its own best temperature."""
        steps = [cls(probabilities.shape[1], floor, probabilities.dtype) for floor in _FLOORS]
        losses = [best_scale(evaluate(step.add_to, probabilities), labels)[1] for step in steps]
        return steps[np.argmin(losses)]

    def add_to(self, graph: Graph, scores: str) -> str:
        def constant(*values: float) -> Floats:
            return np.array(values, self._dtype)

        if self._floor is None and self._outputs == 1:
            scores = graph.add("Mul", scores, constant(0, 1))
        elif self._floor is not None:
            if self._outputs == 1:
                scores = graph.add("Sub", scores, constant(1, 0))  # Abs makes the first 1 - p.
            scores = graph.add("Add", graph.add("Abs", scores), constant(self._floor))
            scores = graph.add("Log", scores)
        return graph.cast(scores, float32)
