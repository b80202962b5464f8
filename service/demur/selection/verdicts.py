"""Whether labelled cases bear out each of a policy's targets, allowing for chance."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from demur.base.arrays import Flags
from demur.base.errors import listing
from demur.contract.policy import Limit
from demur.selection.bounds import interval, percent_interval
from demur.selection.rule import Rule
from demur.selection.scores import Outcomes
from demur.selection.targets import Task

_DELTA = 0.05
_COVERAGE_SLACK = 0.02  # Nobody counts so small a gap as a miss, however sure it is.


@dataclass(frozen=True)
class Verdict:
    """`unclear` means that the interval lies on both sides of the limit."""

    target: str
    label: str | None
    limit: float
    cases: int
    measured: float | None
    lower: float
    upper: float
    verdict: Literal["met", "missed", "unclear"]
    message: str


def verdicts(task: Task, rule: Rule, cases: Outcomes) -> list[Verdict]:
    """The intervals hold together, with 95% confidence."""
    limits, coverage = task.policy.limits, task.policy.coverage
    delta = _DELTA / max(1, len(limits) + (coverage is not None))
    answered, errors = rule.answers(cases), rule.errors(cases)
    found = []
    for limit in limits:
        is_of_class = limit.label is not None
        counted = cases.label == task.classes.index(limit.label) if is_of_class else answered
        found.append(_on_rate(limit, errors & counted, counted, cases, delta))
    if coverage is not None:
        found.append(_on_coverage(coverage, task, answered, cases, delta))
    return found


def _on_rate(limit: Limit, failed: Flags, counted: Flags, cases: Outcomes, delta: float) -> Verdict:
    count, share = int(counted.sum()), cases.independent_share(counted)
    lower, upper = interval(failed.sum() * share, count * share, delta)
    measured = float(failed.sum() / count) if count else None
    what = "The error" if limit.label is None else f"The miss rate of {listing([limit.label])}"
    verdict: Literal["met", "missed", "unclear"] = "unclear"
    words = "these cases are too few to tell whether that is met"
    if lower > limit.rate:
        verdict, words = "missed", "that is MISSED, by more than chance explains"
    elif upper <= limit.rate:
        verdict, words = "met", "that is met"
    elif measured is not None:
        words = "chance leaves it open whether that is met"
    figure = "unknown" if measured is None else f"{measured:.1%} ({percent_interval(lower, upper)})"
    message = f"{what} is {figure}. The limit is {100 * limit.rate:g}%: {words}."
    return Verdict(*limit, count, measured, lower, upper, verdict, message)


def _on_coverage(
    target: float, task: Task, answered: Flags, cases: Outcomes, delta: float
) -> Verdict:
    """The threshold has the calibration cases' chance in it too."""
    share, measured = cases.independent_share(np.ones_like(answered)), float(answered.mean())
    lower, upper = interval(answered.sum() * share, len(cases) * share, delta)
    noise = float(ndtri(1 - delta / 2)) * math.sqrt(target * (1 - target) / len(task.calibration))
    slack, is_ceiling = max(noise, _COVERAGE_SLACK), bool(task.policy.limits)
    is_missed = lower > target + slack or (upper < target - slack and not is_ceiling)
    words = "that is MISSED, by more than chance explains" if is_missed else "that is met"
    message = (
        f"Coverage is {measured:.1%} ({percent_interval(lower, upper)}). The "
        f"{'ceiling' if is_ceiling else 'target'} is {100 * target:g}%: {words}."
    )
    verdict: Literal["met", "missed"] = "missed" if is_missed else "met"
    return Verdict("coverage", None, target, len(cases), measured, lower, upper, verdict, message)
