"""From Demur's tensor to an ONNX or torch model's inputs: pixels, a matrix or single columns.

A feed has the same steps twice: in NumPy for the original model, and as nodes for the bundle.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.base.arrays import Tensors
from demur.base.errors import DataError, SettingsError, listing
from demur.inputs import ImageSchema, InputSchema
from demur_training.export.graph import ML_DOMAIN, Graph, Session, opset_of, tidy
from demur_training.learners.imported import graphs, table_columns
from demur_training.learners.imported.column_tracer import ColumnTracer
from demur_training.learners.imported.converted import Answers, Converted, WrapArguments, refusal
from demur_training.learners.imported.graphs import INPUT, Port
from demur_training.learners.imported.preprocessing import (
    Document,
    ImageRecipe,
    TableRecipe,
    image_recipe,
    table_recipe,
)

logger = logging.getLogger(__name__)

Classes = Sequence[object] | None

TORCH_INPUT = "pixel_values"
_AXES = {"nchw": (0, 3, 1, 2), "nhwc": (0, 1, 2, 3)}


@dataclass(frozen=True)
class Feed:
    schema: InputSchema
    graph: Graph  # From Demur's tensor to `tensors`.
    tensors: Mapping[str, str]  # For each input of the model.
    arrays: Callable[[NDArray[Any]], Tensors]

    def ahead_of(
        self,
        model: onnx.ModelProto,
        kind: str,
        classes: Classes,
        original: Callable[[NDArray[Any]], Answers],
    ) -> Converted:
        """Put the model behind its preprocessing, for any batch size."""
        ends = graphs.attach(self.graph, model, self.tensors)
        whole, size = graphs.conclude(self.graph, ends), graphs.fixed_batch_size(model)
        whole = graphs.in_batches_of(size, whole) if size else whole
        return Converted(kind, self.schema, whole, ends.last_layer, classes, original)


def feed_for(
    model: onnx.ModelProto | Port, given: WrapArguments, own: Document | None, classes: Classes
) -> Feed:
    """For an ONNX model, or the one input of a torch module. `own` came with it."""
    if isinstance(model, Port):
        graph, ports, model = Graph(), [model], onnx.ModelProto()
    else:
        graph, ports = Graph(opset_of(model)), graphs.ports(model)
    if given.dataset.kind is not ImageSchema:
        return _table_feed(graph, model, ports, given, classes)
    if len(ports) > 1 or 0 < len(ports[0].shape) < 4:
        raise DataError(
            f"{given.dataset.path} holds images, but the model does not take one batch of "
            f"images with four axes; its inputs are {listing(port.name for port in ports)}"
        )
    return _image_feed(graph, ports[0], image_recipe(given.preprocess, own), given.dataset.target)


def _image_feed(graph: Graph, port: Port, recipe: ImageRecipe, target: str | None) -> Feed:
    """Scale pixels, and order their channels and axes."""
    axes, count = _AXES[_layout(recipe, port)], len(recipe.mean)
    channels = np.arange(count)[:: -1 if recipe.channel_order == "bgr" else 1]
    scaling = recipe.divisor, recipe.mean, recipe.std
    divisor, mean, deviation = (np.array(each, np.float32) for each in scaling)
    if port.dtype.kind != "f" and (divisor != 1 or mean.any() or (deviation != 1).any()):
        raise SettingsError(
            f"the model takes {port.dtype} pixels, which cannot be scaled; in --preprocess, "
            'set "divisor" to 1, each mean to 0 and each std to 1'
        )
    crop = recipe.framing.crop
    schema = ImageSchema(
        size=crop[0], channels=1 if count == 1 else 3, target=target, framing=recipe.framing
    )
    tensor = graph.cast(graph.input(INPUT, np.zeros((*crop, count), np.uint8)), np.float32)
    if recipe.channel_order == "bgr":
        tensor = graph.add("Gather", tensor, channels, axis=3)
    tensor = graph.add("Div", graph.add("Sub", graph.add("Div", tensor, divisor), mean), deviation)
    tensor = graph.cast(graph.add("Transpose", tensor, perm=axes), port.dtype)

    def arrays(pixels: NDArray[Any]) -> Tensors:
        scaled = (pixels[..., channels].astype(np.float32) / divisor - mean) / deviation
        return {port.name: scaled.transpose(axes).astype(port.dtype, order="C")}

    return Feed(schema, graph, {port.name: tensor}, arrays)


def _layout(recipe: ImageRecipe, port: Port) -> str:
    """The one order of axes in which the prepared image fits the model's input."""
    height, width = recipe.framing.crop
    prepared, declared = (None, height, width, len(recipe.mean)), port.shape or (None,) * 4
    fitting = [
        layout
        for layout, axes in _AXES.items()
        if recipe.layout in (None, layout)
        and len(declared) == 4
        and all(declared[at] in (None, prepared[axes[at]]) for at in (1, 2, 3))
    ]
    if not fitting:
        shape = ", ".join(str(size or "any") for size in declared)
        raise SettingsError(
            f"the preprocessing gives images of height {height}, width {width} and "
            f"{len(recipe.mean)} channels, which do not fit the model's input of shape ({shape})"
        )
    # Under this name go torch's modules and exports from transformers, with channels first.
    if len(fitting) > 1 and port.name != TORCH_INPUT:
        raise SettingsError(
            "the model's input does not show where the channels go; in --preprocess, set "
            '"layout" to "nchw" or "nhwc"'
        )
    return fitting[0]


