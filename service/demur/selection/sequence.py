"""Fixed-sequence testing: certify several risks at once, without dividing the confidence.

The rules are chosen and put in order without a look at any label. They are then tested in that
order, and the walk stops at the first that fails any bound. To pass a rule that breaks a bound, the
walk must pass the first such rule, which has a chance of at most delta.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtrc

from demur.base.arrays import Flags, Floats
from demur.selection.bounds import failures_allowed, upper_bound
from demur.selection.scores import Outcomes


@dataclass(frozen=True)
class Risk:
    """A rate to certify, counted under each of several rules. Every array has shape (rules,)."""

    target: float
    failures: Floats
    cases: Floats  # Those that the failures are out of. Both count a group's cases for less.
    # The same two, as the model's own scores expect them.
    expected_failures: Floats
    expected_cases: Floats

    def bound(self, rule: int, delta: float) -> float:
        return upper_bound(self.failures[rule], self.cases[rule], delta)

    def chance_of_failing(self, delta: float) -> Floats:
        """For each rule's test, by the scores alone, with the failures taken as Poisson."""
        allowed = failures_allowed(self.target, self.expected_cases, delta)
        return np.where(allowed < 0, 1, pdtrc(np.maximum(allowed, 0), self.expected_failures))


def error_risk(target: float, cases: Outcomes, answered: Iterable[Flags]) -> Risk:
    """The share of answers that are wrong. `answered` flags the cases that each rule answers."""
    wrong = cases.wrong
    counts = [
        np.multiply(
            (wrong[each].sum(), each.sum(), cases.u_score[each].sum()),
            cases.independent_share(each),
        )
        for each in answered
    ]
    errors, answers, expected_errors = np.array(counts, np.float64).T
    return Risk(target, errors, answers, expected_errors, answers)


def in_order(risks: Sequence[Risk], delta: float) -> list[int]:
    """Return the rules to test, of rules that answer more and more. No label has a say in it.

    A rule is left out if a later one is likelier to pass, since it could only end the walk early.
    """
    chances = np.sum([risk.chance_of_failing(delta) for risk in risks], axis=0)
    lowest_from_here = np.minimum.accumulate(chances[::-1])[::-1]
    return np.flatnonzero(chances <= lowest_from_here).tolist()


def last_certified(risks: Sequence[Risk], delta: float) -> int | None:
    """Return the rule before the first that fails its test, or None if that is the first of all."""
    last = None
    for rule in in_order(risks, delta):
        if any(risk.bound(rule, delta) > risk.target for risk in risks):
            break
        last = rule
    return last
