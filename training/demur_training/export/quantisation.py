"""A backbone in 8-bit integers, whose features depend on neither the batch nor the kind of CPU.

ONNX Runtime's dynamic quantiser will not do: it has one scale for a whole batch.
"""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from numpy import float32
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime import quantization

from demur.base.arrays import Tensors
from demur.base.errors import SettingsError
from demur.inputs import Batch
from demur_training.export.backbone import FEATURES, Backbone
from demur_training.export.graph import Graph, Session
from demur_training.export.torch_export import quiet

Singles = NDArray[float32]

# Pooling and scaling stay in floating point, so that features are not rounded a second time.
_CONVOLUTION_OPERATORS = ["Conv", "Add", "Relu", "Clip", "MaxPool"]
_LARGEST_WEIGHT = 63  # Weights of 7 bits cannot overflow on CPUs without VNNI, so all CPUs agree.
_MOST_SPREAD = 4.0  # Of the largest token over the usual one, for both to share a scale.
_TOKENS_A_BATCH = 64
_TINY = float32(1e-20)
_RUNTIME = "com.microsoft"


def quantise(exact: Backbone, sample: Batch) -> Backbone:
    """The usual size of each activation is taken from the `sample` of inputs."""
    batches = [feeds for _, feeds in exact.batches(sample)]
    if sum(node.op_type == "Conv" for node in exact.graph.graph.node) > 1:
        return replace(exact, graph=_with_integer_convolutions(exact.graph, batches))
    return _Transformer(exact).with_integer_products(batches)


class _Batches(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Sequence[Tensors]) -> None:
        self._feeds = iter(batches)

    def get_next(self) -> Tensors | None:
        return next(self._feeds, None)


def _with_integer_convolutions(
    exact: onnx.ModelProto, batches: Sequence[Tensors]
) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, quiet():
        source, target = Path(folder, "exact.onnx"), Path(folder, "int8.onnx")
        onnx.save(exact, source)
        quantization.quantize_static(
            source,
            target,
            _Batches(batches),
            op_types_to_quantize=_CONVOLUTION_OPERATORS,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # As `_LARGEST_WEIGHT` does.
            # The mean of the batches' extremes, which one odd image cannot stretch.
            extra_options={"CalibMovingAverage": True},
        )
        return onnx.load(target)


@dataclass(frozen=True)
class _Activations:
    """What the sample shows of one tensor."""

    lows: Singles  # (batches, channels)
    highs: Singles
    tokens: Singles  # (some tokens, channels)


