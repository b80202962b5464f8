"""Read a model's ONNX graph, and end it with the model's scores and last hidden layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from demur.base.errors import BundleError, listing
from demur_training.export.graph import Graph, opset_of, tidy

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_MAX_BYTES = 2_000_000_000  # Protocol Buffers cannot hold more than 2 GiB.
INPUT, SCORES, HIDDEN = "input", "scores", "hidden"


@dataclass(frozen=True)
class Port:
    """An input of a graph. A free dimension is None."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


def check_size(size: int) -> None:
    """Refuse a model with this many bytes of weights if no bundle could hold it."""
    if size > _MAX_BYTES:
        raise BundleError(f"the model has {size / 1e9:.1f} GB of weights; a bundle holds 2 GB")


def ports(model: onnx.ModelProto) -> list[Port]:
    """The model's inputs, without its weights."""
    weights = {each.name for each in model.graph.initializer}  # Old graphs list them as inputs.
    found = []
    for each in model.graph.input:
        if not each.type.HasField("tensor_type"):
            raise BundleError(f"the model's input {each.name!r} is not a tensor")
        tensor = each.type.tensor_type
        shape = tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
        if each.name not in weights:
            found.append(Port(each.name, helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape))
    if not found:
        raise BundleError("the model has no input")
    return found


def fixed_batch_size(model: onnx.ModelProto) -> int | None:
    """The only batch size that the model may be given, if there is one."""
    # Dynamic quantisation takes its scale from the whole batch, so each input must go alone.
    goes_alone = any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)
    return next(iter(ports(model)[0].shape), None) or (1 if goes_alone else None)


def scores_output(model: onnx.ModelProto) -> str:
    """Name the output that holds logits or probabilities."""
    outputs = model.graph.output
    found: list[str] = [
        each.name
        for each in outputs
        if each.type.tensor_type.elem_type in _FLOATS or each.type.HasField("sequence_type")
    ]
    for word in ("logit", "prob", "score"):
        named = [name for name in found if word in name.casefold()]
        if len(named) == 1:
            return named[0]
    if len(found) != 1:
        raise BundleError(
            "the model must have one output of logits or probabilities, or one with such a name; "
            f"it has {listing(each.name for each in outputs)}"
        )
    return found[0]


def label_output(model: onnx.ModelProto) -> str | None:
    """Name the output that holds the model's own prediction, if there is one."""
    kinds = (onnx.TensorProto.INT64, onnx.TensorProto.STRING)
    found = [each.name for each in model.graph.output if each.type.tensor_type.elem_type in kinds]
    return found[0] if len(found) == 1 and "label" in found[0].casefold() else None


def class_labels(model: onnx.ModelProto) -> list[Any] | None:
    """The labels that converters of scikit-learn, XGBoost and LightGBM models leave in a graph."""
    for node in reversed(model.graph.node):
        for name, value in attributes(node).items():
            if name.startswith("classlabels_") and value:
                return texts(value)
        if node.op_type == "ArrayFeatureExtractor" and node.input[0].startswith("classes"):
            labels = constant(model.graph, node.input[0])
            return None if labels is None else texts(labels.tolist())
    return None


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes, as Python values."""
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def texts(values: list[Any]) -> list[Any]:
    """Decode those of the values that are bytes."""
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def constant(graph: onnx.GraphProto, name: str) -> NDArray[Any] | None:
    """Return a tensor's value if the graph stores it."""
    for stored in graph.initializer:
        if stored.name == name:
            return numpy_helper.to_array(stored)
    node = producer(graph, name)
    if node and node.op_type == "Constant" and "value" in attributes(node):
        return numpy_helper.to_array(attributes(node)["value"])
    if node and node.op_type in ("Identity", "Cast", "Transpose"):
        value = constant(graph, node.input[0])
        if value is not None and node.op_type == "Transpose":
            return value.transpose(attributes(node).get("perm"))
        return value
    return None


