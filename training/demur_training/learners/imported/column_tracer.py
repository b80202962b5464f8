"""Follow a table's columns through a pipeline, as tensors of a growing graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow.parquet
from numpy.typing import DTypeLike, NDArray

from demur.data import Dataset
from demur.inputs import InputSchema
from demur.inputs.table.cells import name_key
from demur_training.export.graph import Graph
from demur_training.learners.imported import table_columns
from demur_training.learners.imported.converted import WrapArguments, refusal
from demur_training.learners.imported.graphs import INPUT
from demur_training.learners.imported.table_columns import BOOLEANS, Vocabulary

_RAW = "raw"  # Demur's row, in the order of the model's inputs.


@dataclass(frozen=True)
class TensorColumn:
    """One column of an (n, any) float64 tensor. Raw text is there as category codes."""

    tensor: str
    index: int
    dtype: DTypeLike = np.float64  # As the model has it, and so how it is rounded when read.
    imputed: tuple[object, object] | None = None  # For text: a value, and what replaces it.


def precision(columns: Sequence[TensorColumn]) -> type[np.floating[Any]]:
    """scikit-learn calculates in single precision if that is the type that all these share."""
    shared = np.result_type(np.bool_, *(column.dtype for column in columns))
    return np.float32 if shared == np.float32 else np.float64


def _typed_frame(dataset: Dataset) -> pd.DataFrame | None:
    """The user's own, or an empty one with the types of the data. None if it has no types."""
    frame: Any = dataset.frame
    if frame is None and dataset.path.suffix.lower() == ".parquet" and dataset.path.is_file():
        frame = pyarrow.parquet.read_schema(dataset.path).empty_table().to_pandas()
    elif frame is not None and not isinstance(frame, pd.DataFrame):
        frame = frame.head(0).to_pandas()
    return cast("pd.DataFrame | None", frame)


