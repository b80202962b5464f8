"""Write an ONNX graph node by node, place other graphs inside it, and run it."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx_ir
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper
from onnx_ir.passes import common as passes

from demur.base.arrays import Tensors
from demur.base.errors import BundleError
from demur.runtime.devices import open_sessions

OPSET = 20
ML_DOMAIN = "ai.onnx.ml"

_ROWS_AT_ONCE = 1024


class Graph:
    """Tensors go by name. Nodes may be added in any order, and unused ones are dropped."""

    def __init__(self, opset: int = OPSET) -> None:
        self._opsets = {"": opset}
        self._graph = onnx.GraphProto(name="demur")
        self._numbers = count()
        self._vetoes: list[str] = []

    def input(self, name: str, like: NDArray[Any]) -> str:
        """Declare a batch of rows that are each `like` this one."""
        element = helper.np_dtype_to_tensor_dtype(like.dtype)
        return self.declare(helper.make_tensor_value_info(name, element, ["batch", *like.shape]))

    def declare(self, value: onnx.ValueInfoProto) -> str:
        if all(each.name != value.name for each in self._graph.input):
            self._graph.input.append(value)
        return value.name

    def add(self, operator: str, *inputs: ArrayLike, output: str = "", **attributes: Any) -> str:
        """Return the output's name. An input that is not a name becomes a constant."""
        output = output or self.new_name()
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def append(self, node: onnx.NodeProto) -> None:
        self._graph.node.append(node)
        if node.domain == ML_DOMAIN:
            self._require(ML_DOMAIN, 3)
        elif node.domain:
            self._require(node.domain, 1)

    def replace(self, tensor: str, by: str) -> None:
        """Whatever reads one tensor reads another from now on."""
        for node in self._graph.node:
            node.input[:] = [by if name == tensor else name for name in node.input]

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self.add("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def half(self, table: NDArray[Any]) -> str:
        """A float32 constant that is stored at half the size, and widened once as it is loaded."""
        return self.cast(self._constant(table.astype(np.float16)), np.float32)

    def include(self, model: onnx.ModelProto, **feeds: str) -> dict[str, str]:
        """Return the model's outputs. Those of its inputs that are not fed become the graph's."""
        own = {
            each.name: self.declare(each) for each in model.graph.input if each.name not in feeds
        }
        prefix = self.embed(model, own | feeds)
        return {each.name: prefix + each.name for each in model.graph.output}

    def embed(self, model: onnx.ModelProto, feeds: Mapping[str, str]) -> str:
        """Feed these tensors to the model's inputs. Return the prefix that its names now have."""
        prefix = f"{self.new_name()}."
        inner = onnx.compose.add_prefix(at_opset(model, self._opsets[""]), prefix)
        for name, tensor in feeds.items():
            self.add("Identity", tensor, output=prefix + name)
        self._graph.node.extend(inner.graph.node)
        self._graph.initializer.extend(inner.graph.initializer)
        self._graph.sparse_initializer.extend(inner.graph.sparse_initializer)
        self.import_operators(inner)
        return prefix

    def import_operators(self, model: onnx.ModelProto) -> None:
        for each in model.opset_import:
            if each.domain not in ("", "ai.onnx"):
                self._require(each.domain, each.version)

    def veto(self, flags: str) -> None:
        """Make the scores NaN for each row of (n, any) flags in which one is set.

        This stands for an exception of the model's, which in a service would fail a whole batch.
        """
        marks = self.add("Where", flags, np.float32("nan"), np.float32(0))
        self._vetoes.append(self.add("ReduceSum", marks, [1]))

    def unless_vetoed(self, scores: str) -> str:
        """Return the scores, with NaN in each row that was vetoed."""
        for veto in self._vetoes:
            scores = self.add("Add", scores, veto)
        return scores

    def finish(self, outputs: Mapping[str, str]) -> onnx.ModelProto:
        """Return the model, in which each of these float32 tensors is an output of that name."""
        for name, tensor in outputs.items():
            self.add("Identity", tensor, output=name)
            self._graph.output.append(
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            )
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        ir_version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        return tidy(helper.make_model(self._graph, opset_imports=opsets, ir_version=ir_version))

    def _constant(self, value: ArrayLike) -> str:
        name = self.new_name()
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _require(self, domain: str, version: int) -> None:
        self._opsets[domain] = max(version, self._opsets.get(domain, 1))


class Session:
    """Runs a graph on the CPU, on any number of rows.

    ONNX Runtime's errors, which share no base class, become ours.
    """

    def __init__(self, model: onnx.ModelProto | bytes) -> None:
        content = model if isinstance(model, bytes) else model.SerializeToString()
        try:
            _, [self._session] = open_sessions([content], "cpu", threads=None)
        except Exception as error:
            raise BundleError(f"ONNX Runtime cannot load the model: {error}") from error
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]
        # A model of the user's may take only one size of batch, and that may be larger.
        fixed = [size for size in self._session.get_inputs()[0].shape[:1] if isinstance(size, int)]
        self._size = max([_ROWS_AT_ONCE, *fixed])

    def __call__(self, tensors: Tensors) -> Tensors:
        parts = []
        for start in range(0, len(tensors[self._inputs[0]]), self._size):
            feeds = {name: tensors[name][start : start + self._size] for name in self._inputs}
            try:
                parts.append(self._session.run(self._outputs, feeds))
            except Exception as error:
                raise BundleError(f"the model fails in ONNX Runtime: {error}") from error
        # Not every output of a user's model is an array of rows.
        outputs = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(self._outputs, outputs, strict=True))