class _Transformer:
    """Rewrites each product with a constant matrix, and folds in the steps on both sides of it."""

    def __init__(self, exact: Backbone) -> None:
        self._exact, nodes = exact, exact.graph.graph.node
        self._constants = {each.name: each for each in exact.graph.graph.initializer}
        self._makers = {name: node for node in nodes for name in node.output}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._products: dict[str, list[onnx.NodeProto]] = defaultdict(list)  # By their input.
        for node in nodes:
            for name in node.input:
                self._readers[name].append(node)
            matrix = self._constants.get(node.input[1]) if node.op_type == "MatMul" else None
            if matrix is not None and len(matrix.dims) == 2:
                self._products[node.input[0]].append(node)
        if not self._products:
            raise SettingsError("--int8 is for convolutional backbones and transformers")

    def with_integer_products(self, batches: Sequence[Tensors]) -> Backbone:
        seen, graph = self._observe(batches), Graph()
        prefix = self._embed(graph)
        replacements: dict[str, str] = {}
        for name in self._products:
            replacements |= self._add_products(graph, prefix, name, seen[name])
        for tensor, replacement in replacements.items():
            graph.replace(prefix + tensor, replacement)
        return replace(self._exact, graph=graph.finish({FEATURES: prefix + FEATURES}))

    def _add_products(
        self, graph: Graph, prefix: str, name: str, seen: _Activations
    ) -> dict[str, str]:
        """Add those that read one tensor. Return what stands for each tensor that they replace."""
        weights = [self._constant(node.input[1]) for node in self._products[name]]
        # As in SmoothQuant (Xiao et al., 2023), the weights take over part of each channel's size.
        peak = np.maximum(seen.highs, -seen.lows).mean(axis=0)
        largest_weight = np.abs(np.hstack(weights)).max(axis=1)
        shift = np.sqrt((peak + 1e-3 * peak.max() + 1e-12) / (largest_weight + 1e-6))
        tokens = self._add_shifted(graph, prefix, name, shift)

        low, high = min((seen.lows / shift).min(), 0), max((seen.highs / shift).max(), 0)
        usual = np.median(np.abs(seen.tokens / shift).max(axis=1))
        size = None
        if max(high, -low) > _MOST_SPREAD * usual:  # Slower: each token gets a scale of its own.
            size = graph.add("Add", graph.add("ReduceMax", graph.add("Abs", tokens), [-1]), _TINY)
            tokens, low, high = graph.add("Div", tokens, size), -1, 1
        unit = float32((high - low) / 254 + _TINY)
        zero = np.uint8(round(-low / unit))
        integers = graph.add("QuantizeLinear", tokens, unit, zero)

        replacements = {}
        for node, weight in zip(self._products[name], weights, strict=True):
            output, factor, bias = self._constant_steps_after(node.output[0], weight.shape[1])
            exact = weight * shift[:, None] * factor
            steps = np.abs(exact).max(axis=0) / _LARGEST_WEIGHT + _TINY
            rounded = np.round(exact / steps)
            bias += (seen.tokens.mean(axis=0) / shift) @ (
                exact - rounded * steps
            )  # The mean error.
            operands = integers, rounded.astype(np.int8), unit, steps, zero
            if size:
                product = graph.add("MatMulIntegerToFloat", *operands, domain=_RUNTIME)
                product = graph.add("Add", graph.add("Mul", product, size), bias)
            else:
                product = graph.add("MatMulIntegerToFloat", *operands, "", bias, domain=_RUNTIME)
            replacements[output] = product
        return replacements

    def _add_shifted(self, graph: Graph, prefix: str, name: str, shift: Singles) -> str:
        """The tensor over `shift`, which costs nothing after a layer norm of the products' own."""
        maker = self._makers.get(name)
        is_theirs = len(self._readers[name]) == len(self._products[name])
        if maker is None or maker.op_type != "LayerNormalization" or not is_theirs:
            return graph.add("Mul", prefix + name, 1 / shift)
        factors = [self._constant(each) / shift for each in maker.input[1:] if each]
        options = {each.name: helper.get_attribute_value(each) for each in maker.attribute}
        return graph.add("LayerNormalization", prefix + maker.input[0], *factors, **options)

    def _constant_steps_after(self, name: str, width: int) -> tuple[str, Singles, Singles]:
        """Follow a tensor through biases and factors. Return where they end, and both in all."""
        factor, bias = np.ones(width, float32), np.zeros(width, float32)
        while len(self._readers[name]) == 1:
            [node] = self._readers[name]
            constants = [self._constant(each) for each in node.input if each in self._constants]
            if node.op_type not in ("Add", "Mul") or not constants or constants[0].ndim > 1:
                break
            if node.op_type == "Add":
                bias = bias + constants[0]
            else:
                factor, bias = factor * constants[0], bias * constants[0]
            name = node.output[0]
        return name, factor, bias

    def _observe(self, batches: Sequence[Tensors]) -> dict[str, _Activations]:
        graph = Graph()
        prefix = self._embed(graph)
        outputs = {
            f"seen_{name}": graph.add("Flatten", prefix + name, axis=-1) for name in self._products
        }
        session = Session(self._exact.serialise(graph.finish(outputs)))
        random, summaries = np.random.default_rng(0), defaultdict(list)
        for feeds in batches:
            for name, tokens in zip(self._products, session(feeds).values(), strict=True):
                some = tokens[random.integers(len(tokens), size=_TOKENS_A_BATCH)]
                summaries[name].append((tokens.min(axis=0), tokens.max(axis=0), some))
        return {
            name: _Activations(*map(np.vstack, zip(*by_batch, strict=True)))
            for name, by_batch in summaries.items()
        }

    def _embed(self, graph: Graph) -> str:
        model = self._exact.graph
        return graph.embed(model, {each.name: graph.declare(each) for each in model.graph.input})

    def _constant(self, name: str) -> Singles:
        return numpy_helper.to_array(self._constants[name])
