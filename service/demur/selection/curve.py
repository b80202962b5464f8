"""The risk-coverage curve: what each threshold does on labelled cases, with its error bound."""

import math
from collections.abc import Sequence

import numpy as np

from demur.base.arrays import Floats
from demur.contract.policy import DEFAULT_CONFIDENCE_LEVEL, ClassEffect, OperatingPoint
from demur.selection.bounds import upper_bound
from demur.selection.rule import ANSWER_ALL, ANSWER_NONE, Rule
from demur.selection.scores import Outcomes

# Bounds are taken at delta / CANDIDATES, so that they hold for all candidate thresholds at once:
# an operator may then pick a target after seeing the curve.
CANDIDATES = 20
DEFAULT_DELTA = (1 - DEFAULT_CONFIDENCE_LEVEL) / CANDIDATES


def threshold_for(
    coverage: float, calibration: Outcomes, reviewed: frozenset[int] = frozenset()
) -> float:
    """Return the lowest threshold that answers this share, counting every kind of abstention."""
    return _threshold_among(_answerable(calibration, reviewed), coverage, len(calibration))


def _answerable(calibration: Outcomes, reviewed: frozenset[int]) -> Floats:
    return np.sort(calibration.u_score[Rule(ANSWER_ALL, reviewed).answers(calibration)])


def _threshold_among(answerable: Floats, coverage: float, cases: int) -> float:
    if coverage == 0:
        return ANSWER_NONE
    # Rounding first keeps 0.07 * 100 from becoming 8.
    wanted = max(1, math.ceil(round(coverage * cases, 6)))
    if coverage == 1 or wanted > len(answerable):
        return ANSWER_ALL
    return float(answerable[wanted - 1])


def measure(rule: Rule, outcomes: Outcomes, delta: float = DEFAULT_DELTA) -> OperatingPoint:
    """Apply a rule to labelled cases. The error exceeds its bound with probability `delta`."""
    answered = rule.answers(outcomes)
    count = int(answered.sum())
    if not count:
        return OperatingPoint(rule.threshold, coverage=0.0, error=None, error_bound=None)
    wrong = int(rule.errors(outcomes).sum())
    share = outcomes.independent_share(answered)
    bound = upper_bound(wrong * share, count * share, delta)
    return OperatingPoint(rule.threshold, count / len(outcomes), wrong / count, bound)


def measure_classes(
    rule: Rule, outcomes: Outcomes, classes: Sequence[str], delta: float | None = DEFAULT_DELTA
) -> dict[str, ClassEffect]:
    """Say what becomes of each true class under a rule. With no `delta`, give no bounds."""
    answered, errors = rule.answers(outcomes), rule.errors(outcomes)
    is_known = outcomes.label >= 0
    fates = (answered & ~errors, errors, ~answered)
    counts = [
        np.bincount(outcomes.label[fate & is_known], minlength=len(classes)) for fate in fates
    ]
    effects = {}
    for index, (right, wrong, referred) in enumerate(np.transpose(counts).tolist()):
        cases, bound = right + wrong + referred, None
        if cases and delta:
            share = outcomes.independent_share(outcomes.label == index)
            bound = upper_bound(wrong * share, cases * share, delta)
        effects[classes[index]] = ClassEffect(
            cases=cases,
            right=right,
            wrong=wrong,
            referred=referred,
            miss=wrong / cases if cases else None,
            miss_bound=bound,
        )
    return effects


def thresholds(calibration: Outcomes, reviewed: frozenset[int], steps: int) -> list[float]:
    """Return thresholds at even steps of coverage. No label has a say in where they lie."""
    answerable, cases = _answerable(calibration, reviewed), len(calibration)
    return sorted(
        {_threshold_among(answerable, step / steps, cases) for step in range(1, steps + 1)}
    )


def candidates(
    calibration: Outcomes, reviewed: frozenset[int] = frozenset(), delta: float = DEFAULT_DELTA
) -> list[OperatingPoint]:
    """Measure the thresholds whose bounds make the curve's band."""
    rules = (Rule(each, reviewed) for each in thresholds(calibration, reviewed, CANDIDATES))
    return [measure(rule, calibration, delta) for rule in rules]
