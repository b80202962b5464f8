"""One block of a transformer, without attention, on rows that stand for tokens."""

from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from demur.inputs import Batch, Encoded
from demur_training.export.backbone import FEATURES, Backbone
from demur_training.export.graph import Graph
from demur_training.export.quantisation import quantise
from demur_training.learners.neural.frozen import in_both_precisions

SCHEMA = SimpleNamespace(
    batches=lambda inputs, most: np.array_split(np.arange(len(inputs)), -(-len(inputs) // most)),
    collate=lambda inputs: {"input": inputs.tensor},
)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def block(last="Identity", *, has_missing=False):
    graph = Graph()
    tokens = graph.input("input", normal(0, 32))
    normed = graph.add("LayerNormalization", tokens, 1 + normal(1, 32) / 4, normal(2, 32))
    first = graph.add("Add", graph.add("MatMul", normed, normal(3, 32, 16)), normal(4, 16))
    scaled = graph.add("Mul", first, normal(5, 16))
    second = graph.add("Add", graph.add("MatMul", tokens, normal(6, 32, 16)), normal(7, 16))
    missing = [graph.add("Log", tokens)] if has_missing else []
    both = graph.add("Concat", scaled, second, *missing, axis=1)
    return Backbone(graph.finish({FEATURES: graph.add(last, both)}), SCHEMA)


def inputs(seed, *, has_outliers):
    tokens = normal(seed, 64, 32)
    if has_outliers:
        tokens[::16] *= 100
    return Batch.of(map(Encoded, tokens))


@pytest.mark.parametrize("has_outliers", [False, True])
def test_features_are_near_the_exact_ones_whatever_the_batch(has_outliers):
    exact, fresh = block(), inputs(9, has_outliers=has_outliers)
    quantised = quantise(exact, inputs(8, has_outliers=has_outliers))
    expected, features = exact.open()(fresh), quantised.open()
    errors = np.linalg.norm(features(fresh) - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert 0 < np.median(errors) < 0.03
    alone = np.vstack([features(fresh.take([row])) for row in range(len(fresh))])
    assert np.array_equal(alone, features(fresh))

    graph = quantised.graph.graph
    operators = [node.op_type for node in graph.node]
    assert (operators.count("MatMul"), operators.count("ReduceMax")) == (0, has_outliers)
    weights = [each for each in graph.initializer if each.data_type == TensorProto.INT8]
    # Two larger ones could overflow the 16-bit sums of a CPU without VNNI.
    assert [np.abs(numpy_helper.to_array(each)).max() for each in weights] == [63, 63]


@pytest.mark.parametrize(("last", "is_kept"), [("Identity", True), ("Tan", False)])
def test_by_default_a_model_that_rounding_changes_gets_no_8_bit_copy(last, is_kept):
    examples = SimpleNamespace(encoded=lambda rows: sample.take(rows))
    sample = Batch.of(map(Encoded, 10 * normal(8, 80, 32)))
    backbones = in_both_precisions(
        block(last, has_missing=True), examples, np.arange(80), int8=None
    )
    assert (backbones.quantised is not None) == is_kept
