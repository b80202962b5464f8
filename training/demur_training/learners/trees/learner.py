"""Boosted trees and extremely randomised ones, as members of an ensemble."""

import statistics
from abc import abstractmethod
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any, ClassVar, cast

import numpy as np
import onnx
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier

from demur.base.arrays import Floats, Indices
from demur.base.machine import usable_cpus
from demur.inputs import columns_of
from demur_training.data.examples import Examples
from demur_training.data.predictions import FAMILIAR_ROWS, Predictions, Singles
from demur_training.data.splits import Fold
from demur_training.export.graph import Graph
from demur_training.export.trees import scikit_boosting, scikit_forest
from demur_training.learners.learner import Fit, Learner
from demur_training.learners.trees.target_statistics import TargetStatistics

_MOST_BOOSTED_CLASSES = 10  # Boosting grows a tree for each class in each round.
_MOST_BOOSTED_TREES = 1500
_ROUNDS = (100, 200, 350, 500)  # Boosting goes on to the next while its last rounds still help.
_PATIENCE = 40
# These bound a forest's time and its share of the bundle, whatever the size of the table.
_MOST_FOREST_TREES = 100
_MOST_FOREST_NODES = 220_000
_MOST_FOREST_ROWS = 50_000
_MOST_COLUMNS_A_SPLIT = 24
_TREES_AT_ONCE = 10


def tree_learners(examples: Examples, seed: int) -> dict[str, Learner]:
    """By name. Full trees suit clean labels, and pruned ones noisy labels."""
    learners: dict[str, Learner] = {
        "extra trees": ExtraTrees(examples, seed, rows_a_leaf=1),
        "pruned extra trees": ExtraTrees(examples, seed, rows_a_leaf=5),
    }
    if len(examples.classes) <= _MOST_BOOSTED_CLASSES:
        learners["boosted trees"] = BoostedTrees(examples, seed)
    return learners


class _Trees(Learner):
    def __init__(self, examples: Examples, seed: int) -> None:
        super().__init__(FAMILIAR_ROWS)
        self.examples = examples
        self.seed = seed % 2**32  # scikit-learn takes no more.


class _TreeFit(Fit):
    """Its logits are the logarithms of its probabilities. It has no features of its own."""

    floor: ClassVar[float]  # Is added to every probability, since trees can give 0.

    def __init__(self, learner: _Trees, rows: Fold) -> None:
        examples = self._examples = learner.examples
        labels = examples.labels[rows.train]
        super().__init__(rows, labels)
        self.encode = TargetStatistics(
            columns_of(examples.schema), examples.entries(rows.train), labels, learner.seed
        )
        # (classes of the trees, all classes): a fold may lack a rare one.
        self._placement = np.eye(len(examples.classes), dtype=np.float32)[np.unique(labels)]

    @abstractmethod
    def probabilities(self, inputs: Singles) -> Floats:
        """Encoded rows -> (n, classes of the trees)."""

    @abstractmethod
    def add_probabilities(self, graph: Graph, inputs: str) -> str:
        """The same, in ONNX."""

    def predict(self, rows: Indices) -> Predictions:
        probabilities = self.probabilities(self.encode(self._examples.entries(rows)))
        logits = np.log(probabilities @ self._placement + self.floor)
        return Predictions(logits.astype(np.float32))

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        rows = graph.input("input", self._examples.entries(self.rows.train[:1])[0])
        probabilities = self.add_probabilities(graph, self.encode.add_to(graph, rows))
        placed = graph.add("MatMul", probabilities, self._placement)
        logits = graph.add("Log", graph.add("Add", placed, np.float32(self.floor)))
        return graph.finish({"logits": logits})


class ExtraTrees(_Trees):
    def __init__(self, examples: Examples, seed: int, rows_a_leaf: int) -> None:
        super().__init__(examples, seed)
        self.rows_a_leaf = rows_a_leaf

    def fit(self, rows: Fold) -> Fit:
        return _ForestFit(self, rows)


