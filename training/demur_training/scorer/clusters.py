"""Stand-ins for the training examples, so that a bundle holds none and serving cost is bounded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import float32

from demur.base.arrays import Indices
from demur_training.data.predictions import Familiarity, Singles
from demur_training.export.graph import Graph, evaluate

_ROWS_EACH = 3
_MAX_ROWS_EACH = 20
_ITERATIONS = 6
_PROTOTYPES = 2048
_NOVELTY_CLUSTERS = 512
_FLOOR = float32(0.02)  # Keeps rounding noise out of the logarithm of a tiny distance.


def cluster_by_class(points: Singles, labels: Indices, budget: int, seed: int) -> list[Singles]:
    """Return the cluster means of each class that has points, about `budget` in all.

    Every mean is of two different points or more.
    """
    random = np.random.default_rng(seed)
    by_class = []
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        count = max(1, budget * len(own) // len(labels))
        sample = points[random.permutation(own)[: count * _MAX_ROWS_EACH]]
        distinct = np.stack(list({point.tobytes(): point for point in sample}.values()))
        if len(distinct) < 2:
            by_class.append(points.mean(axis=0, keepdims=True))
        else:
            count = max(1, min(count, len(distinct) // _ROWS_EACH))
            by_class.append(_k_means(distinct, distinct[:count]))
    return by_class


def _k_means(points: Singles, centres: Singles) -> Singles:
    """Unlike library versions, this dissolves clusters of one in its last round."""
    for iteration in range(_ITERATIONS):
        closeness = points @ centres.T
        closeness -= np.square(centres).sum(axis=1) / 2
        if iteration == _ITERATIONS - 1:
            sizes = np.bincount(closeness.argmax(axis=1), minlength=len(centres))
            closeness[:, sizes < 2] = -np.inf
        nearest = closeness.argmax(axis=1)
        centres = np.stack([points[nearest == each].mean(axis=0) for each in np.unique(nearest)])
    return centres


def _add_directions(graph: Graph, features: str) -> str:
    """(n, features) -> (n, features + 1) unit vectors.

    The added constant keeps a notion of length, which matters when there are few features.
    """
    extended = graph.add("Pad", features, [0, 0, 0, 1], float32(1))
    return graph.add("Div", extended, graph.add("ReduceL2", extended, [1]))


def _add_squared_distances(graph: Graph, points: str, centres: Singles) -> str:
    """(n, features) -> (centres, n).

    With inputs along the last axis, ONNX Runtime gathers whole rows and not single values.
    """
    stored = graph.half(centres)
    lengths = graph.add("ReduceSumSquare", stored, [1])
    partial = graph.add("Gemm", stored, points, lengths, alpha=-2.0, transB=1)
    return graph.add("Add", partial, graph.add("ReduceSumSquare", points, [1], keepdims=0))


class Prototypes:
    """Clusters of each class's training examples, compared by angle."""

    def __init__(self, features: Singles, labels: Indices, classes: int, seed: int) -> None:
        by_class = cluster_by_class(evaluate(_add_directions, features), labels, _PROTOTYPES, seed)
        self._centres = np.concatenate(by_class)
        sizes = np.array([len(centres) for centres in by_class])
        starts = np.cumsum(sizes) - sizes
        # Short rows repeat their entries, which leaves their minimum as it is.
        self._of_class = starts[:, None] + np.arange(sizes.max()) % sizes[:, None]
        self._slots = np.full(classes, len(by_class))
        self._slots[np.unique(labels)] = np.arange(len(by_class))

    def add_to(self, graph: Graph, features: str) -> str:
        """(n, features) -> (n, classes): the log squared distance to the nearest prototype."""
        squared = _add_squared_distances(graph, _add_directions(graph, features), self._centres)
        grouped = graph.add("Gather", squared, self._of_class)
        nearest = graph.add("Transpose", graph.add("ReduceMin", grouped, [1], keepdims=0))
        distances = graph.add("Log", graph.add("Add", nearest, _FLOOR))
        if len(self._of_class) == len(self._slots):
            return distances
        # A class without examples is as far away as the farthest that has some.
        extended = graph.add("Concat", distances, graph.add("ReduceMax", distances, [1]), axis=1)
        return graph.add("Gather", extended, self._slots, axis=1)


class ClusterDistance:
    """The distance to the nearest cluster of training examples, in each view of the features.

    It is Euclidean: by angle alone, a blank frame looks more familiar than most real images.
    """

    def __init__(
        self, features: Singles, labels: Indices, familiarity: Familiarity, seed: int
    ) -> None:
        self.familiarity = familiarity
        self._views = []
        for view in familiarity.views:
            start, stop, _ = slice(view.start, view.stop).indices(features.shape[1])
            by_class = cluster_by_class(features[:, start:stop], labels, _NOVELTY_CLUSTERS, seed)
            self._views.append((start, stop, np.concatenate(by_class)))

    def add_to(self, graph: Graph, features: str) -> str:
        """(n, features) -> (n, views): the log of the mean squared difference."""
        by_view = []
        for start, stop, centres in self._views:
            points = graph.add("Slice", features, [start], [stop], [1])
            nearest = graph.add("ReduceMin", _add_squared_distances(graph, points, centres), [0])
            by_view.append(graph.add("Div", nearest, float32(stop - start)))
        distances = graph.add("Relu", graph.add("Transpose", graph.add("Concat", *by_view, axis=0)))
        return graph.add("Log", graph.add("Add", distances, _FLOOR))


@dataclass(frozen=True)
class NoveltyScale:
    """Joins the views into one novelty, which is 1 at the edge of the familiar."""

    weights: Singles
    limit: float32

    @classmethod
    def fit(cls, held_out: Singles, familiarity: Familiarity) -> Self:
        """`held_out` is the (n, views) distances of examples that no cluster includes."""
        importance = np.array([view.importance for view in familiarity.views], float32)
        weights = importance / (held_out.std(axis=0) + 0.01)
        weights /= weights.sum()
        limit = np.quantile(held_out @ weights, familiarity.share, method="higher")
        return cls(weights, float32(limit))

    def add_to(self, graph: Graph, distances: str) -> str:
        joined = graph.add("ReduceSum", graph.add("Mul", distances, self.weights), [1], keepdims=0)
        return graph.add("Exp", graph.add("Sub", joined, self.limit))


@dataclass(frozen=True)
class Clusters:
    """Stand-ins for the examples that one fit learned from."""

    prototypes: Prototypes
    distance: ClusterDistance

    @classmethod
    def of(
        cls, features: Singles, labels: Indices, classes: int, familiarity: Familiarity, seed: int
    ) -> Self:
        """Cluster (n, features) by their (n,) labels."""
        prototypes = Prototypes(features, labels, classes, seed)
        return cls(prototypes, ClusterDistance(features, labels, familiarity, seed))
