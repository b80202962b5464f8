"""Answer as much as possible while the miss rates of some classes, and the error, are certified.

An input is referred if a protected class is not predicted, and yet is likelier than its limit.
Each risk has a budget: the rate that would just pass its test. The sequence of rules lets the
model's own scores spend a growing share of every budget, the same share of each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.base.arrays import Flags, Floats
from demur.base.errors import UncertifiableError, listing
from demur.contract.policy import PolicyWarning
from demur.selection.bounds import answers_needed, failures_allowed, rounded_up, upper_bound
from demur.selection.curve import threshold_for
from demur.selection.rule import ANSWER_ALL, ANSWER_NONE, Rule
from demur.selection.scores import Outcomes, Scores
from demur.selection.sequence import Risk, error_risk, in_order, last_certified
from demur.selection.targets.target import Selection, Task

_STEPS = 150

_OLDER_BUNDLE = PolicyWarning(
    code="older_bundle",
    message="This bundle keeps only the best candidate's probability, so it refers more than it "
    "needs to. The certificate holds; `demur calibrate` makes a bundle that answers more.",
)


@dataclass(frozen=True, kw_only=True)
class MissRule(Rule):
    limits: dict[int, float]  # By class: the highest probability at which another is answered.

    def doubts(self, scores: Scores) -> dict[str, Flags]:
        may_miss = np.zeros(len(scores), np.bool_)
        for index, limit in self.limits.items():
            # In the precision of the calibration cases, so that ties fall as they did there.
            is_likely = scores.probabilities[:, index].astype(np.float32) > limit
            may_miss |= is_likely & (scores.predicted != index)
        return {"possible_miss": may_miss} | super().doubts(scores)


class _BestAloneRule(MissRule):
    """Its certificate holds only if traffic is judged on as little as calibration knew."""

    def doubts(self, scores: Scores) -> dict[str, Flags]:
        return super().doubts(scores.by_best_alone())


@dataclass(frozen=True)
class _Protected:
    """A class whose miss rate is to be certified. Every array has one entry for each case."""

    label: str
    index: int
    target: float
    probability: Floats
    is_exposed: Flags  # Answered with another label, unless a limit refers it.
    expected_cases: int
    expected_share: float  # Of an independent case, that each case is worth.

    def risk(self, cases: Outcomes, answered: Sequence[Flags]) -> Risk:
        is_member, ones = cases.label == self.index, np.ones(len(answered))
        missed = [flags & self.is_exposed for flags in answered]
        share = cases.independent_share(is_member)
        expected_failures = np.array([self.probability[flags].sum() for flags in missed])
        return Risk(
            self.target,
            failures=share * np.array([is_member[flags].sum() for flags in missed]),
            cases=share * is_member.sum() * ones,
            expected_failures=self.expected_share * expected_failures.astype(np.float64),
            expected_cases=self.expected_cases * ones,
        )


@dataclass(frozen=True)
class _Spending:
    """Sorted scores, and the share of a budget that answering up to each is expected to spend."""

    scores: Floats
    shares: Floats

    def limit(self, share: float) -> float:
        """Return the highest score to answer within this share of the budget."""
        count = int(np.searchsorted(self.shares, share, side="right"))
        if count == len(self.scores):
            return ANSWER_ALL
        return float(self.scores[count - 1]) if count else ANSWER_NONE


def select(task: Task) -> Selection:
    assert task.policy.max_miss is not None
    cases, max_error = task.calibration, task.policy.max_error
    protected = [_protect(task, label, rate) for label, rate in task.policy.max_miss.items()]
    rules = _rules(task, protected)
    answered = [rule.answers(cases) for rule in rules]
    risks = [each.risk(cases, answered) for each in protected]
    if max_error:
        risks.append(error_risk(max_error, cases, answered))
    last = last_certified(risks, task.delta)
    if last is None:
        raise _refusal(task, protected, risks)
    rule = rules[last]
    if task.policy.coverage is not None:  # A ceiling. Referring more can only lower a miss rate.
        rule = replace(rule, threshold=threshold_for(task.policy.coverage, cases, task.reviewed))
    if cases.knows_best_alone:
        rule = _BestAloneRule(**vars(rule))
        return Selection(rule, task.delta, is_certified=True, warnings=(_OLDER_BUNDLE,))
    return Selection(rule, task.delta, is_certified=True)


def _protect(task: Task, label: str, target: float) -> _Protected:
    """Raises PolicyError for a class that is unknown, or has too few cases."""
    cases, index = task.calibration, task.class_index(label, "max_miss")
    is_member = cases.label == index
    count = is_member.sum() * cases.independent_share(is_member)
    lowest, needed = upper_bound(0, count, task.delta), answers_needed(target, task.delta)
    if lowest > target:
        best = f"The lowest that can is {rounded_up(lowest, 4):g}" if count else "Nor can any other"
        worth = f"{is_member.sum():,} of its cases"
        if count < is_member.sum():
            worth += f", in groups that make them worth {int(count):,}"
        raise UncertifiableError(
            f"max_miss {target:g} for {listing([label])} cannot be certified at confidence "
            f"{task.confidence_level:g}. {best}: calibration has {worth}, and the "
            f"target needs at least {needed:,}; `demur calibrate` takes fresh ones."
        )
    is_exposed = Rule(ANSWER_ALL, task.reviewed).answers(cases) & (cases.predicted != index)
    probability = cases.probabilities[:, index]
    share = _expected_share(probability, cases)
    expected_cases = max(needed, round(share * float(probability.sum())))
    return _Protected(label, index, target, probability, is_exposed, expected_cases, share)


def _expected_share(probability: Floats, cases: Outcomes) -> float:
    """`independent_share` of a class's cases, as the scores expect them to fall into groups."""
    if cases.group is None or not probability.any():
        return 1.0
    sizes = np.bincount(cases.group, probability)
    return float(sizes.sum() / (np.square(sizes).sum() + (probability * (1 - probability)).sum()))


