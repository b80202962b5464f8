"""Decide what each example is for, with each cluster of examples kept on one side.

Splits are at random or in file order. Validation, unlabelled or added data may stand beside them.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from demur.base.arrays import Flags, Indices
from demur.base.errors import DataError, listing
from demur.data.checks import Inspected
from demur.data.checks.repeats import in_conflict
from demur.inputs import columns_of

logger = logging.getLogger(__name__)

_MIN_CLUSTERS = 20
_FEW_CALIBRATION_CASES = 100
TRUSTED_FOLDS = 2  # Each costs a fit on all the training data, however little it holds out.

_ENOUGH_CALIBRATION_CASES = 2000

# A miss rate of 5% needs 59 cases if none is missed, and 93 if one is. Rounding may cost one.
_FEWEST_OF_A_CLASS = 60
_ENOUGH_OF_A_CLASS = 94
_MOST_CALIBRATION_SHARE = 0.25
_MOST_CALIBRATION_CASES = 100_000
_MOST_GIVEN_UP = 1 / 3  # Of the training data, to keep it apart from calibration cases.


@dataclass(frozen=True)
class Fold:
    """The rows of one fit. It learns from `train`, and may use `validation` to choose."""

    train: Indices
    validation: Indices
    name: str = "Training"  # For progress bars and checkpoints.


@dataclass(frozen=True)
class Split:
    """Calibration examples choose nothing. All learning and choosing happens within the pool."""

    calibration: Indices
    pool: Indices
    _rank: Indices  # For the pool: clusters numbered by class, and at random within a class.
    blocks: int = 10  # For a split in order: the pool is cut into so many.

    def folds(self, count: int) -> list[Fold]:
        """Deal the pool's clusters out like cards, which stratifies each fold."""
        hand = self._rank % count
        return [Fold(self.pool[hand != k], self.pool[hand == k]) for k in range(count)]

    def placed(self, places: Indices) -> Self:
        """The same split, of examples that stand at these places in a larger set."""
        return replace(self, calibration=places[self.calibration], pool=places[self.pool])


class OrderedSplit(Split):
    """Clusters are numbered as they first appear."""

    def folds(self, count: int) -> list[Fold]:
        """Validate on each of the last blocks, latest first, and train only on what precedes it."""
        block = self._rank * self.blocks // (self._rank.max() + 1)
        return [
            Fold(self.pool[: np.argmax(block == k)], self.pool[block == k])
            for k in range(self.blocks - 1, 0, -1)[:count]
        ]


def calibration_size(clusters: int) -> int:
    """Coverage lands within about 0.5 / sqrt(size) of its target, so small data gives more."""
    return round(min(max(min(0.15 * clusters, 2000), 0.1 * clusters), 10_000))


def _size_for_rare_classes(labels: Indices) -> int:
    """Return how many of these clusters give each rare class enough cases for a miss rate.

    Calibration grows as a whole. Taking more of one class alone would leave training with a wrong
    idea of how rare it is.
    """
    counts = np.bincount(labels[labels >= 0])
    counts = counts[counts > 0]
    most = min(_MOST_CALIBRATION_SHARE, _MOST_CALIBRATION_CASES / len(labels))
    is_rare = counts < len(labels) / (2 * max(len(counts), 1))
    within_reach = counts[is_rare & (most * counts >= _FEWEST_OF_A_CLASS)]
    if not len(within_reach):
        return 0
    return math.ceil(len(labels) * min(most, _ENOUGH_OF_A_CLASS / within_reach.min()))


def split_examples(
    data: Inspected,
    *,
    ordered: bool,
    seed: int,
    size: Callable[[int], int] | None = calibration_size,
) -> Split:
    """`size` says how many of a number of clusters go to calibration, with all their cases."""
    count = len(np.unique(data.clusters))
    if count < _MIN_CLUSTERS:
        what = f"groups by {data.dataset.group!r}" if data.dataset.group else "inputs"
        raise DataError(
            f"there are only {count} different {what}; training and calibration need at least "
            f"{_MIN_CLUSTERS}, and hundreds to be of use"
        )
    random = np.random.default_rng(seed)
    # A random member speaks for each cluster, since members may differ in their labels.
    shuffled = random.permutation(len(data))
    member = shuffled[np.unique(data.clusters[shuffled], return_index=True)[1]]
    # Any even draw from this order has its share of each class, and of those who come often.
    order = np.lexsort((random.random(count), np.bincount(data.clusters), data.labels[member]))

    calibration, pool = no_rows(), np.arange(len(data))
    if size:
        wanted = max(size(count), _size_for_rare_classes(data.labels[member]))
        held = _in_order(data, wanted) if ordered else _at_random(data, order, wanted, random)
        calibration, pool = held
    pool = pool[data.labels[pool] >= 0]
    if ordered:
        order = np.argsort(np.unique(data.clusters, return_index=True)[1])
    rank = np.unique(np.argsort(order)[data.clusters[pool]], return_inverse=True)[1]
    return (OrderedSplit if ordered else Split)(calibration, pool, rank)


