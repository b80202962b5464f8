"""A model in an ONNX file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.base.errors import DataError, SettingsError, listing
from demur.inputs import ImageSchema, TableSchema
from demur_training.export.graph import Graph, opset_of
from demur_training.learners.imported import graphs
from demur_training.learners.imported.class_names import named_in
from demur_training.learners.imported.converted import Answers, Converted, WrapArguments, refusal
from demur_training.learners.imported.feeds import ImageFeed, TableFeed, columns_of
from demur_training.learners.imported.graphs import INPUT, Linear, Session
from demur_training.learners.imported.preprocessing import Document, image_recipe, table_recipe

Feed = ImageFeed | TableFeed
Classes = Sequence[object] | None


def from_onnx(path: Path, given: WrapArguments) -> Converted:
    """Load the file, and put the preprocessing ahead of its graph."""
    model = _load(path)
    feed, classes = _FEEDS[given.dataset.kind](model, path, given)
    original = _runner(model, feed)
    return Converted("an ONNX file", feed.schema, *behind(feed, model), classes, original)


def _table_feed(model: onnx.ModelProto, path: Path, given: WrapArguments) -> tuple[Feed, Classes]:
    inputs, classes = graphs.ports(model), graphs.class_labels(model)
    recipe = table_recipe(given.preprocess) or columns_of(model, inputs, given, classes)
    return TableFeed(recipe, inputs, given, classes, model), classes


def _image_feed(model: onnx.ModelProto, path: Path, given: WrapArguments) -> tuple[Feed, Classes]:
    inputs = graphs.ports(model)
    if len(inputs) > 1 or 0 < len(inputs[0].shape) < 4:
        raise DataError(
            f"{given.dataset.path} holds images, but the model does not take one batch of "
            f"images with four axes; its inputs are {listing(port.name for port in inputs)}"
        )
    own = Document.beside(path)
    feed = ImageFeed(image_recipe(given.preprocess, own), inputs[0], given.dataset.target)
    return feed, graphs.class_labels(model) or named_in(given.preprocess) or named_in(own)


_FEEDS = {TableSchema: _table_feed, ImageSchema: _image_feed}


def behind(feed: Feed, model: onnx.ModelProto) -> tuple[onnx.ModelProto, Linear | None]:
    """Return the model behind its preprocessing, for any batch size, and its last layer."""
    graph = Graph(opset_of(model))
    graph.input(INPUT, feed.schema.synthetic(np.random.default_rng(0)).tensor)
    ends = graphs.attach(graph, model, feed.nodes(graph))
    whole, size = graphs.conclude(graph, ends), graphs.fixed_batch_size(model)
    return graphs.in_batches_of(size, whole) if size else whole, ends.last_layer


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except Exception:  # Protocol Buffers' own, for a file of another kind.
        model = onnx.ModelProto()
    if not model.graph.node:
        raise refusal(
            f"{path} is not an ONNX model, nor one of LightGBM, XGBoost or CatBoost. For a torch "
            "module, load it in Python and call demur_training.wrap(model, data)"
        )
    graphs.check_size(sum(map(_bytes_of, model.graph.initializer)))
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise SettingsError(f"cannot read the weights that lie beside {path}: {error}") from error
    return model


def _bytes_of(tensor: onnx.TensorProto) -> int:
    return (
        int(np.prod(tensor.dims)) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    )


def _runner(model: onnx.ModelProto, feed: Feed) -> Callable[[NDArray[Any]], Answers]:
    """Run the file as it came."""
    session, size = Session(model), graphs.fixed_batch_size(model)
    scores_name, label_name = graphs.scores_output(model), graphs.label_output(model)
    labels = graphs.class_labels(model)

    def run_batch(batch: NDArray[Any]) -> Answers:
        outputs = session(feed.arrays(batch))
        scores, predicted = outputs[scores_name], None
        if labels and isinstance(scores, list):  # A ZipMap's dictionaries.
            scores = [[row[label] for label in labels] for row in scores]
        if labels and label_name:
            places = {str(label): place for place, label in enumerate(labels)}
            predicted = np.array([places.get(str(x), -1) for x in outputs[label_name].ravel()])
        return Answers.of(scores, len(batch), predicted)

    def run(rows: NDArray[Any]) -> Answers:
        if not size:
            return run_batch(rows)
        places = np.arange(-(-len(rows) // size) * size).reshape(-1, size) % len(rows)
        scores, predicted = Answers.join([run_batch(rows[batch]) for batch in places])
        return Answers(scores[: len(rows)], None if predicted is None else predicted[: len(rows)])

    return run
