"""A LightGBM model, read from the text that LightGBM itself stores."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from demur.base.arrays import Floats
from demur.base.errors import SettingsError, listing
from demur.inputs.table.cells import as_category, is_number
from demur_training.export.graph import Graph
from demur_training.export.trees import Tree, members, sum_of_trees
from demur_training.learners.imported.boosters.booster import Booster, missing_where
from demur_training.learners.imported.converted import OTHER_THRESHOLD, refusal

_CLASSIFYING = ("binary", "multiclass", "cross_entropy", "custom")
# The bits of a split's `decision_type`.
_ON_CATEGORIES, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_CLEARLY_BETTER = 0.02  # As a share of one column's values.
_Placing = tuple[float, tuple[int, ...]]  # Its misfit, and the column of each list of categories.


class LightGbm(Booster):
    title = "a LightGBM model"

    def __init__(self, model: Any) -> None:
        self._model = model
        self._booster = model.booster_ if hasattr(model, "fit") else model
        # Up to the best iteration, if it stopped early, which is also what it predicts with.
        parts = self._booster.model_to_string().partition("end of trees")[0].split("\nTree=")
        self._head, *self._trees = (dict(re.findall(r"(?m)^(\w+)=(.*)", part)) for part in parts)
        self._objective, _, settings = self._head.get("objective", "custom").partition(" ")
        if not self._objective.startswith(_CLASSIFYING):
            raise refusal("this LightGBM model is not a classifier")
        if self._objective == "cross_entropy_lambda":
            raise refusal(f"with cross_entropy_lambda, LightGBM {OTHER_THRESHOLD}")
        if any(tree.get("is_linear") == "1" for tree in self._trees):
            raise refusal("LightGBM's linear trees cannot be converted")
        self._outputs = int(self._head["num_tree_per_iteration"])
        slope = re.search(r"sigmoid:(\S+)", settings)
        self._scale = float(slope[1]) if slope else 1.0
        if "\naverage_output" in parts[0]:  # A random forest.
            self._scale *= self._outputs / len(self._trees)
        names = self._booster.feature_name()
        self._describe(model, self._outputs, len(names), None if names[0] == "Column_0" else names)

    @classmethod
    def read(cls, path: Path) -> Self:
        import lightgbm

        text = path.read_text(encoding="utf-8")
        if "end of trees" not in text:  # LightGBM would end the process.
            raise SettingsError(f"{path} is cut short")
        return cls(lightgbm.Booster(model_str=text))

    def find_categories(
        self, held: Sequence[Counter[str] | None], typed: Sequence[int]
    ) -> dict[int, list[Any]]:
        """LightGBM stores the lists in the order of their columns, but not which columns.

        Without types, take the placing that leaves the fewest values new to the model.
        """
        lists, names = self._booster.pandas_categorical or [], self._booster.feature_name()
        if not lists or len(typed) == len(lists):
            return dict(zip(typed, lists, strict=False))
        placings = _best_placings(held, self._head["feature_infos"].split(), lists)
        if not placings:
            known = listing(str(name) for each in lists for name in each)
            raise refusal(f"the data's columns do not fit the model's categories, {known}")
        (least, best), (misfit, other) = placings[0], placings[-1]
        if other != best and misfit - least < _CLEARLY_BETTER:
            unclear = sorted(
                {
                    names[at]
                    for pair in zip(best, other, strict=True)
                    if pair[0] != pair[1]
                    for at in pair
                }
            )
            raise refusal(
                f"LightGBM does not store which of {listing(unclear)} it took as categories, and "
                "their values do not show it; wrap it from Python, with a DataFrame in which the "
                "columns have their types"
            )
        return dict(zip(best, lists, strict=True))

    def add_trees(self, graph: Graph, numbers: str, *, is_sparse: bool) -> str:
        marks = np.full(self.n_features_in_, np.nan)
        for fields in self._trees:
            kinds = _numbers(fields, "decision_type") & (_ZERO_IS_MISSING | _ON_CATEGORIES)
            marks[_numbers(fields, "split_feature")[kinds == _ZERO_IS_MISSING]] = 0
        trees = [_tree(fields, at % self._outputs) for at, fields in enumerate(self._trees)]
        numbers = missing_where(graph, numbers, marks)
        sums = sum_of_trees(trees, numbers, np.zeros(self._outputs), graph)
        return graph.add("Mul", sums, np.float32(self._scale))

    def predict_proba(self, table: Any) -> NDArray[Any]:
        if self._objective == "custom":  # It then has only raw scores.
            return self.link(self._booster.predict(table).reshape(table.shape[0], -1))
        found = getattr(self._model, "predict_proba", self._booster.predict)(table)
        return np.asarray(found if found.ndim == 2 else np.column_stack([1 - found, found]))

    def predict(self, table: Any) -> NDArray[Any]:
        if self._model is self._booster or self._objective == "custom":
            return np.asarray(self.classes_[self.predict_proba(table).argmax(axis=1)])
        return np.asarray(self._model.predict(table))

    def link(self, logits: Floats) -> Floats:
        return expit(logits) if self._objective == "multiclassova" else super().link(logits)


def _best_placings(
    held: Sequence[Counter[str] | None], seen: Sequence[str], lists: Sequence[list[Any]]
) -> list[_Placing]:
    """The best two that differ in effect, by dynamic programming over the columns."""
    # Where categories are their own codes, it is all one which column has them.
    matters = [names != list(range(len(names))) for names in lists]
    by_count: list[list[_Placing]] = [[(0, ())], *([] for _ in lists)]  # Of lists placed so far.
    for place, column in enumerate(zip(held, seen, strict=True)):
        as_number = _misfit(*column)
        for count in reversed(range(len(by_count))):
            longer = [(misfit + as_number, places) for misfit, places in by_count[count]]
            if count and (own := _misfit(*column, lists[count - 1])) < math.inf:
                longer += [
                    (misfit + own, (*places, place)) for misfit, places in by_count[count - 1]
                ]
            distinct: dict[tuple[int, ...], _Placing] = {}
            for misfit, places in sorted(longer):
                distinct.setdefault(tuple(compress(places, matters)), (misfit, places))
            by_count[count] = list(distinct.values())[:2]
    return by_count[-1]


def _misfit(held: Counter[str] | None, seen: str, names: list[Any] | None = None) -> float:
    """The share of a column's values that are new to the model, as numbers or as these categories.

    `seen` is what training saw: a range as `[0:9]`, codes as `-1:0:2`, or `none` if no matter.
    """
    ends = [] if seen == "none" else list(map(float, seen.strip("[]").split(":")))
    if names is None:
        entries = {value: float(value) for value in held or () if is_number(value)}
    elif held is not None and all(end.is_integer() and -1 <= end < len(names) for end in ends):
        entries = {as_category(name) or "": code for code, name in enumerate(names)}
    else:
        return math.inf
    low, high = min(ends, default=-math.inf), max(ends, default=math.inf)
    new = (
        n for value, n in (held or {}).items() if not low <= entries.get(value, math.nan) <= high
    )
    return sum(new) / held.total() if held else 0


def _numbers(fields: dict[str, str], name: str, dtype: type = np.int64) -> NDArray[Any]:
    return np.array(fields.get(name, "").split(), dtype)


def _tree(fields: dict[str, str], output: int) -> Tree:
    """LightGBM numbers its splits from 0 up, and its leaves from -1 down."""
    kinds, leaves = _numbers(fields, "decision_type"), _numbers(fields, "leaf_value", float)
    thresholds = _numbers(fields, "threshold", float)
    left, right = (_numbers(fields, f"{side}_child") for side in ("left", "right"))
    on_categories = kinds & _ON_CATEGORIES > 0
    # A split that never met a missing value takes one for 0.
    has_default = kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    goes_left = np.where(has_default, kinds & _DEFAULT_LEFT > 0, thresholds >= 0) & ~on_categories
    bitsets = np.split(_numbers(fields, "cat_threshold"), _numbers(fields, "cat_boundaries")[1:])

    def then_leaves(of_splits: NDArray[Any]) -> NDArray[Any]:
        return np.pad(of_splits, (0, len(leaves)))

    return Tree(
        is_leaf=np.arange(len(kinds) + len(leaves)) >= len(kinds),
        feature=then_leaves(_numbers(fields, "split_feature")),
        threshold=then_leaves(thresholds),
        left=then_leaves(np.where(left < 0, len(kinds) + ~left, left)),
        right=then_leaves(np.where(right < 0, len(kinds) + ~right, right)),
        missing_goes_left=then_leaves(goes_left),
        values=np.pad(leaves, (len(kinds), 0))[:, None],
        first_output=output,
        left_categories={
            node: members(bitsets[int(thresholds[node])])
            for node in np.flatnonzero(on_categories).tolist()
        },
    )