def producer(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    """The node that gives this tensor."""
    return next((node for node in graph.node if name in node.output), None)


def with_outputs(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    """Return a copy that gives these tensors."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    inputs = {each.name: each for each in model.graph.input}  # These must keep their types.
    for name in dict.fromkeys(names):
        copy.graph.output.append(inputs.get(name) or onnx.ValueInfoProto(name=name))
    return copy


@dataclass(frozen=True)
class Linear:
    """hidden @ weight + bias. That it gives the model's scores is checked later, on data."""

    hidden: str
    weight: NDArray[Any]  # (width, outputs)
    bias: NDArray[Any]  # (outputs,)


@dataclass(frozen=True)
class Ends:
    """Where in a graph the model's results are."""

    scores: str
    last_layer: Linear | None = None


def attach(graph: Graph, model: onnx.ModelProto, feeds: Mapping[str, str]) -> Ends:
    """Place the model in the graph, fed with these tensors."""
    scores = scores_output(model)
    last = producer(model.graph, scores)
    if last and last.op_type == "ZipMap":
        scores = last.input[0]
    model = tidy(with_outputs(model, [scores]))
    strict = [node.output[0] for node in model.graph.node if _make_lenient(node)]
    prefix = graph.embed(model, feeds)
    for one_hot in strict:
        known = graph.add("Flatten", graph.add("ReduceSum", prefix + one_hot, [-1]))
        graph.veto(graph.add("Less", known, np.float32(0.5)))
    layer = find_last_layer(model.graph)
    return Ends(prefix + scores, layer and Linear(prefix + layer.hidden, layer.weight, layer.bias))


def conclude(graph: Graph, ends: Ends) -> onnx.ModelProto:
    """Return the model from `input` to `scores` and perhaps `hidden`, both (n, any)."""
    shape = graph.add("Concat", graph.add("Shape", INPUT, end=1), [-1], axis=0)

    def as_rows(tensor: str) -> str:
        return graph.add("Reshape", graph.cast(tensor, np.float32), shape)

    outputs = {SCORES: graph.unless_vetoed(as_rows(ends.scores))}
    if ends.last_layer:
        outputs[HIDDEN] = as_rows(ends.last_layer.hidden)
    return graph.finish(outputs)


def in_batches_of(size: int, model: onnx.ModelProto) -> onnx.ModelProto:
    """Let a model that takes only `size` rows take any number: loop, and fill the last batch."""
    graph = Graph(opset_of(model))
    body = onnx.compose.add_prefix_graph(model.graph, "batch.")
    body.input[0].type.tensor_type.shape.dim[0].dim_value = size
    rows = graph.add("Shape", graph.declare(model.graph.input[0]), end=1)
    padded = graph.add("Mul", graph.add("Div", graph.add("Add", rows, size - 1), size), size)
    places = graph.add("Mod", graph.add("Range", 0, graph.add("Squeeze", padded), 1), rows)
    batches = graph.add("Gather", INPUT, graph.add("Reshape", places, [-1, size]))
    stacks = {output.name: graph.new_name() for output in model.graph.output}
    loop = helper.make_node("Scan", [batches], list(stacks.values()), body=body, num_scan_inputs=1)
    graph.append(loop)
    graph.import_operators(model)
    return graph.finish(
        {
            name: graph.add("Slice", graph.add("Flatten", stack, axis=2), [0], rows)
            for name, stack in stacks.items()
        }
    )


def _make_lenient(node: onnx.NodeProto) -> bool:
    """Turn an encoder that raises on an unknown category into one that gives zeros."""
    for each in node.attribute:
        if node.op_type == "OneHotEncoder" and each.name == "zeros" and not each.i:
            each.i = 1
            return True
    return False


def find_last_layer(graph: onnx.GraphProto) -> Linear | None:
    """The graph must be sorted, and hold only what its scores need."""
    for node in reversed(graph.node):
        if node.op_type == "LinearClassifier":
            return _from_attributes(node)
        if node.op_type in ("Gemm", "MatMul", "Conv"):
            return _from_inputs(graph, node)
        if node.op_type.startswith(("TreeEnsemble", "SVM", "QLinear", "MatMulInteger")):
            break
    return None


def _from_attributes(node: onnx.NodeProto) -> Linear | None:
    stored = attributes(node)
    intercepts = stored.get("intercepts")
    if not intercepts:
        return None
    bias = np.array(intercepts)
    weight = np.reshape(stored["coefficients"], (len(bias), -1)).T
    if len(bias) == 2 and stored.get("post_transform") == b"LOGISTIC":  # A logit and its negative.
        return Linear(node.input[0], weight[:, 1:], bias[1:])
    return Linear(node.input[0], weight, bias)


def _from_inputs(graph: onnx.GraphProto, node: onnx.NodeProto) -> Linear | None:
    weight = constant(graph, node.input[1])
    if weight is None:
        return None
    if node.op_type == "Conv" or attributes(node).get("transB"):
        weight = weight.reshape(len(weight), -1).T
    weight = weight.reshape(len(weight), -1)
    terms = node.input[2:] or [
        name
        for later in graph.node
        if later.op_type == "Add" and node.output[0] in later.input
        for name in later.input
    ]
    values = [constant(graph, name) for name in terms]
    stored = [value for value in values if value is not None]
    bias = stored[0].ravel() if stored else np.zeros(weight.shape[1])
    return Linear(node.input[0], weight, bias) if len(bias) == weight.shape[1] else None