def _at_random(
    data: Inspected, order: Indices, wanted: int, random: np.random.Generator
) -> tuple[Indices, Indices]:
    """Return the calibration cases and the pool."""
    labels, clusters = data.labels, data.clusters
    step = len(order) / wanted
    held = np.zeros(len(order), np.bool_)
    held[order[np.arange(random.uniform(0, step), len(order), step).astype(int)]] = True
    for label in np.setdiff1d(labels, labels[~held[clusters]]):  # Every class must be learned.
        held[clusters[np.argmax(labels == label)]] = False
    return np.flatnonzero(held[clusters] & ~_disputed(data)), np.flatnonzero(~held[clusters])


def _in_order(data: Inspected, wanted: int) -> tuple[Indices, Indices]:
    """The newest cases all calibrate, so that those who come often are among them."""
    last = len(data) - 1 - np.unique(data.clusters[::-1], return_index=True)[1]
    cut = np.sort(last)[-wanted - 1] + 1
    pool = np.flatnonzero(last[data.clusters] < cut)
    calibration = cut + np.flatnonzero(~_disputed(data)[cut:])
    _check_is_in_time_order(data, pool, calibration)
    if len(pool) < cut:
        logger.warning("Not using %d earlier inputs of the groups that calibrate", cut - len(pool))
    return calibration, pool


def _disputed(data: Inspected) -> Flags:
    """One image under two labels is a filing error. Equal rows may well have unequal outcomes."""
    return in_conflict(data.digests, data.labels) & data.dataset.kind.repeats_are_copies


