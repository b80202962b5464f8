"""Score a whole data set, a batch at a time, through the code that serves requests."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from demur.bundle import Bundle
from demur.datasets import Dataset, class_indices, read_for_model
from demur.errors import DataError, InputError
from demur.inputs import Encoded, Input
from demur.predictor import Predictor
from demur.progress import track
from demur.runtime.model import MAX_BATCH_SIZE
from demur.selection.scores import Indices, Outcomes, Scores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    scores: Scores
    digest: int


@dataclass(frozen=True)
class ScoredData:
    """The labelled, readable part of a data set, with the model's outcomes."""

    dataset: Dataset
    rows: Indices  # For each outcome, its place in the data set.
    outcomes: Outcomes
    digests: NDArray[np.uint64]

    def count_seen(self, bundle: Bundle) -> int:
        """Count the inputs that the model was trained on."""
        return int(np.isin(self.digests, bundle.seen).sum())

    def select(self, which: Indices) -> "ScoredData":
        outcomes = Outcomes(**{name: array[which] for name, array in vars(self.outcomes).items()})
        return ScoredData(self.dataset, self.rows[which], outcomes, self.digests[which])


def score_each(predictor: Predictor, inputs: Sequence[Input]) -> Iterator[Scored | InputError]:
    """Yield a result for every input, in order. A bad input gives its error."""
    starts = range(0, len(inputs), MAX_BATCH_SIZE)
    for start in track(starts, "Scoring", len(starts)):
        batch = [predictor.try_encode(source) for source in inputs[start : start + MAX_BATCH_SIZE]]
        scores = iter(predictor.score([each for each in batch if isinstance(each, Encoded)]))
        for each in batch:
            yield Scored(next(scores), each.digest) if isinstance(each, Encoded) else each


def score_labelled(predictor: Predictor, path: Path) -> ScoredData:
    dataset = read_for_model(path, predictor.bundle.manifest.input, labelled=True)
    rows, names = dataset.labelled_rows()
    labels = dict(zip(rows, class_indices(names, predictor.classes), strict=True))
    scored: dict[int, Scored] = {}
    problems = []
    results = score_each(predictor, [dataset.inputs[row] for row in rows])
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, InputError):
            problems.append(f"{dataset.locate(row)}: {result}")
        else:
            scored[row] = result
    report_unreadable(problems, len(rows))
    return ScoredData(
        dataset=dataset,
        rows=np.array(list(scored), np.int64),
        outcomes=Outcomes.collect([s.scores for s in scored.values()], [labels[r] for r in scored]),
        digests=np.array([each.digest for each in scored.values()], np.uint64),
    )


def report_unreadable(problems: Sequence[str], total: int) -> None:
    """Warn of a few bad inputs. Many would bias whatever is made from the rest, so they stop it."""
    if not problems:
        return
    summary = f"{len(problems):,} of {total:,} inputs cannot be read"
    details = "".join(f"\n  {problem}" for problem in problems[:10])
    if len(problems) > total / 5:
        raise DataError(f"{summary}:{details}")
    logger.warning("%s and are skipped:%s", summary, details)