def _rules(task: Task, protected: list[_Protected]) -> list[MissRule]:
    """Return the sequence. Nothing here may read a label."""
    cases, max_error = task.calibration, task.policy.max_error
    widest = MissRule(ANSWER_ALL, task.reviewed, limits={})
    by_class = {each.index: _miss_spending(each, task.delta) for each in protected}
    spendings = list(by_class.values())
    if max_error:
        by_u_score = np.argsort(cases.u_score)
        worth = len(cases) * cases.independent_share(np.ones(len(cases), np.bool_))
        error_budget = _budget(max_error, max(1, round(worth)), task.delta)

        def error_spending(rule: Rule) -> _Spending:
            u_scores = cases.u_score[by_u_score[rule.answers(cases)[by_u_score]]]
            errors = np.cumsum(u_scores) / np.arange(1, len(u_scores) + 1)
            return _Spending(u_scores, errors / error_budget)

        spendings.append(error_spending(widest))

    # The steps follow the scores, since a model may be far too sure of itself, or too modest.
    every_share = np.concatenate([[0.0], *(spending.shares for spending in spendings)])
    steps = np.quantile(every_share, np.arange(1, _STEPS + 1) / _STEPS, method="lower")
    rules = []
    for share in (-1.0, *np.unique(steps), np.inf):
        limits = {index: spending.limit(share) for index, spending in by_class.items()}
        rule = replace(widest, limits=limits)
        if max_error:
            rule = replace(rule, threshold=error_spending(rule).limit(share))
        rules.append(rule)
    return rules


def _miss_spending(protected: _Protected, delta: float) -> _Spending:
    probabilities = np.sort(protected.probability[protected.is_exposed]).astype(np.float64)
    cases = protected.expected_cases
    rates = protected.expected_share * np.cumsum(probabilities) / cases
    return _Spending(probabilities, rates / _budget(protected.target, cases, delta))


def _budget(target: float, cases: int, delta: float) -> float:
    """Return the rate of failures among so many cases at which the target's test begins to fail."""
    allowed = float(failures_allowed(target, np.array(cases), delta))
    return max(allowed + 1, 1) / cases


def _refusal(task: Task, protected: list[_Protected], risks: list[Risk]) -> UncertifiableError:
    first = in_order(risks, task.delta)[0]
    names = [f"the miss rate of {listing([each.label])}" for each in protected] + ["the error"]
    reached = (
        f"{rounded_up(risk.bound(first, task.delta), 4):g} on {name}"
        for name, risk in zip(names, risks, strict=False)
    )
    return UncertifiableError(
        f"max_miss and max_error cannot be certified together at confidence "
        f"{task.confidence_level:g}. The most promising rule has the bounds {', '.join(reached)}. "
        "Loosen a target, or add labelled cases with `demur calibrate`."
    )
