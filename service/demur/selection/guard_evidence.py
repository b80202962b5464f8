"""What the guard reads: a window of recent cases, and the sample of each rate that they hold."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from zlib import crc32

import numpy as np

from demur.base.arrays import Flags, Floats, Indices
from demur.selection.bounds import interval
from demur.selection.scores import Outcomes, Scores

UNLABELLED = -2

# The window: so many cases up to the newest that has a label, so many audits before those, and the
# newest cases and decisions. So a backlog cannot push the labels out.
WINDOW_CASES, WINDOW_AUDITS, NEWEST_CASES, NEWEST_DECISIONS = 10_000, 2000, 2000, 1000

LEAST_AUDITS = 30
_RECENT_AUDITS = 200
_IN_HAND = 5  # The audits that reviewers may be working on, while later ones are labelled.
_MOST_OVERDUE = 0.05
_LEAST_REFERRALS = 0.1
_GUARDED_AUDITS = 2  # How much older a guarded referral makes the past, in units of the audit rate.


@dataclass(frozen=True)
class Sample:
    """The labelled cases that a rate is out of, oldest first. Every array has shape (n,)."""

    place: Indices  # In the window.
    failed: Flags
    weight: Floats  # In proportion to the inputs that each stands for, and at most one.
    audits: Floats  # One for an audit. A referral is worth the audit rate, since all are kept.

    def __len__(self) -> int:
        return len(self.place)

    def select(self, which: slice) -> Self:
        return type(self)(*(array[which] for array in vars(self).values()))

    def since(self, place: int) -> Self:
        return self.select(slice(np.searchsorted(self.place, place), None))

    def recent(self, limit: float) -> Self:
        """The newest cases: enough to expect a few failures at the limit."""
        count = np.searchsorted(np.cumsum(self.audits[::-1]), max(_RECENT_AUDITS, 3 / limit)) + 1
        return self.select(slice(-count, None))

    @property
    def rate(self) -> float:
        return float(self.weight @ self.failed / self.weight.sum())

    def interval(self, delta: float = 0.05) -> tuple[float, float]:
        """Exact for equal weights. Otherwise as if every failure weighed as much as these do.

        The upper end allows for failures that are as heavy as any case.
        """
        if not len(self):
            return 0, 1
        total, failures = self.weight.sum(), self.weight[self.failed]
        unit = failures @ failures / failures.sum() if len(failures) else 1
        heaviest = self.weight.max()
        lower, _ = interval(failures.sum() / unit, total / unit, delta)
        _, upper = interval(failures.sum() / heaviest, total / heaviest, delta)
        return lower, upper


@dataclass(frozen=True)
class Evidence:
    """One model's referrals and audits, oldest first, without complaints or repeats."""

    cases: Outcomes  # With the label UNLABELLED where there is none.
    certified: Flags  # Whether the certified rule answers them.
    audit_chance: Floats  # With which each audit was drawn, and 0 for a referral.
    time: Floats
    recent: Scores  # The newest decisions.
    recent_certified: Flags
    complete_from: int = 0  # Before this place there are audits alone.
    due: float = -math.inf  # An audit from before this time should have a label by now.

    @cached_property
    def is_labelled(self) -> Flags:
        return np.not_equal(self.cases.label, UNLABELLED)

    @property
    def checksum(self) -> int:
        """Changes when a label comes, changes or goes."""
        return crc32((self.time + self.cases.label)[self.is_labelled].tobytes())

    @cached_property
    def is_audit(self) -> Flags:
        return self.audit_chance > 0

    @cached_property
    def teaches(self) -> Flags:
        """The labelled cases that are like those which could be answered."""
        return self.is_labelled & self.cases.valid & ~self.cases.unfamiliar

    @cached_property
    def errors(self) -> Sample:
        """The audits. Those that only an earlier policy answered say nothing of this one."""
        place = np.flatnonzero(self.is_labelled & self.is_audit & self.certified)
        weight = self._least_chance / self.audit_chance[place]
        return Sample(place, self.cases.wrong[place], weight, np.ones(len(place)))

    def misses(self, index: int) -> Sample:
        """A class's cases, from the span in which both audits and referrals have been labelled."""
        place = np.arange(self.complete_from, len(self.cases))
        for kind in (self.is_audit, ~self.is_audit):
            done = place[(kind & self.is_labelled)[place]]
            waiting = place[kind[place] & (place > done.max(initial=-1))]
            place = place[place < waiting.min(initial=len(self.cases))]
        audits, referrals = (
            self.is_labelled[place][kind[place]] for kind in (self.is_audit, ~self.is_audit)
        )
        audit_share, referral_share = (
            each.mean() if len(each) else 1 for each in (audits, referrals)
        )
        is_sampled = len(audits) > 0 and referral_share > 0 and not self.lacks_referrals
        place = place[np.equal(self.cases.label[place], index) & is_sampled]

        is_audit = self.is_audit[place]
        chance = np.where(is_audit, self.audit_chance[place] * audit_share, referral_share)
        last_audit = np.maximum.accumulate(np.where(self.is_audit, np.arange(len(self.cases)), 0))
        rate_then = np.maximum(self.audit_chance[last_audit[place]], self._least_chance)
        failed = is_audit & self.certified[place] & self.cases.wrong[place]
        weight = np.minimum(1, self._least_chance * audit_share / chance)
        return Sample(place, failed, weight, np.minimum(1, rate_then * audit_share / chance))

    @cached_property
    def lacks_referrals(self) -> bool:
        """Whether too few of them have labels to tell how common a class is."""
        span = slice(self.complete_from, np.flatnonzero(self.is_labelled).max(initial=-1) + 1)
        referrals = self.is_labelled[span][~self.is_audit[span]]
        return bool(referrals.sum() < _LEAST_REFERRALS * len(referrals))

    def fewest_misses(self, index: int) -> Sample:
        """As if each referral without a label were of the class, and no such audit were."""
        label = np.where(self.is_audit, -1, index)
        cases = replace(self.cases, label=np.where(self.is_labelled, self.cases.label, label))
        return replace(self, cases=cases).misses(index)

    def with_overdue_failed(self, index: int) -> Self:
        """As if the overdue audits were of this class, which for -1 makes each wrong."""
        due = np.flatnonzero(self.is_audit & self.is_labelled | self._is_overdue)
        past = due[: -4 * _IN_HAND]  # Reviewers may be working on the newest.
        label = self.cases.label.copy()
        label[past[self._is_overdue[past]]] = index
        return replace(self, cases=replace(self.cases, label=label))

    @cached_property
    def ages(self) -> Floats:
        """How many labelled audits came after each case. Guarded referrals count in part."""
        ticks = np.where(self.is_audit, 1, min(1, _GUARDED_AUDITS * self._least_chance))
        ticks *= self.is_labelled & self.certified
        ages: Floats = ticks.sum() - ticks.cumsum()
        return ages

    def newest_cases(self, inputs: int) -> tuple[Scores, Floats]:
        """Those that stand for about so many inputs, and the number that each stands for."""
        weight = 1 / np.where(self.is_audit, self.audit_chance, 1)[self.complete_from :]
        count = min(len(weight), int(np.searchsorted(np.cumsum(weight[::-1]), inputs)) + 1)
        return self.cases.select(slice(len(self.cases) - count, None)), weight[
            len(weight) - count :
        ]

    def is_watched(self, limit: float) -> bool:
        """Whether enough audits have labels to expect a failure at this limit, and are recent."""
        labelled = self.errors.place
        if len(labelled) < max(LEAST_AUDITS, round(1 / limit)) or self.has_gaps:
            return False
        waiting = self.is_audit[labelled[-1] + 1 :].sum()
        if self.time[labelled[-1]] < self.due:
            return bool(waiting <= _IN_HAND)
        return bool(waiting <= max(2 * _RECENT_AUDITS, len(labelled)))

    @cached_property
    def has_gaps(self) -> bool:
        """Whether many recent audits are overdue: late, or passed over, perhaps for a reason."""
        # By age too, since no audits come while the guard refers everything.
        is_due = self.is_audit & (self.is_labelled | self._is_overdue)
        is_overdue = self._is_overdue[is_due & (self.ages < _RECENT_AUDITS)][-_RECENT_AUDITS:]
        return bool(is_overdue.sum() > _IN_HAND + _MOST_OVERDUE * len(is_overdue))

    @cached_property
    def _is_overdue(self) -> Flags:
        last = np.flatnonzero(self.is_audit & self.is_labelled).max(initial=-1)
        is_due = (np.arange(len(self.cases)) < last) | (self.time < self.due)
        is_overdue: Flags = self.is_audit & is_due & ~self.is_labelled
        return is_overdue

    @cached_property
    def _least_chance(self) -> float:
        return float(self.audit_chance[self.is_audit].min(initial=1))
