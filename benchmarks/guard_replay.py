"""Replay scored traffic through the guard, as the service would, with late labels."""

from dataclasses import dataclass, replace

import numpy as np

from demur import Policy
from demur.base.arrays import Flags, Floats
from demur.selection.guard import Guard
from demur.selection.guard_evidence import (
    NEWEST_CASES,
    NEWEST_DECISIONS,
    UNLABELLED,
    WINDOW_AUDITS,
    WINDOW_CASES,
    Evidence,
)
from demur.selection.guard_state import GuardState, Promised, limits_of
from demur.selection.scores import Outcomes
from demur.selection.targets import Task, resolve

_HINDSIGHT_INPUTS = 3000


@dataclass(frozen=True)
class Reviewers:
    audit_rate: float = 0.05
    delay: int = 200  # In decisions.
    label_referrals: bool = True
    error: float = 0  # The share of their labels that name another class.


@dataclass(frozen=True)
class Replay:
    """What became of n inputs. Every array has shape (n,)."""

    limit: Promised
    traffic: Outcomes
    certified: Flags
    answered: Flags
    audited: Flags
    reviewed: Outcomes  # With the reviewers' labels.
    states: list[GuardState]  # The one in force for each input.

    @property
    def troubled(self) -> Flags:
        return np.array([state.is_troubled for state in self.states])

    def counts(self, answered: Flags) -> tuple[Flags, Flags]:
        """The failures of a rule that answers these, and the inputs that they are out of."""
        counted = answered if self.limit.label is None else self.limit.event(self.traffic)
        return counted & answered & self.traffic.wrong, counted

    def rate(self, answered: Flags) -> float:
        failed, counted = self.counts(answered)
        return float(failed.sum() / max(1, counted.sum()))

    def hindsight(self) -> float:
        """The coverage of the best threshold for each 3,000 inputs, chosen with their labels."""
        answers, limit = 0, self.limit
        for start in range(0, len(self.traffic), _HINDSIGHT_INPUTS):
            cases = self.traffic.select(slice(start, start + _HINDSIGHT_INPUTS))
            score = np.where(cases.predicted == limit.index, -1, limit.score(cases))
            cases = cases.select(np.argsort(score))
            event = limit.event(cases)
            counted = np.arange(1, len(cases) + 1) if limit.label is None else event.sum()
            is_within = np.cumsum(event & cases.wrong) <= limit.rate * counted
            answers += np.flatnonzero(is_within).max(initial=-1) + 1
        return answers / len(self.traffic)


def replay(
    policy: Policy,
    calibration: Outcomes,
    traffic: Outcomes,
    reviewers: Reviewers,
    random: np.random.Generator,
    step: int = 20,
) -> Replay:
    """The classes are named by their numbers. The guard looks once in `step` decisions."""
    classes = [str(index) for index in range(calibration.probabilities.shape[1])]
    policy = policy.model_copy(update={"audit_rate": reviewers.audit_rate})
    rule = resolve(Task(policy, calibration, classes)).rule
    guard, count = Guard(policy, rule, calibration, classes), len(traffic)
    if not policy.max_miss:  # As the service reads them.
        traffic = replace(traffic, probabilities=np.empty((count, 0)))
    other = (traffic.label + random.integers(1, len(classes), count)) % len(classes)
    label = np.where(random.random(count) < reviewers.error, other, traffic.label)
    reviewed, lots = replace(traffic, label=label), random.random(count)
    certified, answered, chance = rule.answers(traffic), np.zeros(count, np.bool_), np.zeros(count)
    state, states = GuardState(), []

    for start in range(0, count, step):
        now = slice(start, start + step)
        answered[now] = certified[now] & ~state.refers(traffic.select(now))
        rate = state.audit_rate(reviewers.audit_rate)
        chance[now] = rate * (answered[now] & (lots[now] < rate))
        states += [state] * step
        end = min(count, start + step)
        evidence = _evidence(reviewed, certified, answered[:end], chance[:end], reviewers)
        state = guard.review(evidence, state)
    limit = limits_of(policy, classes)[0]
    return Replay(limit, traffic, certified, answered, chance > 0, reviewed, states[:count])


def _evidence(
    reviewed: Outcomes, certified: Flags, answered: Flags, chance: Floats, reviewers: Reviewers
) -> Evidence:
    """The window that the store would give."""
    now, is_audit = len(answered), chance > 0
    has_label = is_audit | (~answered & reviewers.label_referrals)
    has_label[max(0, now - reviewers.delay) :] = False
    cases = np.flatnonzero(is_audit | ~answered)
    complete = cases[cases <= np.flatnonzero(has_label).max(initial=-1)][-WINDOW_CASES:]
    older = np.flatnonzero(is_audit[: complete[0] if len(complete) else 0])[-WINDOW_AUDITS:]
    pending = cases[cases > complete.max(initial=-1)][-NEWEST_CASES:]
    window = np.concatenate([older, complete, pending])
    chosen, newest = reviewed.select(window), slice(max(0, now - NEWEST_DECISIONS), now)
    return Evidence(
        cases=replace(chosen, label=np.where(has_label[window], chosen.label, UNLABELLED)),
        certified=certified[window],
        audit_chance=chance[window],
        time=window.astype(np.float64),
        recent=reviewed.select(newest),
        recent_certified=certified[newest],
        complete_from=len(older),
    )
