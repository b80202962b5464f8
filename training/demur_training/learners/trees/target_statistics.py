"""What trees read: a row, and how each of its categories has been labelled in training.

That lets a tree use thousands of categories in one split. Pairs of large columns get statistics
too, since a pair, such as a manager and a resource, often says more than either.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from demur.base.arrays import Floats, Indices
from demur.inputs.table.columns import CategoryColumn, Column
from demur_training.data.predictions import Singles
from demur_training.export.graph import ML_DOMAIN, Graph

_FEW_CODES = 4  # With no more, a split on the code does as well.
_MANY_CODES = 16
_MOST_PAIRS = 28  # For two classes. More classes make each pair cost more columns.
_MOST_CLASSES = 8
_MOST_ENTRIES = 120_000  # Bounds the bundle's size. The rarest keys go first.
_PRIOR_ROWS = 2
_FOLDS = 10


class TargetStatistics:
    """(n, columns) -> (n, columns + pairs * classes). A column alone is a pair with itself."""

    def __init__(
        self, columns: Sequence[Column], rows: Singles, labels: Indices, seed: int
    ) -> None:
        """`training_rows` are the `rows`, each with statistics that leave its own label out."""
        sizes = {at: c.code_count for at, c in enumerate(columns) if isinstance(c, CategoryColumn)}
        self._base = max(sizes.values(), default=1)
        self._is_category = np.isin(range(len(columns)), list(sizes))
        # The commonest class is what the others leave.
        classes = np.argsort(-np.bincount(labels), kind="stable")[1 : 1 + _MOST_CLASSES]
        self._pairs = _choose_pairs(sizes, _MOST_PAIRS // max(len(classes), 1))

        targets = (labels[:, None] == classes).astype(np.float64)
        prior = targets.mean(axis=0)
        keys, counts = np.unique(self._keys_of(rows), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: _MOST_ENTRIES // max(len(classes), 1)]
        self._keys = np.sort(keys[commonest])
        places = self._places(rows)
        self._table = self._shares(places, targets, prior)

        shares = np.empty((*places.shape, len(classes)), np.float32)
        folds = np.random.default_rng(seed).permutation(len(rows)) % _FOLDS
        for fold in range(_FOLDS):
            others = self._shares(places[folds != fold], targets[folds != fold], prior)
            shares[folds == fold] = others[places[folds == fold]]
        self.training_rows = self._beside(rows, shares)

    def __call__(self, rows: Singles) -> Singles:
        return self._beside(rows, self._table[self._places(rows)])

    def add_to(self, graph: Graph, rows: str) -> str:
        """The same, in ONNX."""
        is_unseen = graph.add("And", graph.add("Equal", rows, np.float32(0)), self._is_category)
        plain = graph.add("Where", is_unseen, np.float32(self._base), rows)
        if not len(self._keys):
            return plain
        first, second = (
            graph.cast(graph.add("Gather", rows, each, axis=1), np.int64) for each in self._pairs.T
        )
        keys = graph.add("Add", graph.add("Mul", first, self._base), second)
        places = graph.add(
            "LabelEncoder",
            graph.add("Add", keys, self._offsets),
            domain=ML_DOMAIN,
            keys_int64s=self._keys.tolist(),
            values_int64s=list(range(len(self._keys))),
            default_int64=len(self._keys),
        )
        shares = graph.add("Flatten", graph.add("Gather", self._table, places))
        return graph.add("Concat", plain, shares, axis=1)

    @property
    def _offsets(self) -> Indices:
        return np.arange(len(self._pairs)) * self._base**2

    def _keys_of(self, rows: Singles) -> Indices:
        """(n, pairs): one number for each pair of columns and its pair of codes."""
        first, second = (rows[:, each].astype(np.int64) for each in self._pairs.T)
        keys: Indices = first * self._base + second + self._offsets
        return keys

    def _places(self, rows: Singles) -> Indices:
        """(n, pairs): rows of the table, whose last is for any key that it lacks."""
        keys = self._keys_of(rows)
        places = np.searchsorted(self._keys, keys)
        return np.where(np.append(self._keys, -1)[places] == keys, places, len(self._keys))

    def _shares(self, places: Indices, targets: Floats, prior: Floats) -> Singles:
        """(keys + 1, classes): each class's share, drawn towards its overall one."""
        sums = np.zeros((len(self._keys) + 1, targets.shape[1]))
        np.add.at(sums, places, targets[:, None, :])
        counts = np.bincount(places.ravel(), minlength=len(sums))[:, None]
        shares: Singles = ((sums + _PRIOR_ROWS * prior) / (counts + _PRIOR_ROWS)).astype(np.float32)
        shares[-1] = prior
        return shares

    def _beside(self, rows: Singles, shares: Singles) -> Singles:
        # Codes go from the commonest category to the rarest, so an unseen one belongs at the end.
        plain = np.where((rows == 0) & self._is_category, np.float32(self._base), rows)
        return np.hstack([plain, shares.reshape(len(rows), -1)])


def _choose_pairs(sizes: dict[int, int], most: int) -> Indices:
    """(pairs, 2) places of columns, given the number of codes at each place."""
    alone = [(at, at) for at, size in sizes.items() if size > _FEW_CODES]
    large = [at for at, size in sizes.items() if size > _MANY_CODES]
    pairs = sorted(combinations(large, 2), key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])
    return np.array([*alone, *pairs[:most]], np.int64).reshape(-1, 2)
