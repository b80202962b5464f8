"""From Demur's tensor to an ONNX or torch model's inputs: pixels, a matrix or single columns.

A feed has the same steps twice: in NumPy for the original model, and as nodes for the bundle.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.base.errors import DataError, SettingsError, listing
from demur.inputs import ImageSchema
from demur_training.export.graph import ML_DOMAIN, Graph, tidy
from demur_training.learners.imported import graphs, table_columns
from demur_training.learners.imported.converted import WrapArguments, refusal
from demur_training.learners.imported.graphs import INPUT, Port, Session
from demur_training.learners.imported.preprocessing import ImageRecipe, TableRecipe
from demur_training.learners.imported.table_columns import BOOLEANS, Vocabulary

logger = logging.getLogger(__name__)

_AXES = {"nchw": (0, 3, 1, 2), "nhwc": (0, 1, 2, 3)}


class ImageFeed:
    """Scales pixels, and orders their channels and axes."""

    def __init__(self, recipe: ImageRecipe, port: Port, target: str | None) -> None:
        self._recipe = recipe
        self._port = port
        self._axes = _AXES[_layout(recipe, port)]
        channels = len(recipe.mean)
        self._channels = np.arange(channels)[:: -1 if recipe.channel_order == "bgr" else 1]
        self._steps = [np.array(v, np.float32) for v in (recipe.divisor, recipe.mean, recipe.std)]
        is_scaled = recipe.divisor != 1 or any(recipe.mean) or set(recipe.std) != {1}
        if is_scaled and port.dtype.kind != "f":
            raise SettingsError(
                f"the model takes {port.dtype} pixels, which cannot be scaled; in --preprocess, "
                'set "divisor" to 1, each mean to 0 and each std to 1'
            )
        self.schema = ImageSchema(
            size=recipe.framing.crop[0],
            channels=1 if channels == 1 else 3,
            target=target,
            framing=recipe.framing,
        )

    def arrays(self, pixels: NDArray[Any]) -> dict[str, NDArray[Any]]:
        divisor, mean, deviation = self._steps
        scaled = (pixels[..., self._channels].astype(np.float32) / divisor - mean) / deviation
        return {self._port.name: scaled.transpose(self._axes).astype(self._port.dtype, order="C")}

    def nodes(self, graph: Graph) -> dict[str, str]:
        tensor = graph.cast(INPUT, np.float32)
        if self._recipe.channel_order == "bgr":
            tensor = graph.add("Gather", tensor, self._channels, axis=3)
        for operator, operand in zip(("Div", "Sub", "Div"), self._steps, strict=True):
            tensor = graph.add(operator, tensor, operand)
        turned = graph.add("Transpose", tensor, perm=self._axes)
        return {self._port.name: graph.cast(turned, self._port.dtype)}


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
    # Exports from transformers leave every axis free; its processors put channels first.
    if len(fitting) > 1 and port.name != "pixel_values":
        raise SettingsError(
            "the model's input does not show where the channels go; in --preprocess, set "
            '"layout" to "nchw" or "nhwc"'
        )
    return fitting[0]


class TableFeed:
    """Deals a row's columns out to the inputs, in the model's own spelling and scale."""

    def __init__(
        self,
        recipe: TableRecipe,
        ports: Sequence[Port],
        given: WrapArguments,
        classes: Sequence[object] | None,
        model: onnx.ModelProto | None,
    ) -> None:
        names = table_columns.require_columns(recipe.columns, given.dataset)
        self._slots = _slots(ports, names)
        self._names = names
        self._mean = np.array(recipe.mean or [0.0] * len(names))
        self._deviation = np.array(recipe.std or [1.0] * len(names))
        used = {
            n: BOOLEANS if table_columns.holds_booleans(n, given.dataset) else None for n in names
        }
        if model and any(port.dtype == object for port in ports):
            used |= _vocabularies(model, self._slots, names)
        self._used = used
        self.schema = table_columns.table_schema(
            given, table_columns.find_target(given, names, classes), used
        )

    def arrays(self, rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
        feeds = {}
        for port, slots in self._slots.items():
            values = np.stack([self._values(rows, self._names[slot]) for slot in slots], axis=1)
            if port.dtype != object:
                values = (values.astype(float) - self._mean[slots]) / self._deviation[slots]
            feeds[port.name] = values.astype(port.dtype).reshape(_shape(port, slots))
        return feeds

    def nodes(self, graph: Graph) -> dict[str, str]:
        feeds = {}
        for port, slots in self._slots.items():
            names = [self._names[slot] for slot in slots]
            if any(map(self._used.get, names)):
                parts = [self._column(graph, name, port) for name in names]
                tensor = graph.add("Concat", *parts, axis=1)
            else:
                tensor = graph.add("Gather", INPUT, list(map(self._place, names)), axis=1)
            if port.dtype != object:
                centred = graph.add("Sub", tensor, self._mean[slots])
                tensor = _cast(graph, graph.add("Div", centred, self._deviation[slots]), port)
            feeds[port.name] = graph.add("Reshape", tensor, _shape(port, slots))
        return feeds

    def _place(self, name: str) -> int:
        return self.schema.names.index(name)

    def _values(self, rows: NDArray[Any], name: str) -> NDArray[Any]:
        entries, vocabulary = rows[:, self._place(name)], self._used[name]
        return vocabulary.by_code[entries.astype(int)] if vocabulary else entries

    def _column(self, graph: Graph, name: str, port: Port) -> str:
        entries = graph.add("Gather", INPUT, [self._place(name)], axis=1)
        vocabulary = self._used[name]
        if not vocabulary:
            return entries
        values = vocabulary.by_code if port.dtype == object else vocabulary.by_code.astype(float)
        return graph.add("Gather", values, graph.cast(entries, np.int64))


def columns_of(
    model: onnx.ModelProto,
    ports: Sequence[Port],
    given: WrapArguments,
    classes: Sequence[object] | None,
) -> TableRecipe:
    """Read the columns off a graph that holds a whole pipeline, or ask for them."""
    widths = [_width(port) for port in ports]
    if len(ports) > 1 and set(widths) == {1}:
        return TableRecipe(columns=tuple(port.name for port in ports))
    is_pipeline = model.producer_name == "skl2onnx" or any(
        node.domain == ML_DOMAIN for node in model.graph.node
    )
    return columns_in_file_order(
        given, classes, widths[0] if is_pipeline and len(ports) == 1 else None
    )


def columns_in_file_order(
    given: WrapArguments, classes: Sequence[object] | None, width: int | None
) -> TableRecipe:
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


def _vocabularies(
    model: onnx.ModelProto, slots: Mapping[Port, list[int]], names: Sequence[str]
) -> dict[str, Vocabulary]:
    """Give each text column its own name as its value, and see which encoders that reaches."""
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
    text = [names[slot] for port in slots if port.dtype == object for slot in slots[port]]
    free = [name for name in text if name not in known]
    if free:
        raise refusal(f"the model reads {listing(free)} as free text, and not as categories")
    return {name: Vocabulary.of(name, known[name], missing="") for name in text}