class _ForestFit(_TreeFit):
    floor = 0.01

    def __init__(self, learner: ExtraTrees, rows: Fold) -> None:
        super().__init__(learner, rows)
        inputs, labels = self.encode.training_rows, self.labels
        drawn = np.random.default_rng(learner.seed).permutation(len(labels))[:_MOST_FOREST_ROWS]
        sample = np.union1d(drawn, np.unique(labels, return_index=True)[1])  # With every class.
        self.model: Any = ExtraTreesClassifier(
            max_features=min((inputs.shape[1] + 1) // 2, _MOST_COLUMNS_A_SPLIT),
            min_samples_leaf=learner.rows_a_leaf,
            random_state=learner.seed,
            n_jobs=usable_cpus(),
            warm_start=True,
        )
        for count in range(_TREES_AT_ONCE, _MOST_FOREST_TREES + 1, _TREES_AT_ONCE):
            self.model.set_params(n_estimators=count).fit(inputs[sample], labels[sample])
            nodes = accumulate(tree.tree_.node_count for tree in self.model.estimators_)
            fitting = sum(total <= _MOST_FOREST_NODES for total in nodes)
            if fitting < count:
                break
        del self.model.estimators_[fitting:]
        self.model.set_params(n_estimators=fitting, n_jobs=1)  # Threads would sum in any order.

    def probabilities(self, inputs: Singles) -> Floats:
        probabilities: Floats = self.model.predict_proba(inputs)
        return probabilities

    def add_probabilities(self, graph: Graph, inputs: str) -> str:
        return scikit_forest(self.model, inputs, graph)


class BoostedTrees(_Trees):
    def fit(self, rows: Fold) -> Fit:
        fit, held_out = _BoostedFit(self, rows), self.examples.entries(rows.validation)
        for rounds in _ROUNDS:
            fit.grow(rounds)
            fit.stop_at_best(held_out, self.examples.labels[rows.validation])
            if fit.rounds + _PATIENCE <= rounds:
                break
        return fit

    def refit(self, rows: Fold, earlier: Sequence[Fit]) -> Fit:
        fits = cast(Sequence[_BoostedFit], earlier)
        fit = _BoostedFit(self, rows)
        fit.grow(statistics.median_high(each.rounds for each in fits))
        return fit


class _BoostedFit(_TreeFit):
    floor = 1e-4

    def __init__(self, learner: BoostedTrees, rows: Fold) -> None:
        super().__init__(learner, rows)
        self.model: Any = HistGradientBoostingClassifier(
            learning_rate=0.06,
            max_leaf_nodes=12,
            max_features=self.encode.training_rows.shape[1] ** -0.5,
            l2_regularization=1,
            early_stopping=False,
            random_state=learner.seed,
            warm_start=True,
        )

    def grow(self, rounds: int) -> None:
        self.rounds = min(rounds, _MOST_BOOSTED_TREES // len(self._placement))
        self.model.set_params(max_iter=self.rounds)
        inputs = self.encode.training_rows
        # A column that is always missing has nothing to bin.
        self.model.fit(np.where(np.isnan(inputs).all(axis=0), 0, inputs), self.labels)

    def stop_at_best(self, rows: Singles, labels: Indices) -> None:
        """Keep the rounds up to the least log loss on these held-out rows."""
        is_label = self._placement.T[labels]
        losses = [
            -np.log((stage * is_label).sum(axis=1) + self.floor).mean()
            for stage in self.model.staged_predict_proba(self.encode(rows))
        ]
        self.rounds = int(np.argmin(losses)) + 1

    def probabilities(self, inputs: Singles) -> Floats:
        stage: Floats = next(islice(self.model.staged_predict_proba(inputs), self.rounds - 1, None))
        return stage

    def add_probabilities(self, graph: Graph, inputs: str) -> str:
        scores = scikit_boosting(self.model, graph.cast(inputs, float), graph, self.rounds)
        if len(self._placement) == 2:  # It has one score, which is the second class's.
            scores = graph.add("Mul", scores, np.array([0, 1], np.float32))
        return graph.add("Softmax", scores, axis=1)
