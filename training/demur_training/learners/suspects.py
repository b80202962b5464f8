"""Find the examples whose labels a learner disbelieves most."""

import csv
import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from demur.base.arrays import Flags, Floats, Indices
from demur.data.csv_output import csv_cell
from demur_training.data.examples import Examples
from demur_training.learners.learner import Fit

logger = logging.getLogger(__name__)

SUSPECTS = "mislabelled.csv"

_AT_ONCE = 1024
_SHARE_BATCHES = 4
_TINY = 1e-30
_LOGGED = 5


@dataclass(frozen=True)
class Suspects:
    """For each example: the best class other than its label, and how likely each of them is."""

    examples: Indices
    rival: Indices
    label_probability: Floats
    rival_probability: Floats
    # The log of how much more it looks like the rival than like its label, as those classes go.
    doubt: Floats

    @property
    def is_doubted(self) -> Flags:
        """A rare class is seldom the likeliest even for its own members, so that is not enough."""
        return (self.rival_probability > self.label_probability) & (self.doubt > 0)

    @property
    def doubted(self) -> "Suspects":
        return self.select(np.flatnonzero(self.is_doubted))

    def select(self, which: Indices) -> "Suspects":
        return Suspects(**{name: array[which] for name, array in vars(self).items()})


def rank_suspects(fits: Sequence[Fit], examples: Indices, labels: Indices) -> Suspects:
    """Judge each example by a fit that did not train on it, where there is one. Worst first."""
    final, trained_on = fits[-1], fits[-1].rows.train
    judge = partial(_judge, labels=labels, shares=_class_shares(final, examples))
    unseen = [judge(fit, np.intersect1d(fit.rows.validation, examples)) for fit in fits]
    rest = np.setdiff1d(examples, np.concatenate([fit.rows.validation for fit in fits]))
    unseen.append(judge(final, np.setdiff1d(rest, trained_on)))
    groups = [_join(unseen), judge(final, np.intersect1d(rest, trained_on))]
    # A fit doubts its own training examples less, so the two groups are merged by quantile.
    quantiles = [(rankdata(-group.doubt) - 0.5) / max(len(group.doubt), 1) for group in groups]
    return _join(groups).select(np.argsort(np.concatenate(quantiles), kind="stable"))


def suspects_as_csv(suspects: Suspects, data: Examples) -> bytes:
    """The content of `mislabelled.csv`."""
    columns = {
        "id": [data.dataset.ids[row] for row in data.rows[suspects.examples].tolist()],
        "label": [data.classes[label] for label in data.labels[suspects.examples]],
        "suggested": [data.classes[label] for label in suspects.rival],
        "label_probability": suspects.label_probability.round(4).tolist(),
        "suggested_probability": suspects.rival_probability.round(4).tolist(),
    }
    text = io.StringIO()
    rows = (map(csv_cell, row) for row in zip(*columns.values(), strict=True))
    csv.writer(text).writerows([columns, *rows])
    return text.getvalue().encode(errors="backslashreplace")  # A file's name may be no Unicode.


def log_suspects(suspects: Suspects, data: Examples, path: Path) -> None:
    """Show the worst few."""
    count = len(suspects.examples)
    if count:
        logger.info("Most likely to be mislabelled, of %s listed in %s:", f"{count:,}", path)
    for example, rival in zip(suspects.examples[:_LOGGED], suspects.rival, strict=False):
        place, label = data.locate(example), data.classes[data.labels[example]]
        logger.info("  %s is labelled %r, but looks like %r", place, label, data.classes[rival])


def _class_shares(fit: Fit, examples: Indices) -> Floats:
    """(classes,): how common each is by the fit's beliefs, which wrong labels sway less."""
    sample = np.random.default_rng(0).permutation(examples)[: _SHARE_BATCHES * _AT_ONCE]
    batches = np.split(sample, range(_AT_ONCE, len(sample), _AT_ONCE))
    totals = [fit.label_beliefs(batch).sum(axis=0, dtype=float) for batch in batches]
    shares: Floats = np.sum(totals, axis=0) / len(sample)
    return shares + _TINY


def _judge(fit: Fit, examples: Indices, labels: Indices, shares: Floats) -> Suspects:
    rival = np.empty(len(examples), np.int64)
    own = np.empty(len(examples))
    other = np.empty(len(examples))
    for start in range(0, len(examples), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        beliefs = fit.label_beliefs(examples[part])
        is_label = np.arange(beliefs.shape[1]) == labels[examples[part], None]
        rivals = np.where(is_label, -1, beliefs)
        own[part] = beliefs[is_label]
        other[part], rival[part] = rivals.max(axis=1), rivals.argmax(axis=1)
    odds = (other + _TINY) / (own + _TINY)
    doubt = np.log(odds * shares[labels[examples]] / shares[rival])
    return Suspects(examples, rival, own, other, doubt)


def _join(parts: Sequence[Suspects]) -> Suspects:
    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return Suspects(*map(np.concatenate, fields))
