"""What the guard has concluded, and the rule that follows from it. Services store this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.base.arrays import Flags, Floats
from demur.contract.policy import Policy
from demur.contract.promise import PromiseState
from demur.selection.guard_evidence import Evidence, Sample
from demur.selection.rule import ANSWER_ALL
from demur.selection.scores import Outcomes, Scores


@dataclass(frozen=True)
class Promised:
    """A limit of the policy on one model: on its error or, given a class, on that one's misses."""

    rate: float
    label: str | None
    index: int  # Of the class, or -1.

    def score(self, scores: Scores) -> Floats:
        """The model's own chance of the event that an answer turns into a failure."""
        return scores.u_score if self.label is None else scores.probabilities[:, self.index]

    def event(self, cases: Outcomes) -> Flags:
        return cases.wrong if self.label is None else np.equal(cases.label, self.index)

    def sample(self, evidence: Evidence) -> Sample:
        return evidence.errors if self.label is None else evidence.misses(self.index)

    def worst_sample(self, evidence: Evidence) -> Sample:
        """The recent cases, were every overdue audit a failure."""
        return self.sample(evidence.with_overdue_failed(self.index)).recent(self.rate)

    def may_be_hidden(self, evidence: Evidence) -> bool:
        """Whether overdue audits could break the limit, and make up half of it by themselves."""
        known, worst = self.sample(evidence).recent(self.rate), self.worst_sample(evidence)
        if not (len(known) and len(worst)):
            return False
        return worst.rate > max(self.rate, known.rate + self.rate / 2)


@dataclass(frozen=True)
class Stance:
    """What the guard has made of one limit."""

    limit: Promised
    # By predicted class, the highest score that is answered. Empty while nothing is held back.
    ceilings: tuple[float, ...] = ()
    engaged: bool = False
    alarm: bool = False
    reviewers_may_err: bool = False
    allowance: float = 0  # The error that is put down to them.
    doubt_since: float | None = None  # When a new model took over the last one's trouble.

    def ceiling(self, scores: Scores) -> Floats:
        return self._ceilings[scores.predicted] if self.ceilings else np.full(len(scores), np.inf)

    def refers(self, scores: Scores) -> Flags:
        return self.limit.score(scores) > self.ceiling(scores)

    @cached_property
    def _ceilings(self) -> Floats:
        return np.array(self.ceilings)


@dataclass(frozen=True)
class GuardState:
    stances: tuple[Stance, ...] = ()
    state: PromiseState = "unwatched"
    held_back: float = 0  # Of all inputs.
    kept: float = 1  # Of the certified rule's answers.
    labels: int = 0  # A checksum of those that it rests on.

    def refers(self, scores: Scores) -> Flags:
        referred = np.zeros(len(scores), np.bool_)
        for stance in self.stances:
            if stance.ceilings:
                referred |= stance.refers(scores)
        return referred

    def threshold(self, scores: Scores) -> Floats | float:
        """The highest U-Score that the guard lets each input have."""
        on_error = (each.ceiling(scores) for each in self.stances if each.limit.label is None)
        return next(on_error, ANSWER_ALL)

    @property
    def limits(self) -> list[Promised]:
        return [stance.limit for stance in self.stances]

    @property
    def ceilings(self) -> dict[str | None, tuple[float, ...]]:
        """The whole of the guard's rule."""
        return {each.limit.label: each.ceilings for each in self.stances if each.ceilings}

    def audit_rate(self, asked: float) -> float:
        """Raised as coverage falls, so that as many audits come as before."""
        return min(1, asked / max(self.kept, asked)) if asked else 0

    @property
    def is_troubled(self) -> bool:
        return self.state in ("tightened", "broken")


def limits_of(policy: Policy, classes: Sequence[str]) -> list[Promised]:
    return [
        Promised(rate, label, -1 if label is None else classes.index(label))
        for _, label, rate in policy.limits
    ]
