"""A frozen backbone that ONNX Runtime runs in training, as it is or in 8-bit integers."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxruntime import quantization
from torch import nn

from demur.base.arrays import Tensors
from demur.base.errors import BundleError, SettingsError
from demur.inputs import Encoded, InputKind
from demur_training.export.graph import Graph, Session, opset_of
from demur_training.export.torch_export import export_module, quiet

FEATURES = "backbone_features"
# Pooling and scaling stay in floating point, so that features are not rounded a second time.
_OPERATORS = ["Conv", "Add", "Relu", "Clip", "MaxPool"]
_BATCH = 8
# Weights of 7 bits cannot overflow on CPUs without VNNI, so all CPUs agree.
_LARGEST_WEIGHT, _LARGEST_ACTIVATION = 63, 127
_ZERO = np.uint8(128)


class ExportedBackbone:
    """Encoded inputs -> features. On a CPU, that can be twice as fast as in torch."""

    def __init__(self, graph: onnx.ModelProto, schema: InputKind) -> None:
        """The graph takes what the schema's `collate` gives, and its output is FEATURES."""
        self.graph, self._schema = graph, schema
        self._session = Session(graph)

    @classmethod
    def of(cls, backbone: nn.Module, schema: InputKind) -> Self:
        """For a module that takes a batch of the schema's tensors as they are."""
        random = np.random.default_rng(0)
        example = torch.from_numpy(np.stack([schema.synthetic(random).tensor for _ in range(3)]))
        exported = cls(export_module(backbone, (example,), ["input"], [FEATURES]), schema)
        with torch.no_grad():
            expected = backbone(example[:2]).numpy()
        if not np.abs(exported(example[:2].numpy()) - expected).max() <= 1e-3 * expected.std():
            raise BundleError("the exported backbone differs from torch's; try another backbone")
        return exported

    def __call__(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        features: dict[int, NDArray[np.float32]] = {}
        for places, feeds in self._batches(inputs):
            features.update(zip(places, self._session(feeds)[FEATURES], strict=True))
        return np.stack([features[place] for place in range(len(inputs))])

    def quantised(self, sample: NDArray[Any]) -> Self:
        """The usual size of each activation is taken from the `sample` of inputs."""
        batches = [feeds for _, feeds in self._batches(sample)]
        if sum(node.op_type == "Conv" for node in self.graph.graph.node) > 1:
            return type(self)(_with_integer_convolutions(self.graph, batches), self._schema)
        if not _products(self.graph):
            raise SettingsError("--int8 is for convolutional backbones and transformers")
        return type(self)(_with_integer_products(self.graph, batches), self._schema)

    def _batches(self, inputs: NDArray[Any]) -> Iterator[tuple[Sequence[int], Tensors]]:
        encoded = [Encoded(tensor) for tensor in inputs]
        for places in self._schema.batches(encoded, _BATCH):
            tensors = self._schema.collate([encoded[place] for place in places])
            yield places, {each.name: tensors[each.name] for each in self.graph.graph.input}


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
            op_types_to_quantize=_OPERATORS,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # As `_LARGEST_WEIGHT` does.
            # The mean of the batches' extremes, which one odd image cannot stretch.
            extra_options={"CalibMovingAverage": True},
        )
        return onnx.load(target)


def _with_integer_products(exact: onnx.ModelProto, batches: Sequence[Tensors]) -> onnx.ModelProto:
    """Each token gets a scale of its own.

    ONNX Runtime's dynamic quantiser has one scale for a batch, which would make an input's scores
    depend on its neighbours. A fixed scale fails, since a few tokens are far larger than the rest.
    """
    products, graph = _products(exact), Graph(opset_of(exact))
    peaks = _channel_peaks(exact, [node.input[0] for node, _ in products], batches)
    prefix = graph.embed(exact, {each.name: graph.declare(each) for each in exact.graph.input})
    for (node, weight), peak in zip(products, peaks, strict=True):
        # As in SmoothQuant (Xiao et al., 2023), the weights take over part of each channel's size.
        shift = np.sqrt((peak + 1e-3 * peak.max() + 1e-12) / (np.abs(weight).max(axis=1) + 1e-6))
        weight = weight * shift[:, None]
        steps = np.abs(weight).max(axis=0) / _LARGEST_WEIGHT + 1e-20

        tokens = graph.add("Mul", prefix + node.input[0], 1 / shift)
        largest = graph.add("ReduceMax", graph.add("Abs", tokens), [-1])
        largest = graph.add("Add", largest, np.float32(1e-20))
        unit = np.float32(1 / _LARGEST_ACTIVATION)
        integers = graph.add("QuantizeLinear", graph.add("Div", tokens, largest), unit, _ZERO)
        product = graph.add(
            "MatMulIntegerToFloat",
            *(integers, np.round(weight / steps).astype(np.int8), unit, steps, _ZERO),
            domain="com.microsoft",
        )
        graph.replace(prefix + node.output[0], graph.add("Mul", product, largest))
    return graph.finish({FEATURES: prefix + FEATURES})


def _products(model: onnx.ModelProto) -> list[tuple[onnx.NodeProto, NDArray[np.float32]]]:
    """The products with a constant matrix, each with that matrix."""
    matrices = {each.name: each for each in model.graph.initializer if len(each.dims) == 2}
    return [
        (node, numpy_helper.to_array(matrices[node.input[1]]))
        for node in model.graph.node
        if node.op_type == "MatMul" and node.input[1] in matrices
    ]


def _channel_peaks(
    model: onnx.ModelProto, names: list[str], batches: Sequence[Tensors]
) -> list[NDArray[np.float32]]:
    """For each named tensor, the largest size that each channel takes, as a mean over batches."""
    graph = Graph(opset_of(model))
    prefix = graph.embed(model, {each.name: graph.declare(each) for each in model.graph.input})
    by_token = (graph.add("Flatten", graph.add("Abs", prefix + name), axis=-1) for name in names)
    peaks = {
        f"peak_{number}": graph.add("ReduceMax", sizes, [0])
        for number, sizes in enumerate(by_token)
    }
    session = Session(graph.finish(peaks))
    found = [session(feeds) for feeds in batches]
    return [np.mean([each[name][0] for each in found], axis=0) for name in peaks]
