"""Run the converted model beside the original, and refuse it if they differ."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.base.arrays import Flags, Floats, Indices, Tensors
from demur.base.errors import BundleError, DataError, listing
from demur.base.progress import track
from demur.inputs import columns_of
from demur.inputs.table.columns import MISSING_CODE
from demur_training.data.examples import Examples
from demur_training.export.graph import Session
from demur_training.learners.imported.converted import USE_SCORES, Answers, Converted
from demur_training.learners.imported.graphs import INPUT, SCORES

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE, _IMAGES_AT_ONCE = 512, 16
_TOLERANCE = 1e-3  # Deep networks sum in another order, so their scores need some room.
_TIE = 1e-6
_FALSE_CODE = 2  # Of a column of booleans.
_TRIED_ALONE = 4
_MAX_UNANSWERED = 0.2
_CLEAR_DEVIATIONS = 2


@dataclass(frozen=True)
class Outputs:
    """What the model gives for the examples that it can answer."""

    examples: Indices
    tensors: Tensors  # The (n, outputs) SCORES, and perhaps the (n, width) HIDDEN.
    original: Answers
    are_probabilities: bool

    @property
    def scores(self) -> NDArray[np.float32]:
        return self.tensors[SCORES]

    @property
    def predicted(self) -> Indices:
        if self.original.predicted is not None:
            return self.original.predicted
        best: Indices = self.by_class(self.original.scores).argmax(axis=1)
        return best

    def by_class(self, scores: NDArray[Any]) -> Floats:
        """Give the first of two classes its score too, where the model has only the second's."""
        if scores.shape[1] > 1:
            return scores
        return np.hstack([1 - scores if self.are_probabilities else 0 * scores, scores])


def run_both(converted: Converted, session: Session, examples: Examples) -> Outputs:
    """Run every example through the graph and the original, and raise if they differ."""
    size = _ROWS_AT_ONCE if examples.dataset.columns else _IMAGES_AT_ONCE
    batches = np.split(np.arange(len(examples)), range(size, len(examples), size))
    rows, ours, theirs = [], [], []
    for batch in track(batches, "Comparing with the original", len(batches)):
        tensors = examples.tensors[batch]
        results = session({INPUT: tensors})
        answered = np.isfinite(results[SCORES]).all(axis=1)
        if answered.any():
            rows.append(batch[answered])
            ours.append({name: values[answered] for name, values in results.items()})
            if converted.on_own_rows:
                theirs.append(converted.on_own_rows(examples.rows[batch[answered]]))
            else:
                theirs.append(converted.original(tensors[answered]))
    _report_unanswered(examples, np.concatenate([np.empty(0, np.int64), *rows]))
    joined = {name: np.concatenate([part[name] for part in ours]) for name in ours[0]}
    scores = joined[SCORES]
    are_shares = not converted.link and bool(np.abs(scores - 0.5).max() <= 0.5 + _TOLERANCE)
    outputs = Outputs(np.concatenate(rows), joined, Answers.join(theirs), are_shares)
    _check_scores(outputs, converted, session, examples)
    check_predictions(outputs.by_class(scores).argmax(axis=1), outputs.examples, outputs, examples)
    _report_precision(outputs, converted, examples)
    return outputs


def check_predictions(
    predicted: Indices, which: Indices, outputs: Outputs, examples: Examples
) -> None:
    """Raise unless these predictions, for the examples `which`, are the original's."""
    _, ours, theirs = np.intersect1d(which, outputs.examples, return_indices=True)
    scores = outputs.by_class(outputs.original.scores)[theirs]
    predicted, own, each = predicted[ours], outputs.predicted[theirs], np.arange(len(ours))
    lead = scores[each, own] - scores[each, predicted]
    is_tied: Flags = np.abs(lead) <= _TIE * (1 + np.abs(scores).max(axis=1))
    differing = np.flatnonzero((predicted != own) & ~is_tied)
    if len(differing):
        cause = "its conversion to ONNX is not exact"
        if (own != scores.argmax(axis=1))[differing].all():
            cause = (
                "it does not predict the class that it scores highest, as with a tuned threshold"
            )
        raise BundleError(
            f"wrapping would change {len(differing):,} of the model's {len(ours):,} predictions, "
            f"first for {examples.locate(which[ours[differing[0]]])}: {cause}. {USE_SCORES}"
        )
    ties = np.count_nonzero(predicted != own)
    if ties:
        logger.warning("For %d inputs two classes tie, and rounding picks the other one", ties)


