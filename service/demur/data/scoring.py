"""Score a whole data set, a batch at a time, through the code that serves requests."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from demur.base.arrays import Digests, Floats, Indices
from demur.base.errors import DataError
from demur.bundle import Bundle
from demur.bundle.seen import find_seen
from demur.data import Dataset, SourceLike, class_indices, read_for_model
from demur.data.checks.groups import NO_GROUPS, find_clusters, grouped, related
from demur.data.encoding import encode_dataset, report_unreadable
from demur.data.weights import is_export, read_weights
from demur.inputs import InputWarning
from demur.runtime.predictor import Predictor
from demur.selection.reviewed import thin
from demur.selection.scores import Outcomes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredData:
    """The labelled, readable part of a data set, with the model's outcomes."""

    dataset: Dataset
    rows: Indices  # For each outcome, its place in the data set.
    outcomes: Outcomes
    digests: Digests
    warnings: Mapping[int, tuple[InputWarning, ...]] = field(default_factory=dict)  # By place.

    def count_seen(self, bundle: Bundle) -> int:
        """Count the inputs that the model was trained on."""
        return int(find_seen(bundle, self.digests).sum())

    def select(self, which: Indices) -> "ScoredData":
        outcomes = self.outcomes.select(which)
        return replace(self, rows=self.rows[which], outcomes=outcomes, digests=self.digests[which])


def score_labelled(predictor: Predictor, data: SourceLike, group: str | None = None) -> ScoredData:
    """Score labelled data as a sample of the traffic. Raises DataError if it cannot be one."""
    schema, settings = predictor.schema, predictor.bundle.manifest.settings
    ungrouped = group == NO_GROUPS or (not group and bool(settings.get("ungrouped")))
    column = None if ungrouped else group
    dataset = read_for_model(data, schema, labelled=True, group=column, classes=predictor.classes)
    dataset = grouped(dataset, schema, ungrouped=ungrouped)
    weights = read_weights(dataset)
    rows = [row for row in dataset.labelled_rows()[0] if weights[row]]
    if not rows:
        raise DataError(f"{dataset.path} has no labels besides those of complaints")
    scored = _score_rows(predictor, dataset, rows, may_be_new=is_export(dataset))
    scored = _as_sample(scored, weights)
    groups = related(find_clusters(dataset, scored.rows, scored.digests))
    return replace(scored, outcomes=replace(scored.outcomes, group=groups))


def score_beside(predictor: Predictor, scored: ScoredData) -> tuple[ScoredData, ScoredData]:
    """Score the same cases with a second model, which may know other columns and fewer classes.

    Return the cases that both can read: as they were scored, and as this model scores them.
    """
    dataset = read_for_model(
        scored.dataset.source, predictor.schema, labelled=True, classes=predictor.classes
    )
    second = _score_rows(predictor, dataset, scored.rows.tolist(), may_be_new=True)
    return scored.select(np.flatnonzero(np.isin(scored.rows, second.rows))), second


def _as_sample(scored: ScoredData, weights: Floats) -> ScoredData:
    """Thin the cases until each counts once. `weights` has one entry for each of the data's rows.

    In this order, the right and the wrong cases under any threshold both keep their due number.
    """
    outcomes = scored.outcomes
    order = np.lexsort((outcomes.u_score, outcomes.unfamiliar, outcomes.wrong))
    kept = thin(weights[scored.rows], order)
    if len(kept) < len(order):
        logger.info(
            "By their weights, these %d cases make a sample of the traffic with %d",
            len(order),
            len(kept),
        )
    return scored.select(kept)


def _score_rows(
    predictor: Predictor, dataset: Dataset, rows: Sequence[int], *, may_be_new: bool
) -> ScoredData:
    """`may_be_new` is as for `class_indices`."""
    names = [str(dataset.labels[row]) for row in rows]
    indices = class_indices(names, predictor.classes, may_be_new=may_be_new)
    labels = dict(zip(rows, indices, strict=True))
    parts, problems = [], []
    read: dict[int, tuple[InputWarning, ...]] = {}
    for chunk in encode_dataset(dataset, predictor.schema, rows, "Scoring", digests=True):
        scores, known = predictor.score(chunk.batch), [labels[row] for row in chunk.rows]
        parts.append(scores.labelled(known, digest=chunk.digests))
        problems += [f"{dataset.locate(row)}: {error}" for row, error in chunk.errors.items()]
        read.update(zip(chunk.rows, chunk.batch.warnings, strict=True))
    report_unreadable(problems, len(rows))
    outcomes = Outcomes.join(parts)
    assert outcomes.digest is not None
    return ScoredData(dataset, np.array(list(read), np.int64), outcomes, outcomes.digest, read)
