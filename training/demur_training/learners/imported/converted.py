"""What every kind of model is given, and what it becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.base.arrays import Floats, Indices
from demur.base.errors import SettingsError
from demur.data import Dataset
from demur.inputs import InputSchema
from demur_training.data.options import Options
from demur_training.learners.imported.graphs import Linear
from demur_training.learners.imported.preprocessing import Document

USE_SCORES = (
    "Any model can be wrapped by its scores. For the held-out rows X and their labels y, run "
    "`scores = pandas.DataFrame(model.predict_proba(X), columns=model.classes_)` and "
    "`scores.assign(label=list(y)).to_csv('scores.csv', index=False)`, and then "
    "`demur wrap --scores scores.csv --target label --out DIR`"
)
OTHER_THRESHOLD = (
    "does not predict the class that it finds likeliest, as Demur does, so wrapping would change "
    "its predictions. Demur favours a class by a policy: "
    "`demur policy --review-cost 1 --error-cost 2 --miss-cost LABEL=20`"
)


def refusal(cause: str) -> SettingsError:
    """For a model that cannot be converted."""
    return SettingsError(f"{cause}. {USE_SCORES}")


@dataclass(frozen=True)
class WrapArguments:
    """What the user gave `wrap` beside the model."""

    dataset: Dataset  # A table's target may be unknown yet, and then is among its columns.
    options: Options
    preprocess: Document | None
    classes: Sequence[object] | None
    missing: float | None = None  # The number that XGBoost took for missing.


class Answers(NamedTuple):
    """What the original model says of n inputs."""

    scores: Floats  # (n, outputs)
    predicted: Indices | None = None  # Where it gives a prediction beside its scores.

    @classmethod
    def of(cls, scores: NDArray[Any], rows: int, predicted: Indices | None = None) -> Self:
        return cls(np.asarray(scores, np.float64).reshape(rows, -1), predicted)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        predicted = [part.predicted for part in parts if part.predicted is not None]
        scores = np.concatenate([part.scores for part in parts])
        return cls(scores, np.concatenate(predicted) if predicted else None)


@dataclass(frozen=True)
class Converted:
    """A model of any origin, as one ONNX graph that takes Demur's tensor."""

    kind: str  # In words, for the report.
    schema: InputSchema  # Without the ranges, which come from the data.
    graph: onnx.ModelProto  # From `input` to `scores` and, with a last layer, `hidden`.
    last_layer: Linear | None
    classes: Sequence[object] | None  # As the model names them, in the order of its outputs.
    original: Callable[[NDArray[Any]], Answers]  # The model itself, on a batch of Demur's tensors.
    # The same on the user's DataFrame, by place, which owes nothing to Demur's reading.
    on_own_rows: Callable[[Indices], Answers] | None = None
    # `original` on the same numbers in float32, where the data does not say which it is given.
    in_single_precision: Callable[[NDArray[Any]], Answers] | None = None
    # Where the graph's scores are not those of `original`: from the first to the second.
    link: Callable[[Floats], Floats] | None = None
    may_hide_missing: bool = False  # Whether it may have taken a number for missing, and not say.