def _table_feed(
    graph: Graph,
    model: onnx.ModelProto,
    ports: Sequence[Port],
    given: WrapArguments,
    classes: Classes,
) -> Feed:
    """Deal a row's columns out to the inputs, in the model's own spelling and scale."""
    recipe = table_recipe(given.preprocess) or _columns_of(model, ports, given, classes)
    names = table_columns.require_columns(recipe.columns, given.dataset)
    columns, slots = ColumnTracer(names, given.dataset, graph), _slots(ports, names)
    mean, deviation = (
        np.array(recipe.mean or [0.0] * len(names)),
        np.array(recipe.std or [1.0] * len(names)),
    )
    known, tensors = _known_categories(model, slots, names), {}
    for port, places in slots.items():
        if port.dtype == object:
            coded = [columns.categories(columns.raw[at], known[names[at]], "") for at in places]
            texts = [graph.add("Gather", by_code[:, None], codes) for codes, by_code in coded]
            tensor = graph.add("Concat", *texts, axis=1)
        else:
            tensor = graph.add(
                "Sub", columns.matrix([columns.raw[at] for at in places]), mean[places]
            )
            tensor = _cast(graph, graph.add("Div", tensor, deviation[places]), port)
        tensors[port.name] = graph.add("Reshape", tensor, _shape(port, places))

    def arrays(rows: NDArray[Any]) -> Tensors:
        frame, feeds = columns.as_frame(rows), {}
        for port, places in slots.items():
            values = frame[places].to_numpy()
            if port.dtype != object:
                values = (values.astype(float) - mean[places]) / deviation[places]
            feeds[port.name] = values.astype(port.dtype, order="C").reshape(_shape(port, places))
        return feeds

    return Feed(columns.connect(given, classes), graph, tensors, arrays)


def _columns_of(
    model: onnx.ModelProto, ports: Sequence[Port], given: WrapArguments, classes: Classes
) -> TableRecipe:
    """Read the columns off a graph that holds a whole pipeline, or ask for them."""
    widths = [_width(port) for port in ports]
    if len(ports) > 1 and set(widths) == {1}:
        return TableRecipe(columns=tuple(port.name for port in ports))
    domains = {node.domain for node in model.graph.node}
    is_pipeline = len(ports) == 1 and (model.producer_name == "skl2onnx" or ML_DOMAIN in domains)
    return columns_in_file_order(given, classes, widths[0] if is_pipeline else None)


def columns_in_file_order(given: WrapArguments, classes: Classes, width: int | None) -> TableRecipe:
    """For a pipeline that takes a matrix of this width. With none, or another, it asks."""
    target = table_columns.find_target(given, (), classes)
    columns = tuple(name for name in table_columns.offered_columns(given) if name != target)
    if len(columns) != width:
        raise SettingsError(
            f"the model does not name its {f'{width} ' if width else ''}inputs; list them in its "
            "order for --preprocess (in Python, preprocess=), in this form: "
            f"{json.dumps({'columns': columns[:40]}, ensure_ascii=False)}. If they were "
            'standardised before they reached it, add "mean" and "std", with a number for each'
        )
    logger.warning(
        "The model does not name its inputs, so it gets the columns in the file's order: %s. "
        "--preprocess gives another.",
        listing(columns),
    )
    return TableRecipe(columns=columns)


def _width(port: Port) -> int | None:
    if len(port.shape) > 2:
        raise DataError(f"the model's input {port.name!r} has the shape of images, not of rows")
    return port.shape[1] if len(port.shape) == 2 else 1


def _shape(port: Port, slots: list[int]) -> list[int]:
    return [-1] if len(port.shape) == 1 else [-1, len(slots)]


def _slots(ports: Sequence[Port], names: Sequence[str]) -> dict[Port, list[int]]:
    """Deal the columns out to the inputs."""
    widths = [_width(port) or len(names) for port in ports]
    if sum(widths) != len(names):
        raise SettingsError(f"the model takes {sum(widths)} columns, but {len(names)} are listed")
    parts = np.split(np.arange(len(names)), np.cumsum(widths)[:-1])
    return {port: part.tolist() for port, part in zip(ports, parts, strict=True)}


def _cast(graph: Graph, numbers: str, port: Port) -> str:
    if port.dtype.kind != "f":  # It cannot hold a missing value or a fraction.
        graph.veto(graph.add("Not", graph.add("Equal", numbers, graph.add("Round", numbers))))
        numbers = graph.add("Where", graph.add("IsNaN", numbers), 0.0, numbers)
    return graph.cast(numbers, port.dtype)


def _known_categories(
    model: onnx.ModelProto, slots: Mapping[Port, list[int]], names: Sequence[str]
) -> dict[str, list[str]]:
    """Give each text column its own name as its value, and see which encoders that reaches."""
    text = [names[slot] for port in slots if port.dtype == object for slot in slots[port]]
    if not text:
        return {}
    encoders = [
        (node.input[0], graphs.texts(value))
        for node in model.graph.node
        for key, value in graphs.attributes(node).items()
        if key in ("cats_strings", "keys_strings")
    ]
    feeds = {
        port.name: np.array(
            [[names[slot] if port.dtype == object else 0 for slot in places]]
            * (port.shape[0] or 1),
            port.dtype,
        ).reshape(_shape(port, places))
        for port, places in slots.items()
    }
    probe = tidy(graphs.with_outputs(model, [tensor for tensor, _ in encoders]))
    arrived = Session(probe)(feeds) if encoders else {}
    known: dict[str, list[str]] = defaultdict(list)
    for tensor, categories in encoders:
        for name in set(arrived[tensor].ravel()):
            known[name] += categories
    free = [name for name in text if name not in known]
    if free:
        raise refusal(f"the model reads {listing(free)} as free text, and not as categories")
    return known