Step = Callable[[Graph, str], str]  # Adds nodes that read one tensor, and returns their output.


def evaluate(step: Step, rows: NDArray[Any]) -> NDArray[np.float32]:
    """Run one step by itself."""
    return run(lambda graph, inputs: {"out": step(graph, inputs["rows"])}, {"rows": rows})["out"]


def run(steps: Callable[[Graph, dict[str, str]], Mapping[str, str]], tensors: Tensors) -> Tensors:
    """The same, for steps that read and give several tensors by name."""
    graph = Graph()
    inputs = {name: graph.input(f"given_{name}", values[0]) for name, values in tensors.items()}
    session = Session(graph.finish(steps(graph, inputs)))
    return session({inputs[name]: values for name, values in tensors.items()})


def add_variance(graph: Graph, logits: str) -> str:
    """(n, passes, classes) -> (n,): the variance of the probabilities, summed over classes."""
    probabilities = graph.add("Softmax", logits, axis=2)
    gaps = graph.add("Sub", probabilities, graph.add("ReduceMean", probabilities, [1]))
    by_pass = graph.add("ReduceSumSquare", gaps, [2], keepdims=0)
    return graph.add("ReduceMean", by_pass, [1], keepdims=0)


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard operators in a graph that holds this model."""
    return max([OPSET, *_standard_opsets(model)])


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Return the model in this version of the standard operators, with no functions."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if all(node.domain == ML_DOMAIN for node in model.graph.node):
        return model
    own = max(_standard_opsets(model), default=opset)
    if own == opset:
        return model
    try:
        return onnx.version_converter.convert_version(model, opset)
    except Exception as error:  # The converter's errors share no base class.
        raise BundleError(
            f"the model cannot be brought from ONNX opset {own} to {opset} ({error}); export it "
            f"again with opset {opset}"
        ) from error


def tidy(model: onnx.ModelProto) -> onnx.ModelProto:
    """Sort the nodes, and drop unused ones and notes, which can hold the maker's paths."""
    editable = onnx_ir.from_proto(model)
    passes.TopologicalSortPass()(editable)
    passes.RemoveUnusedNodesPass()(editable)
    passes.ClearMetadataAndDocStringPass()(editable)
    return onnx_ir.serde.serialize_model(editable)


def _standard_opsets(model: onnx.ModelProto) -> list[int]:
    return [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