def _check_is_in_time_order(data: Inspected, pool: Indices, calibration: Indices) -> None:
    late = data.labels[calibration]
    is_new = ~np.isin(late, data.labels[pool]) & (late >= 0)
    if np.count_nonzero(np.diff(data.labels)) < len(data.classes) or 2 * is_new.sum() > len(late):
        raise DataError("--split ordered needs rows from oldest to newest, not sorted by label")
    if is_new.any():
        names = listing(data.classes[label] for label in np.unique(late[is_new]))
        logger.warning("These classes come too late in the file to be learned: %s", names)
    rows, columns = data.rows[:: len(data) // 1000 + 1].tolist(), data.dataset.columns
    dates = {
        column.name: [column.read(columns[column.name][row]) for row in rows]
        for column in columns_of(data.schema)
        if column.type == "date"
    }
    if dates and not any(map(_rises, dates.values())):
        logger.warning(
            "--split ordered takes the last rows for the newest, but the dates in %s do not rise",
            listing(dates),
        )


def _rises(days: list[float | None]) -> bool:
    steps = np.diff([day for day in days if day is not None])
    return bool(np.sum(steps < 0) <= 0.05 * np.count_nonzero(steps))


def no_rows() -> Indices:
    """An empty set of rows."""
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Sources:
    """The places of the examples that came from each of the user's data sets."""

    training: Indices
    validation: Indices | None = None
    unlabeled: Indices = field(default_factory=no_rows)
    added: Indices = field(default_factory=no_rows)  # Labelled, but no sample of the traffic.
    calibration: Indices | None = None  # A sample of the traffic that is for nothing else.


@dataclass(frozen=True)
class Roles:
    """What each example is for."""

    split: Split  # Of the validation data, if there is any, and else of the training data.
    untrusted: Indices = field(default_factory=no_rows)  # With validation data: all the rest.
    unlabeled: Indices = field(default_factory=no_rows)
    added: Indices = field(default_factory=no_rows)  # Learned from, and never held out.
    clusters: Indices = field(default_factory=no_rows)  # Of every example, if any was added.

    @property
    def pool(self) -> Indices:
        """Every labelled example that shapes the model."""
        return np.concatenate([self.untrusted, self.split.pool, self.added])

    @property
    def trusted(self) -> Indices:
        """The pool's examples from the validation data."""
        return self.split.pool if len(self.untrusted) else no_rows()

    def folds(self, count: int) -> list[Fold]:
        """With validation data, only that is held out."""
        return [self.fold(each.train, each.validation) for each in self.split.folds(count)]

    def fold(self, train: Indices, validation: Indices) -> Fold:
        """Learn from `train`, and from the examples that are never held out."""
        added = _unrelated(self.added, validation, self.clusters)
        return Fold(np.concatenate([self.untrusted, train, added]), validation)


def _unrelated(rows: Indices, held_out: Indices, clusters: Indices) -> Indices:
    """Those of the rows that neither copy a held-out one nor share its group."""
    return rows[~np.isin(clusters[rows], clusters[held_out])] if len(rows) else rows


def assign_roles(
    data: Inspected,
    sources: Sources,
    *,
    ordered: bool,
    seed: int,
    size: Callable[[int], int] = calibration_size,
) -> Roles:
    """Calibrate on the data for that, or else on validation data, or else on `size` of the rest."""
    given = sources.calibration
    if given is not None:
        given = _affordable(data, given, np.append(sources.training, sources.added), seed)
        sources = _apart_from_calibration(data, sources, given)
    source, untrusted = sources.training, no_rows()
    if sources.validation is not None:
        source, size = sources.validation, _half_or_enough
    try:
        split = split_examples(
            part_of(data, source), ordered=ordered, seed=seed, size=size if given is None else None
        ).placed(source)
    except DataError as error:
        flag = "" if sources.validation is None else "--validation: "
        raise DataError(f"{flag}{error}") from error
    if given is not None:
        split = replace(split, calibration=given)
    if sources.validation is not None:
        split = replace(split, blocks=TRUSTED_FOLDS + 1)
        untrusted = _apart_from_validation(data, sources.training, sources.validation)
    check_enough(data.clusters[split.calibration])

    # Even without its label, a calibration case must not shape the model.
    is_free = ~np.isin(data.digests[sources.unlabeled], data.digests[split.calibration])
    added = _unrelated(sources.added, split.calibration, data.clusters)
    if len(added) < len(sources.added):
        logger.warning(
            "Not adding %d inputs that repeat a calibration case%s",
            len(sources.added) - len(added),
            " or share its group" if data.dataset.group else "",
        )
    return Roles(split, untrusted, sources.unlabeled[is_free], added, data.clusters)


def check_enough(clusters: Indices) -> None:
    """Say so if calibration cases in these clusters are too few to rely on."""
    if not len(clusters):
        raise DataError("no input is fit for calibration: they all have conflicting labels")
    sizes = np.unique(clusters, return_counts=True)[1]
    worth = round(sizes.sum() ** 2 / np.square(sizes).sum())  # Kish's effective size.
    if worth < _FEW_CALIBRATION_CASES:
        logger.warning(
            "With only %d calibration cases%s, coverage may miss its target by %d points, and no "
            "low error can be certified",
            len(clusters),
            f", worth {worth} independent ones" if worth < len(clusters) else "",
            math.ceil(100 / math.sqrt(worth)),
        )


def _affordable(data: Inspected, calibration: Indices, others: Indices, seed: int) -> Indices:
    """Where the same groups keep coming, calibrate on a random part of them and learn the rest."""
    lost = 1 - len(_unrelated(others, calibration, data.clusters)) / len(others)
    draws = np.random.default_rng(seed).random(data.clusters.max() + 1)
    is_kept: Flags = draws[data.clusters[calibration]] * lost <= _MOST_GIVEN_UP
    return calibration[is_kept]


def _apart_from_calibration(data: Inspected, sources: Sources, calibration: Indices) -> Sources:
    """With nothing more to hold out, added cases are like any others."""
    labelled = np.append(sources.training, sources.added)
    training, validation = _unrelated(labelled, calibration, data.clusters), sources.validation
    if len(training) < len(labelled):
        logger.warning(
            "Not training on %d inputs that copy a calibration case or share its group",
            len(labelled) - len(training),
        )
    if validation is not None:
        validation = _unrelated(validation, calibration, data.clusters)
    return Sources(training, validation, sources.unlabeled)


def _half_or_enough(clusters: int) -> int:
    """Validation data is scarce, and it is all that a bound can rest on."""
    return max(calibration_size(clusters), min(clusters // 2, _ENOUGH_CALIBRATION_CASES))


def part_of(data: Inspected, which: Indices) -> Inspected:
    """These examples alone, with their clusters numbered anew."""
    return replace(
        data,
        rows=data.rows[which],
        labels=data.labels[which],
        digests=data.digests[which],
        clusters=np.unique(data.clusters[which], return_inverse=True)[1],
    )


def _apart_from_validation(data: Inspected, training: Indices, validation: Indices) -> Indices:
    """Where someone has checked some of the training labels, the checked copy is the one kept."""
    apart = _unrelated(training, validation, data.clusters)
    shared = len(training) - len(apart)
    cause = "are also in the validation data"
    if data.dataset.group:
        cause += ", or share a group with it"
    if shared > len(apart):
        raise DataError(
            f"{shared:,} of the {len(training):,} training inputs {cause}; --validation needs "
            "data of its own"
        )
    if shared:
        logger.warning("Not training on %d inputs that %s", shared, cause)
    return apart
