"""Trees as one TreeEnsembleRegressor, with their own thresholds and ways for missing values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from demur.base.arrays import Flags, Floats, Indices
from demur_training.export.graph import ML_DOMAIN, Graph

# A threshold can equal a value of the data, which a logarithm ahead may round the other way.
_SLACK = 1e-14


@dataclass(frozen=True)
class Tree:
    """An entry for each node. A row goes left if its feature is at most the threshold.

    At a node in `left_categories`, it goes left if its feature is one of those codes.
    """

    is_leaf: Flags
    feature: NDArray[Any]
    threshold: Floats
    left: NDArray[Any]
    right: NDArray[Any]
    missing_goes_left: NDArray[Any]
    values: Floats  # (nodes, outputs of this tree)
    first_output: int = 0
    left_categories: Mapping[int, Indices] = field(default_factory=dict)


def members(bitset: NDArray[Any]) -> Indices:
    """The codes in a set of categories that is stored as 32-bit words."""
    return np.flatnonzero(np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little"))


def sum_of_trees(trees: Sequence[Tree], numbers: str, base: Floats, graph: Graph) -> str:
    """Add the trees to the graph: (n, features) `numbers` -> (n, outputs), on top of `base`."""
    if any(tree.left_categories for tree in trees):
        trees, numbers = _with_thresholds_only(trees, numbers, graph)
    is_leaf = np.concatenate([tree.is_leaf for tree in trees])

    def of_branches(name: str, dtype: type = np.int64) -> NDArray[Any]:
        joined = np.concatenate([getattr(tree, name) for tree in trees])
        return np.where(is_leaf, 0, joined.astype(dtype))

    votes = [np.nonzero(tree.values * tree.is_leaf[:, None]) for tree in trees]
    paired = list(zip(trees, votes, strict=True))
    return graph.add(
        "TreeEnsembleRegressor",
        numbers,
        domain=ML_DOMAIN,
        n_targets=len(base),
        base_values_as_tensor=numpy_helper.from_array(base),
        nodes_treeids=[number for number, tree in enumerate(trees) for _ in tree.is_leaf],
        nodes_nodeids=[node for tree in trees for node in range(len(tree.is_leaf))],
        nodes_modes=["LEAF" if leaf else "BRANCH_LEQ" for leaf in is_leaf],
        nodes_featureids=of_branches("feature").tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(of_branches("threshold", float)),
        nodes_truenodeids=of_branches("left").tolist(),
        nodes_falsenodeids=of_branches("right").tolist(),
        nodes_missing_value_tracks_true=of_branches("missing_goes_left").tolist(),
        target_treeids=[number for number, (nodes, _) in enumerate(votes) for _ in nodes],
        target_nodeids=np.concatenate([nodes for nodes, _ in votes]).tolist(),
        target_ids=np.concatenate(
            [t.first_output + outputs for t, (_, outputs) in paired]
        ).tolist(),
        target_weights_as_tensor=numpy_helper.from_array(
            np.concatenate([tree.values[places] for tree, places in paired])
        ),
    )


def _with_thresholds_only(
    trees: Sequence[Tree], numbers: str, graph: Graph
) -> tuple[list[Tree], str]:
    """Turn each distinct split on categories into a further input: 0 for left, 1 for right."""
    trees = [replace(t, feature=t.feature.copy(), threshold=t.threshold.copy()) for t in trees]
    splits: dict[int, list[tuple[Tree, int]]] = defaultdict(list)
    for tree in trees:
        for node in tree.left_categories:
            splits[int(tree.feature[node])].append((tree, node))
    width = 1 + max(int(tree.feature[~tree.is_leaf].max(initial=0)) for tree in trees)
    inputs = [graph.add("Slice", numbers, [0], [width], [1])]
    for feature, own in splits.items():
        count = 1 + max(int(tree.left_categories[node].max(initial=0)) for tree, node in own)
        # A column for each code, then one for any other number, and one for a missing value.
        goes_right = np.ones((len(own), count + 2), np.bool_)
        for row, (tree, node) in zip(goes_right, own, strict=True):
            row[tree.left_categories[node]] = False
            row[-1] = not tree.missing_goes_left[node]
        distinct, places = np.unique(goes_right, axis=0, return_inverse=True)
        for (tree, node), place in zip(own, places, strict=True):
            tree.feature[node], tree.threshold[node] = width + place, 0.5
        width += len(distinct)

        codes = graph.cast(graph.add("Gather", numbers, feature, axis=1), float)
        codes = graph.add("Where", graph.add("Greater", codes, float(count)), float(count), codes)
        codes = graph.add("Where", graph.add("Less", codes, 0.0), float(count), codes)
        codes = graph.add("Where", graph.add("IsNaN", codes), count + 1.0, codes)
        flags = graph.add("Gather", distinct.T, graph.cast(codes, np.int64))
        inputs.append(graph.add("CastLike", flags, numbers))
    return trees, graph.add("Concat", *inputs, axis=1)


def scikit_forest(model: Any, numbers: str, graph: Graph) -> str:
    """Return the probabilities of a tree or forest."""
    trees = [
        Tree(
            is_leaf=tree.children_left < 0,
            feature=tree.feature,
            threshold=tree.threshold,
            left=tree.children_left,
            right=tree.children_right,
            missing_goes_left=tree.missing_go_to_left,
            values=tree.value[:, 0] / tree.value[:, 0].sum(axis=1, keepdims=True),
        )
        for tree in (each.tree_ for each in getattr(model, "estimators_", [model]))
    ]
    # These trees round their inputs to single precision, but not their thresholds.
    rounded = graph.cast(graph.cast(numbers, np.float32), float)
    # Dividing last keeps a tied vote tied.
    votes = sum_of_trees(trees, rounded, np.zeros(len(model.classes_)), graph)
    return graph.add("Div", votes, np.float32(len(trees)))


def scikit_boosting(model: Any, numbers: str, graph: Graph, rounds: int | None = None) -> str:
    """Return the scores of a HistGradientBoostingClassifier, after all its rounds or so many."""
    predictors = [each for iteration in model._predictors[:rounds] for each in iteration]
    outputs = model.n_trees_per_iteration_
    trees = [_boosted_tree(each, at % outputs) for at, each in enumerate(predictors)]
    return sum_of_trees(trees, numbers, model._baseline_prediction.ravel(), graph)


def _boosted_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    on_categories = np.flatnonzero(nodes["is_categorical"]).tolist()
    bitsets = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][on_categories]]
    return Tree(
        is_leaf=nodes["is_leaf"].astype(np.bool_),
        feature=nodes["feature_idx"].astype(np.int64),
        threshold=nodes["num_threshold"] + _SLACK * np.abs(nodes["num_threshold"]),
        left=nodes["left"],
        right=nodes["right"],
        missing_goes_left=nodes["missing_go_to_left"],
        values=nodes["value"][:, None],
        first_output=output,
        left_categories=dict(zip(on_categories, map(members, bitsets), strict=True)),
    )
