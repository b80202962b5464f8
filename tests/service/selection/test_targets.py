import re
from contextlib import suppress

import numpy as np
import pytest
from scipy.stats import beta

from demur import Policy, PolicyError
from demur.contract.targets import TARGET_FIELDS
from demur.selection.bounds import answers_needed, lower_bound, upper_bound
from demur.selection.curve import candidates, measure
from demur.selection.rule import Rule
from demur.selection.targets import TARGETS, Task, resolve
from synthetic import outcomes

CLASSES = ("a", "b")


def effect(policy, cases):
    selection = resolve(Task(policy, cases, CLASSES))
    return measure(selection.rule, cases, selection.delta)


def test_bounds_match_the_beta_distribution():
    assert upper_bound(7, 200, 0.01) == pytest.approx(beta.ppf(0.99, 8, 193))
    assert lower_bound(7, 200, 0.01) == pytest.approx(beta.ppf(0.01, 7, 194))
    assert (upper_bound(5, 5, 0.01), lower_bound(0, 5, 0.01)) == (1, 0)


@pytest.mark.parametrize(("max_error", "needed"), [(0.05, 117), (0.02, 297), (0.01, 597)])
def test_the_cases_that_a_target_needs(max_error, needed):
    def perfect(count):
        return outcomes(np.linspace(0, 0.5, count), np.zeros(count, bool))

    assert answers_needed(max_error, 0.05 / 20) == needed
    assert effect(Policy(max_error=max_error, bound="band"), perfect(needed)).coverage == 1
    with pytest.raises(PolicyError, match=f"at least {needed} answered"):
        resolve(Task(Policy(max_error=max_error, bound="band"), perfect(needed - 1), CLASSES))


@pytest.mark.parametrize("percent", [1, 7, 29, 50, 80, 99])
def test_coverage_is_met_exactly_without_ties(percent):
    calibration = outcomes(np.linspace(0, 0.9, 100), np.zeros(100, bool))
    point = effect(Policy(coverage=percent / 100), calibration)
    assert point.coverage == percent / 100


def test_ties_are_answered_together():
    calibration = outcomes([0.1, 0.2, 0.2, 0.2, 0.3], [False] * 5)
    rule = resolve(Task(Policy(coverage=0.4), calibration, CLASSES)).rule
    point = measure(rule, calibration)
    assert (rule.threshold, point.coverage) == (0.2, 0.8)


def test_coverage_counts_every_reason():
    calibration = outcomes(
        [0.1, 0.2, 0.3, 0.4, np.inf],
        [False] * 5,
        predicted=[1, 0, 0, 0, 0],
        unfamiliar=[False, True, False, False, False],
    )
    rule = resolve(Task(Policy(coverage=0.2, always_review=["b"]), calibration, CLASSES)).rule
    point = measure(rule, calibration)
    assert (rule.threshold, point.coverage) == (0.3, 0.2)
    rule = resolve(Task(Policy(coverage=0.9, always_review=["b"]), calibration, CLASSES)).rule
    point = measure(rule, calibration)
    assert (rule.threshold, point.coverage) == (1, 0.4)


def test_reasons_come_in_order():
    cases = outcomes(
        [np.inf, 0.9, 0.9, 0.9, 0.5],
        wrong=False,
        predicted=[1, 1, 0, 0, 0],
        unfamiliar=[True, True, True, False, False],
    )
    rule = Rule(0.5, frozenset({1}))
    reasons = ["invalid_score", "always_review", "unfamiliar", "uncertain", None]
    assert rule.reasons(cases).tolist() == reasons
    assert rule.answers(cases).tolist() == [False, False, False, False, True]


def test_every_target_of_a_policy_can_be_resolved():
    assert TARGETS.keys() == TARGET_FIELDS.keys()


def draw(random, count):
    """Scores are uniform. Class a errs at 0.3 x score; class b, a third of cases, never errs."""
    score, predicted = random.random(count), (random.random(count) < 1 / 3).astype(int)
    return outcomes(score, (random.random(count) < 0.3 * score) & (predicted == 0), predicted)


@pytest.mark.parametrize(("reviewed", "error_per_threshold"), [((), 0.1), (("b",), 0.15)])
def test_the_bound_is_broken_no_more_often_than_promised(reviewed, error_per_threshold):
    """A trial counts as broken if any of the targets is, as an operator may pick any."""
    random, trials = np.random.default_rng(0), 300
    certified, broken, naive_broken = 0, set(), 0
    for trial in range(trials):
        calibration = draw(random, 3000)
        for target in (0.06, 0.075, 0.09):
            policy = Policy(
                max_error=target, bound="band", confidence_level=0.9, always_review=reviewed
            )
            with suppress(PolicyError):  # A refusal promises nothing.
                rule = resolve(Task(policy, calibration, CLASSES)).rule
                certified += 1
                if error_per_threshold * rule.threshold > target:
                    broken.add(trial)
        points = candidates(calibration, frozenset(map(CLASSES.index, reviewed)))
        naive = max(point.threshold for point in points if point.error <= 0.075)
        naive_broken += error_per_threshold * naive > 0.075
    assert certified > 2 * trials  # Of three targets each, so refusing everything would fail.
    assert len(broken) <= 0.1 * trials
    assert naive_broken > 0.1 * trials  # So the trial can tell a bound from an estimate.


def test_the_highest_certified_coverage_is_taken():
    calibration = draw(np.random.default_rng(1), 3000)
    chosen = effect(Policy(max_error=0.07, bound="band"), calibration)
    higher = [point for point in candidates(calibration) if point.coverage > chosen.coverage]
    assert chosen.error_bound <= 0.07 < min(point.error_bound for point in higher)


def test_a_refusal_names_a_target_that_is_accepted():
    calibration = draw(np.random.default_rng(2), 500)
    with pytest.raises(PolicyError) as refusal:
        resolve(Task(Policy(max_error=0.001), calibration, CLASSES))
    lowest = float(re.search(r"lowest that can is ([\d.]+),", str(refusal.value))[1])
    assert effect(Policy(max_error=lowest, bound="band"), calibration).error_bound <= lowest
    with pytest.raises(PolicyError):
        resolve(Task(Policy(max_error=lowest - 0.0002, bound="band"), calibration, CLASSES))
