"""A frozen backbone or text encoder, as ONNX. ONNX Runtime runs it in training too."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.base.arrays import Tensors
from demur.inputs import Batch, InputKind
from demur_training.export.graph import Graph, Session

FEATURES = "backbone_features"

_BATCH = 8


@dataclass(frozen=True)
class Backbone:
    """Its graph takes what the schema's `collate` gives, and its output is FEATURES.

    Large `tables`, such as an encoder's vocabulary, are inputs of the graph until it is serialised,
    since every change to a graph copies all that it holds.
    """

    graph: onnx.ModelProto
    schema: InputKind
    tables: Mapping[str, NDArray[np.float16]] = field(default_factory=dict)

    def open(self) -> Callable[[Batch], NDArray[np.float32]]:
        """Return a function from inputs to their (n, features) features."""
        session = Session(self.serialise(self.graph))

        def features(inputs: Batch) -> NDArray[np.float32]:
            found: dict[int, NDArray[np.float32]] = {}
            for places, feeds in self.batches(inputs):
                found.update(zip(places, session(feeds)[FEATURES], strict=True))
            return np.stack([found[place] for place in range(len(inputs))])

        return features

    def batches(self, inputs: Batch) -> Iterator[tuple[list[int], Tensors]]:
        for places in self.schema.batches(inputs, _BATCH):
            yield list(places), self.schema.collate(inputs.take(places))

    def ahead_of(self, head: onnx.ModelProto) -> bytes:
        """Join it to a graph that has FEATURES among its inputs."""
        graph = Graph()
        return self.serialise(graph.finish(graph.include(head, **graph.include(self.graph))))

    def serialise(self, model: onnx.ModelProto) -> bytes:
        """The bytes of a graph that was made from this one, with the tables inside."""
        rest = onnx.ModelProto()
        rest.CopyFrom(model)
        rest.graph.ClearField("input")
        rest.graph.input.extend(each for each in model.graph.input if each.name not in self.tables)
        parts: list[bytes | memoryview] = [rest.SerializeToString()]
        # Protocol buffers that follow each other merge. Through `onnx`, a table is copied 4 times.
        for name, table in self.tables.items():
            tensor = onnx.TensorProto(
                name=name, dims=table.shape, data_type=onnx.TensorProto.FLOAT16
            )
            start = tensor.SerializeToString() + _field(tensor.RAW_DATA_FIELD_NUMBER, table.nbytes)
            for number in (rest.graph.INITIALIZER_FIELD_NUMBER, rest.GRAPH_FIELD_NUMBER):
                start = _field(number, len(start) + table.nbytes) + start
            parts += [start, np.ascontiguousarray(table, "<f2").data]
        return b"".join(parts)


def _field(number: int, size: int) -> bytes:
    """What precedes `size` bytes in a protocol buffer: a tag, and the size 7 bits at a time."""
    header = [number << 3 | 2]
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])