class ColumnTracer:
    """An input is a number or a category according to the first step that reads it."""

    def __init__(self, names: Sequence[str], dataset: Dataset, graph: Graph) -> None:
        self.graph = graph
        self._names = names
        self._dataset = dataset
        self._read: dict[int, Vocabulary | None] = {}
        self._spellings: dict[int, str] = {}
        self.frame: pd.DataFrame | None = None  # The user's own, with the model's inputs in order.
        self.raw = self.of(_RAW, len(names))
        typed = _typed_frame(dataset)
        self.has_types = typed is not None
        if typed is not None:
            own = typed.rename(columns=lambda name: name_key(str(name)))
            keys = (name_key(table_columns.find_column(name, dataset) or "") for name in names)
            own = own.loc[:, ~own.columns.duplicated()].reindex(columns=list(keys))
            self.frame = own if typed is dataset.frame else None
            for place, dtype in enumerate(own.dtypes):
                if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
                    self.raw[place] = TensorColumn(_RAW, place, dtype)

    @staticmethod
    def of(tensor: str, width: int, dtype: DTypeLike = np.float64) -> list[TensorColumn]:
        return [TensorColumn(tensor, index, dtype) for index in range(width)]

    def matrix(self, columns: Sequence[TensorColumn]) -> str:
        """Join columns of numbers into one tensor."""
        graph, parts = self.graph, []
        runs = groupby(map(self._as_number, columns), key=lambda c: (c.tensor, precision([c])))
        for (tensor, dtype), run in runs:
            part = self._gather(tensor, [column.index for column in run])
            parts.append(graph.cast(graph.cast(part, dtype), float))
        return graph.add("Concat", *parts, axis=1)

    def categories(
        self, column: TensorColumn, known: Sequence[object], blank: object = np.nan
    ) -> tuple[str, NDArray[Any]]:
        """Return a tensor of (n,) codes, and the value that an encoder meets for each code.

        It meets `blank` for missing text, unless the `known` values show another way.
        """
        graph = self.graph
        if not any(isinstance(value, str) for value in known):
            present = [value for value in known if not pd.isna(value)]
            numbers, values = self.matrix([column]), np.array(present, float)
            hits = graph.cast(graph.add("Equal", numbers, values), float)
            found = graph.add("MatMul", hits, np.arange(2.0, len(present) + 2))
            missing = graph.add("Squeeze", graph.cast(graph.add("IsNaN", numbers), float), [1])
            by_code = np.array([values.max(initial=0) + 1, np.nan, *present], object)
            return graph.cast(graph.add("Add", found, missing), np.int64), by_code
        if column.tensor != _RAW:
            raise refusal("the pipeline encodes text that an earlier step made from numbers")
        replaced = column.imputed[:1] if column.imputed else ()
        vocabulary = Vocabulary.of(self._names[column.index], [*replaced, *known], blank)
        vocabulary = vocabulary.with_blanks(self._values(column.index))
        by_code = (self._note(column.index, vocabulary) or vocabulary).by_code
        if column.imputed:
            old, new = column.imputed
            by_code[pd.isna(by_code) if pd.isna(old) else by_code == old] = new
        return graph.cast(self._gather(_RAW, column.index), np.int64), by_code

    def possible_categories(self, column: TensorColumn) -> Counter[str] | None:
        """Count the column's values. None if a step has computed it, which makes it numbers."""
        return self._values(column.index) if column.tensor == _RAW else None

    def is_category(self, column: TensorColumn) -> bool:
        """Whether it has that type in the user's DataFrame."""
        if self.frame is None or column.tensor != _RAW:
            return False
        return isinstance(self.frame.dtypes.iloc[column.index], pd.CategoricalDtype)

    def connect(self, given: WrapArguments, classes: Sequence[object] | None) -> InputSchema:
        """Give the graph its input, once it is known which columns are read, and describe it."""
        used = {self._spellings[place]: self._read[place] for place in sorted(self._read)}
        schema = table_columns.table_schema(given, used, classes)
        self._places = places = {name: place for place, name in enumerate(used)}
        order = [places.get(self._spellings.get(at, ""), 0) for at in range(len(self.raw))]
        self.graph.input(INPUT, np.zeros(len(places)))
        self.graph.add("Gather", INPUT, order, axis=1, output=_RAW)
        return schema

    def as_frame(self, rows: NDArray[Any]) -> pd.DataFrame:
        """Demur's rows as the model takes them. Columns that it never reads are empty."""
        entries = dict(zip(self._places, rows.T, strict=True))
        frame = {}
        for place in range(len(self.raw)):
            cells = entries.get(self._spellings.get(place, ""), np.full(len(rows), np.nan))
            vocabulary = self._read.get(place)
            if vocabulary:
                cells = vocabulary.by_code[cells.astype(int)]
            elif not np.isnan(cells).any() or precision([self.raw[place]]) is np.float32:
                cells = cells.astype(self.raw[place].dtype)
            series = pd.Series(cells, dtype=cells.dtype)
            frame[place] = series.infer_objects() if vocabulary is BOOLEANS else series
        return pd.DataFrame(frame)

    def _as_number(self, column: TensorColumn) -> TensorColumn:
        if column.tensor != _RAW:
            return column
        is_boolean = table_columns.holds_booleans(self._spelling(column.index), self._dataset)
        if not self._note(column.index, BOOLEANS if is_boolean else None):
            return column
        codes = self.graph.cast(self._gather(_RAW, [column.index]), np.int64)
        return TensorColumn(self.graph.add("Gather", BOOLEANS.by_code.astype(float), codes), 0)

    def _note(self, place: int, vocabulary: Vocabulary | None) -> Vocabulary | None:
        """Record how an input is read, and return how it was first read."""
        name, first = self._spelling(place), self._read.setdefault(place, vocabulary)
        if (first in (None, BOOLEANS)) != (vocabulary in (None, BOOLEANS)):
            raise refusal(f"the pipeline reads {name!r} both as text and as numbers")
        return first

    def _values(self, place: int) -> Counter[str]:
        return table_columns.values_of(self._dataset, self._spelling(place))

    def _spelling(self, place: int) -> str:
        if place not in self._spellings:
            [self._spellings[place]] = table_columns.require_columns(
                [self._names[place]], self._dataset
            )
        return self._spellings[place]

    def _gather(self, tensor: str, indices: int | list[int]) -> str:
        return self.graph.add("Gather", tensor, indices, axis=1)
