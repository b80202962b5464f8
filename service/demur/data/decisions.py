"""Decide on a whole data set, and give the decisions as columns, for a file or a DataFrame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demur.base.errors import DataError
from demur.contract.decision import Decision, Failure
from demur.data import Dataset, read_for_model
from demur.data.encoding import Chunk, encode_dataset
from demur.inputs import Batch
from demur.inputs.table.frames import is_frame
from demur.runtime.deployment import Decided, Deployment

# A missing number is NaN. Any other column holds objects, and None for what is missing.
Columns = dict[str, NDArray[Any]]

_NO_INPUTS = Chunk([], Batch.of([]), {}, np.empty(0, np.uint64))


@dataclass(frozen=True)
class DecidedChunk:
    """An unbroken run of a data set's inputs."""

    places: range
    encoded: Chunk
    decided: Decided  # Of those that can be read.

    def results(self, ids: Sequence[str | None], *, details: bool) -> list[Decision | Failure]:
        """`ids` are those of the whole data set."""
        rows, errors = self.encoded.rows, self.encoded.errors
        warnings, own_ids = self.encoded.batch.warnings, [ids[row] for row in rows]
        decisions = iter(self.decided.objects(warnings, own_ids, [details] * len(rows)))
        return [
            Failure.of(errors[row], ids[row]) if row in errors else next(decisions)
            for row in self.places
        ]

    def columns(self, *, details: bool) -> Columns:
        """An input that cannot be read has an `error`, and nothing else."""
        decided, scores = self.decided, self.decided.scores
        model, read = decided.deployment.model, np.array(self.encoded.rows, int) - self.places.start
        classes = np.array([*model.classes, None], object)

        def objects(values: ArrayLike) -> NDArray[np.object_]:
            column = np.full(len(self.places), None)
            column[read] = values
            return column

        def numbers(values: ArrayLike, *, is_score: bool = True) -> NDArray[np.float64]:
            column = np.full(len(self.places), np.nan)
            column[read] = np.where(scores.valid, values, np.nan) if is_score else values
            return column

        warnings = [
            "; ".join(f"{each.code}: {each.field}" for each in found) if found else ""
            for found in self.encoded.batch.warnings
        ]
        columns: Columns = {
            "prediction": objects(classes[np.where(decided.answered, decided.label, -1)]),
            "abstained": objects(~decided.answered),
            "reason": objects(decided.reason),
            "u_score": numbers(scores.u_score),
            "mc_variance": numbers(scores.mc_variance),
            "confidence": numbers(scores.confidence),
            "best_candidate": objects(classes[scores.predicted]),
            "warnings": objects(np.array(warnings, object)),
            "threshold": numbers(decided.threshold, is_score=False),
            "model_version": objects(model.version),
            "error": np.full(len(self.places), None),
        }
        for row, error in self.encoded.errors.items():
            columns["error"][row - self.places.start] = str(error)
        for index, label in enumerate(model.classes if details else ()):
            columns[f"probability_{label}"] = numbers(scores.probabilities[:, index])
        return columns


def decide_dataset(deployment: Deployment, dataset: Dataset) -> Iterator[DecidedChunk]:
    model, start = deployment.model, 0
    for chunk in encode_dataset(
        dataset, model.schema, range(len(dataset)), "Scoring", digests=False
    ):
        places = range(start, start + len(chunk.rows) + len(chunk.errors))
        start = places.stop
        decided = deployment.decide(model.score(chunk.batch), may_audit=False)
        yield DecidedChunk(places, chunk, decided)


def decide_frame(deployment: Deployment, frame: Any, *, details: bool) -> Any:
    """Return a DataFrame of the same library, with the same index if that has one."""
    if not is_frame(frame):
        kind = type(frame).__name__
        raise DataError(f"predict_frame takes a DataFrame of pandas or Polars, not {kind}")
    model = deployment.model
    if frame.shape[0]:
        dataset = read_for_model(frame, model.schema, labelled=False)
        chunks = list(decide_dataset(deployment, dataset))
    else:  # Such as a partition that a filter has emptied.
        chunks = [DecidedChunk(range(0), _NO_INPUTS, deployment.decide(model.score([])))]
    parts = [chunk.columns(details=details) for chunk in chunks]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return _as_pandas(columns, frame) if hasattr(frame, "index") else _as_polars(columns)


def _as_pandas(columns: Columns, like: Any) -> Any:
    import pandas as pd

    # Typed, so that a column has one type even where it is all missing.
    types = {name: "string" for name, column in columns.items() if column.dtype == object}
    return pd.DataFrame(columns, like.index).astype(types | {"abstained": "boolean"})


def _as_polars(columns: Columns) -> Any:
    import polars as pl

    def series(name: str, column: NDArray[Any]) -> pl.Series:
        if column.dtype != object:
            return pl.Series(name, column, nan_to_null=True)
        return pl.Series(name, column.tolist(), pl.Boolean if name == "abstained" else pl.String)

    return pl.DataFrame([series(name, column) for name, column in columns.items()])
