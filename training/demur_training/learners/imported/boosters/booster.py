"""A booster of any library. It adds its trees to a graph, and leaves predicting to the library."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, softmax

from demur.base.arrays import Floats
from demur_training.export.graph import Graph
from demur_training.learners.imported.column_tracer import ColumnTracer, TensorColumn


class Booster(ABC):
    """Has the attributes and methods of a fitted scikit-learn classifier that wrapping uses."""

    title: str  # For messages and the report.

    def _describe(self, model: Any, outputs: int, width: int, names: Sequence[str] | None) -> None:
        self.classes_: NDArray[Any] = getattr(model, "classes_", np.arange(max(outputs, 2)))
        self.n_features_in_ = width
        if names:
            self.feature_names_in_ = np.array(names, object)
        self._categories: dict[int, list[Any]] = {}  # By the place of the table's column.

    @abstractmethod
    def find_categories(
        self, held: Sequence[Counter[str] | None], typed: Sequence[int]
    ) -> dict[int, list[Any]]:
        """The names behind the codes, by input.

        `held` counts each input's values in the data. It has None for one that cannot be a
        pandas category. `typed` lists the inputs that are one in the user's DataFrame.
        """

    @abstractmethod
    def add_trees(self, graph: Graph, numbers: str, *, is_sparse: bool) -> str:
        """(n, inputs) numbers and codes -> (n, outputs) logits."""

    @abstractmethod
    def predict_proba(self, table: Any) -> NDArray[Any]:
        """(n, classes), from the library's public method."""

    @abstractmethod
    def predict(self, table: Any) -> NDArray[Any]:
        """(n,) labels, likewise."""

    def link(self, logits: Floats) -> Floats:
        """What `predict_proba` should give for the graph's logits."""
        if logits.shape[1] > 1:
            return softmax(logits, axis=1)
        return expit(np.hstack([-logits, logits]))

    def add_to(
        self, inputs: Sequence[TensorColumn], columns: ColumnTracer, *, is_sparse: bool
    ) -> str:
        """Return the logits. A category that the model lacks is missing to it."""
        graph, coded = columns.graph, list(inputs)
        held = [columns.possible_categories(each) for each in inputs]
        typed = [place for place, each in enumerate(inputs) if columns.is_category(each)]
        for place, names in self.find_categories(held, typed).items():
            codes, by_code = columns.categories(inputs[place], names)
            own = {name: float(code) for code, name in enumerate(names)}
            lookup = np.array([[own.get(value, np.nan)] for value in by_code])
            coded[place] = TensorColumn(graph.add("Gather", lookup, codes), 0)
            self._categories[inputs[place].index] = names
        return self.add_trees(graph, columns.matrix(coded), is_sparse=is_sparse)

    def typed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Give native categories the type that the library asks for."""
        table = table.copy()
        for place, names in self._categories.items():
            cells = table.iloc[:, place].astype(object)
            table.isetitem(place, pd.Categorical(cells.where(cells.isin(names)), names))
        return table


def missing_where(graph: Graph, numbers: str, marks: Floats) -> str:
    """Turn each input's mark for a missing value into NaN. `marks` is (inputs,), NaN for none."""
    return graph.add("Where", graph.add("Equal", numbers, marks), np.nan, numbers)
