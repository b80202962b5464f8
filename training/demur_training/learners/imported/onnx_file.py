"""A model in an ONNX file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.base.errors import SettingsError
from demur_training.export.graph import Session
from demur_training.learners.imported import graphs
from demur_training.learners.imported.class_names import named_in
from demur_training.learners.imported.converted import Answers, Converted, WrapArguments, refusal
from demur_training.learners.imported.feeds import Feed, feed_for
from demur_training.learners.imported.preprocessing import Document


def from_onnx(path: Path, given: WrapArguments) -> Converted:
    """Load the file, and put the preprocessing ahead of its graph."""
    model = _load(path)
    own = None if given.dataset.columns else Document.beside(path)
    classes = graphs.class_labels(model) or named_in(given.preprocess) or named_in(own)
    feed = feed_for(model, given, own, classes)
    return feed.ahead_of(model, "an ONNX file", classes, _runner(model, feed))


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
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