def _check_scores(
    outputs: Outputs, converted: Converted, session: Session, examples: Examples
) -> None:
    """Equal predictions from unequal scores would not stay equal on other data."""
    first = examples.tensors[outputs.examples[:_TRIED_ALONE]]
    alone = np.concatenate([session({INPUT: tensor[None]})[SCORES] for tensor in first])
    if len(_far_apart(alone, outputs.scores[:_TRIED_ALONE])):
        raise BundleError(
            "the model scores an input differently when it comes alone than in a batch: it is "
            f"random, or normalises across the batch. {USE_SCORES}"
        )
    ours, theirs = outputs.scores.astype(np.float64), outputs.original.scores
    ours = converted.link(ours) if converted.link else ours
    if ours.shape != theirs.shape:
        return
    far = _far_apart(ours, theirs)
    if len(far):
        raise BundleError(
            f"in ONNX the model's scores differ from its own for {len(far):,} inputs, first for "
            f"{examples.locate(outputs.examples[far[0]])}: one of its steps does not convert "
            f"exactly. {USE_SCORES}"
        )


def _report_precision(outputs: Outputs, converted: Converted, examples: Examples) -> None:
    if not converted.in_single_precision:
        return
    try:
        rounded = converted.in_single_precision(examples.tensors[outputs.examples])
    except DataError:  # So it is not given that.
        return
    count = np.count_nonzero(rounded.predicted != outputs.predicted)
    if count:
        logger.warning(
            "%d of %d predictions differ in float32. Demur reads this file as float64; if you give "
            "the model float32, wrap it with a DataFrame or Parquet file that has those types.",
            count,
            len(outputs.examples),
        )


def check_no_number_was_missing(
    converted: Converted, session: Session, examples: Examples, rows: Indices
) -> None:
    """Stop if the labels of these examples show that the model took a number for missing.

    The usual ones are 0, which a sparse matrix leaves out, and a mark such as -999.
    """
    assert converted.link
    link, tensors, columns = converted.link, examples.tensors[rows], columns_of(examples.schema)
    is_number = np.array([column.type == "number" for column in columns])
    is_boolean = np.array([column.type == "category" and not column.exact for column in columns])

    def brier_scores(batch: NDArray[Any]) -> Floats:
        gaps = link(session({INPUT: batch})[SCORES].astype(np.float64))
        gaps[np.arange(len(rows)), examples.labels[rows]] -= 1
        return np.asarray(np.square(gaps).sum(axis=1))

    for mark in sorted({0, np.nanmin(tensors[:, is_number], initial=0)}):
        changed = np.where(is_number & (tensors == mark), np.nan, tensors)
        if mark == 0:
            changed[is_boolean & (tensors == _FALSE_CODE)] = MISSING_CODE
        gains = brier_scores(tensors) - brier_scores(changed)
        if gains.sum() > _CLEAR_DEVIATIONS * np.linalg.norm(gains):
            raise DataError(
                f"the model fits the labels clearly better if {mark:g} counts as missing, as it "
                "does after training on a sparse matrix or with missing=, which XGBoost does not "
                f"store. If so, pass --missing {mark:g}, and otherwise --missing nan (in Python, "
                "missing=)"
            )


def _far_apart(found: NDArray[Any], expected: NDArray[Any]) -> Indices:
    room = _TOLERANCE * (1 + np.abs(expected).max(axis=1))
    return np.flatnonzero(~(np.abs(found - expected).max(axis=1) <= room))


def _report_unanswered(examples: Examples, answered: Indices) -> None:
    rest = np.setdiff1d(np.arange(len(examples)), answered)
    if not len(rest):
        return
    fields = Counter(warning.field for at in rest for warning in examples.warnings[at])
    problem = (
        f"has no answer for {len(rest):,} of {len(examples):,} inputs, first for "
        f"{examples.locate(rest[0])}"
    )
    if examples.dataset.columns:
        problem += "; it cannot take their missing values or unknown categories"
    if fields:
        problem += f" (see {listing(dict(fields.most_common()), limit=4)})"
    if len(rest) > _MAX_UNANSWERED * len(examples):
        raise DataError(f"the model {problem}")
    logger.warning("The model %s. Demur abstains on such inputs.", problem)


def report_unseen_categories(examples: Examples) -> None:
    """Warn of each column in which the data has categories that the model lacks."""
    unseen: dict[str, list[str]] = {}
    for row, warnings in zip(examples.rows.tolist(), examples.warnings, strict=True):
        for field in (each.field for each in warnings if each.code == "unseen_category"):
            unseen.setdefault(field, []).append(str(examples.dataset.columns[field][row]))
    for field, cells in unseen.items():
        logger.warning(
            "In %d rows the column %r has a category that the model does not know: %s",
            len(cells),
            field,
            listing(dict.fromkeys(cells), limit=4),
        )
