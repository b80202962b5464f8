"""An XGBoost model, read from the JSON that XGBoost itself stores."""

import copy
import json
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from demur.base.arrays import Floats
from demur.base.errors import listing
from demur_training.export.graph import Graph
from demur_training.export.trees import Tree, sum_of_trees
from demur_training.learners.imported.boosters.booster import Booster, missing_where
from demur_training.learners.imported.converted import OTHER_THRESHOLD, refusal

logger = logging.getLogger(__name__)

_CLASSIFYING = ("binary:", "multi:", "reg:logistic")
_FIRST_WITH_NAMES = [3, 1]


class XgBoost(Booster):
    title = "an XGBoost model"

    def __init__(self, model: Any) -> None:
        self._model = model if hasattr(model, "predict_proba") else _as_classifier(model)
        self._booster = booster = self._model.get_booster()
        document = json.loads(booster.save_raw("json"))
        learner, self._version = document["learner"], document["version"]
        stored, self._objective = learner["gradient_booster"], learner["objective"]["name"]
        if not self._objective.startswith(_CLASSIFYING):
            raise refusal("this XGBoost model is not a classifier")
        if self._objective == "binary:logitraw":
            raise refusal(f"with binary:logitraw, XGBoost {OTHER_THRESHOLD}")
        if stored["name"] == "gblinear":
            raise refusal("XGBoost's linear booster cannot be converted")
        self._forest = stored.get("gbtree", stored)["model"]
        self._weights = stored.get("weight_drop") or self._forest.get("weight_drop")  # DART's.
        best = booster.attr("best_iteration")
        self._rounds = booster.num_boosted_rounds() if best is None else int(best) + 1
        outputs = int(learner["learner_model_param"]["num_class"])
        self._describe(self._model, outputs, booster.num_features(), booster.feature_names)

    @classmethod
    def read(cls, path: Path) -> Self:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(path.read_bytes()))
        best = booster.attr("best_iteration")
        if best is not None:
            logger.info("Using the rounds up to the best, %s, as XGBClassifier does", best)
        return cls(_as_classifier(booster, stops_early=True))

    @property
    def missing(self) -> float:
        """What it takes for missing, beside NaN."""
        return np.nan if self._model.missing is None else float(self._model.missing)

    def with_missing(self, value: float) -> Self:
        model = copy.copy(self._model)
        model.missing = value
        return type(self)(model)

    def find_categories(
        self, held: Sequence[Counter[str] | None], typed: Sequence[int]
    ) -> dict[int, list[Any]]:
        places = [at for at, kind in enumerate(self._booster.feature_types or ()) if kind == "c"]
        names = self._forest.get("cats", {}).get("enc")
        if names:
            return {at: _category_names(names[at], held[at] or ()) for at in places}
        is_text = any(not value.isdecimal() for place in places for value in held[place] or ())
        if is_text or (places and self._version < _FIRST_WITH_NAMES):
            raise refusal(
                "this XGBoost model has categories, but not their names, which XGBoost stores "
                "from 3.1 on; train it again with that"
            )
        return {}  # It was trained on codes.

    def add_trees(self, graph: Graph, numbers: str, *, is_sparse: bool) -> str:
        stored = self._forest["trees"][: self._forest["iteration_indptr"][self._rounds]]
        if any(int(each["tree_param"]["size_leaf_vector"]) > 1 for each in stored):
            raise refusal("XGBoost's vector leaves cannot be converted")
        trees = list(map(_tree, stored, self._forest["tree_info"]))
        if self._weights:
            trees = [
                replace(t, values=t.values * w) for t, w in zip(trees, self._weights, strict=False)
            ]

        # How the intercept is stored varies with the objective and the version, so it is measured.
        empty = np.full((1, self.n_features_in_), np.nan)
        margins = self._model.predict(empty, output_margin=True, validate_features=False)
        base = margins.ravel().astype(np.float64)
        for tree in trees:
            node = 0
            while not tree.is_leaf[node]:
                node = (tree.left if tree.missing_goes_left[node] else tree.right)[node]
            base[tree.first_output] -= tree.values[node, 0]

        rounded = graph.cast(graph.cast(numbers, np.float32), float)
        # To XGBoost, what a sparse matrix leaves out is missing and not 0.
        for mark in (self.missing, 0 if is_sparse else np.nan):
            if not np.isnan(mark):
                rounded = missing_where(graph, rounded, np.array([np.float32(mark)], np.float64))
        return sum_of_trees(trees, rounded, base, graph)

    def predict_proba(self, table: Any) -> NDArray[Any]:
        return np.asarray(self._model.predict_proba(table))

    def predict(self, table: Any) -> NDArray[Any]:
        return np.asarray(self._model.predict(table))

    def link(self, logits: Floats) -> Floats:
        probabilities = super().link(logits)
        return probabilities.round() if self._objective == "binary:hinge" else probabilities


def _as_classifier(model: Any, *, stops_early: bool = False) -> Any:
    """An XGBClassifier that predicts as this booster, or this regressor, does."""
    import xgboost

    is_booster = isinstance(model, xgboost.Booster)
    try:
        booster = (model if is_booster else model.get_booster()).copy()
    except xgboost.core.XGBoostError as error:
        raise NotFittedError from error
    booster.set_attr(scikit_learn=None)
    if is_booster and not stops_early:  # By itself, it predicts with all its rounds.
        booster.set_attr(best_iteration=None)
    classifier = xgboost.XGBClassifier(missing=getattr(model, "missing", np.nan))
    classifier.load_model(booster.save_raw())
    return classifier


def _category_names(stored: dict[str, Any], held: Iterable[str]) -> list[Any]:
    if "offsets" not in stored:
        return list(stored["values"])
    text = np.array(stored["values"]).astype(np.uint8).tobytes()
    if not text.isascii():  # It counts their letters, and then keeps only as many bytes.
        raise refusal(
            "XGBoost garbles the names of categories that are not ASCII, as among "
            f"{listing(sorted(held), limit=4)}; encode that column in a pipeline"
        )
    return [text[start:end].decode() for start, end in pairwise(stored["offsets"])]


def _tree(stored: dict[str, Any], output: int) -> Tree:
    """XGBoost goes left below a threshold, and right for a category in the split's set."""
    left, right = np.array(stored["left_children"]), np.array(stored["right_children"])
    conditions = np.array(stored["split_conditions"], np.float32)  # Of a leaf, its value.
    goes_left = np.array(stored["default_left"], np.bool_)
    nodes = stored["categories_nodes"]
    left[nodes], right[nodes], goes_left[nodes] = right[nodes], left[nodes], ~goes_left[nodes]
    segments = zip(nodes, stored["categories_segments"], stored["categories_sizes"], strict=True)

    kept = [0]  # Pruning leaves nodes behind that nothing leads to.
    for node in kept:
        kept += [left[node], right[node]] if left[node] >= 0 else []
    place = np.zeros(len(left), np.int64)
    place[kept] = range(len(kept))
    is_leaf = left[kept] < 0
    return Tree(
        is_leaf=is_leaf,
        feature=np.array(stored["split_indices"])[kept],
        threshold=np.nextafter(conditions[kept], np.float32(-np.inf)).astype(np.float64),
        left=place[left[kept]],
        right=place[right[kept]],
        missing_goes_left=goes_left[kept],
        values=np.where(is_leaf, conditions[kept], 0).astype(np.float64)[:, None],
        first_output=output,
        left_categories={
            int(place[node]): np.array(stored["categories"][start : start + size], np.int64)
            for node, start, size in segments
            if node in kept and left[node] >= 0
        },
    )
