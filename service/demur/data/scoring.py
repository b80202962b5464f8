"""Score a whole data set, a batch at a time, through the code that serves requests."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur.base.arrays import Digests, Floats, Indices
from demur.base.errors import DataError, InputError
from demur.bundle import Bundle
from demur.contract.decision import Decision
from demur.data import Dataset, class_indices, read_for_model
from demur.data.encoding import Identified, encode_in_chunks, report_unreadable
from demur.data.weights import is_export, read_weights, thin
from demur.runtime.deployment import Deployment
from demur.runtime.predictor import Predictor
from demur.selection.scores import Outcomes, Scores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredChunk:
    inputs: Sequence[Identified | InputError]
    scores: Scores | None  # Of the inputs that can be read, if there are any.

    def decisions(self, deployment: Deployment, ids: Sequence[str | None]) -> list[Decision]:
        """Return one for each input that can be read. `ids` are those of all the inputs."""
        if self.scores is None:
            return []
        pairs = zip(self.inputs, ids, strict=True)
        read = [(each.encoded.warnings, id) for each, id in pairs if isinstance(each, Identified)]
        warnings, read_ids = zip(*read, strict=True)
        return deployment.decide(self.scores).objects(warnings, read_ids, [False] * len(read))


@dataclass(frozen=True)
class ScoredData:
    """The labelled, readable part of a data set, with the model's outcomes."""

    dataset: Dataset
    rows: Indices  # For each outcome, its place in the data set.
    outcomes: Outcomes
    digests: Digests

    def count_seen(self, bundle: Bundle) -> int:
        """Count the inputs that the model was trained on."""
        return int(np.isin(self.digests, bundle.seen).sum())

    def select(self, which: Indices) -> "ScoredData":
        outcomes = self.outcomes.select(which)
        return ScoredData(self.dataset, self.rows[which], outcomes, self.digests[which])


def score_in_chunks(
    predictor: Predictor, dataset: Dataset, rows: Sequence[int], *, find_twins: bool = True
) -> Iterator[ScoredChunk]:
    """Score the rows, in order. A bad input gives its error."""
    schema = predictor.schema
    for batch in encode_in_chunks(dataset, schema, rows, "Scoring", find_twins=find_twins):
        usable = [each.encoded for each in batch if isinstance(each, Identified)]
        yield ScoredChunk(batch, predictor.score(usable) if usable else None)


def score_labelled(predictor: Predictor, path: Path, group: str | None = None) -> ScoredData:
    """Score labelled data as a sample of the traffic. Raises DataError if it cannot be one."""
    dataset = read_for_model(path, predictor.schema, labelled=True, group=group)
    weights = read_weights(dataset)
    rows = [row for row in dataset.labelled_rows()[0] if weights[row]]
    if not rows:
        raise DataError(f"{path} has no labels besides those of complaints")
    return _as_sample(_score_rows(predictor, dataset, rows, may_be_new=is_export(dataset)), weights)


def score_beside(predictor: Predictor, scored: ScoredData) -> tuple[ScoredData, ScoredData]:
    """Score the same cases with a second model, which may know other columns and fewer classes.

    Return the cases that both can read: as they were scored, and as this model scores them.
    """
    dataset = read_for_model(scored.dataset.path, predictor.schema, labelled=True)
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
    parts: list[Scores] = []
    digests: dict[int, int] = {}
    problems, remaining = [], iter(rows)
    for chunk in score_in_chunks(predictor, dataset, rows):
        parts += [chunk.scores] if chunk.scores else []
        for each, row in zip(chunk.inputs, remaining, strict=False):
            if isinstance(each, InputError):
                problems.append(f"{dataset.locate(row)}: {each}")
            else:
                digests[row] = each.digest
    report_unreadable(problems, len(rows))
    return ScoredData(
        dataset=dataset,
        rows=np.array(list(digests), np.int64),
        outcomes=Scores.join(parts).labelled([labels[row] for row in digests]),
        digests=np.array(list(digests.values()), np.uint64),
    )
