"""Certificates by fixed-sequence testing: `"bound": "sequence"` and `max_miss`."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from demur import Policy, PolicyError
from demur.selection import sequence
from demur.selection.bounds import failures_allowed, upper_bound
from demur.selection.curve import measure, measure_classes
from demur.selection.targets import Task, max_miss, resolve
from synthetic import outcomes

from .population import CLASSES, draw, true_rates

LEVEL, TRIALS = 0.8, 150
PROMISES = {
    "error": {"max_error": 0.06, "bound": "sequence"},
    "miss": {"max_miss": {"fraud": 0.1}},
    "all": {"max_miss": {"fraud": 0.12, "theft": 0.1}, "max_error": 0.04},
}


def rule_for(cases, classes=CLASSES, **policy):
    return resolve(Task(Policy(**policy), cases, classes)).rule


def repeat(promise, sharpness, trials):
    """Return the shares of trials that certify, and that break any bound that they certify."""
    random = np.random.default_rng(0)
    traffic, truth = draw(random, 30_000, sharpness=sharpness)
    limits = [promise.get("max_miss", {}).get(label, 1) for label in CLASSES]
    certified = broken = 0
    for _ in range(trials):
        with suppress(PolicyError):  # A refusal promises nothing.
            cases, _ = draw(random, 600, sharpness=sharpness)
            rule = rule_for(cases, confidence_level=LEVEL, **promise)
            error, misses = true_rates(rule, traffic, truth)
            certified += rule.answers(traffic).mean() > 0.4
            broken += error > promise.get("max_error", 1) or any(misses > limits)
    return certified / trials, broken / trials


@pytest.mark.slow
@pytest.mark.parametrize("sharpness", [1, 2], ids=["calibrated", "too sure"])
@pytest.mark.parametrize("promise", PROMISES)
def test_a_promise_is_broken_no_more_often_than_it_says(promise, sharpness):
    certified, broken = repeat(PROMISES[promise], sharpness, TRIALS)
    assert certified > 0.8  # So refusing everything would fail.
    assert broken <= 1 - LEVEL


@pytest.mark.slow
@pytest.mark.parametrize("promise", PROMISES)
def test_the_trial_tells_a_bound_from_an_estimate(promise, monkeypatch):
    monkeypatch.setattr(sequence, "upper_bound", lambda wrong, n, _: wrong / n if n else 1)
    assert repeat(PROMISES[promise], 1, TRIALS // 2)[1] > 1 - LEVEL


def in_groups(random, count):
    """Customers who come from once to 40 times, each with the same case every time."""
    cases, truth = draw(random, count)
    group = np.repeat(np.arange(count), np.minimum(random.zipf(1.7, count), 40))
    return replace(cases.select(group), group=group), truth[group]


@pytest.mark.slow
@pytest.mark.parametrize("promise", ["error", "miss"])
def test_a_promise_holds_where_cases_come_in_groups(promise):
    random, policy = np.random.default_rng(0), PROMISES[promise]
    traffic = in_groups(random, 20_000)
    broken = {"grouped": [], "ignored": []}
    for _ in range(100):
        cases, _ = in_groups(random, 1500)
        for name, given in (("grouped", cases), ("ignored", replace(cases, group=None))):
            with suppress(PolicyError):
                rule = rule_for(given, confidence_level=0.9, **policy)
                error, misses = true_rates(rule, *traffic)
                broken[name].append(error > 0.06 if promise == "error" else misses[1] > 0.1)
    assert len(broken["grouped"]) > 60
    assert sum(broken["grouped"]) <= 10 < sum(broken["ignored"])


def test_no_label_has_a_say_in_the_sequence_or_its_start(monkeypatch):
    def watched(risks, delta):
        orders.append(sequence.in_order(risks, delta))
        expectations.append([risk.expected_failures.tolist() for risk in risks])
        return sequence.last_certified(risks, delta)

    orders, expectations, random = [], [], np.random.default_rng(1)
    cases, _ = draw(random, 1500)
    monkeypatch.setattr(max_miss, "last_certified", watched)
    for labels in (cases.label, random.integers(3, size=1500)):
        with suppress(PolicyError):
            rule_for(replace(cases, label=labels), **PROMISES["all"])
    assert (orders[0], expectations[0]) == (orders[1], expectations[1])
    assert len(orders[0]) > 50


@pytest.mark.parametrize("rate", [0.003, 0.05, 0.5, 0.99])
def test_the_failures_allowed_are_the_most_that_pass(rate):
    sizes = [0, 1, 58, 59, 93, 1000, 100_000]
    for size, most in zip(sizes, failures_allowed(rate, np.array(sizes), 0.05), strict=True):
        assert upper_bound(most + 1, size, 0.05) > rate
        assert most < 0 or upper_bound(most, size, 0.05) <= rate


def test_the_sequence_certifies_more_than_the_band():
    cases, _ = draw(np.random.default_rng(2), 1000)
    band, walked = (rule_for(cases, max_error=0.03, bound=each) for each in ("band", "sequence"))
    assert walked == rule_for(cases, max_error=0.03)
    assert measure(walked, cases).coverage > measure(band, cases).coverage + 0.05
    assert measure(walked, cases, 0.05).error_bound <= 0.03


def test_a_refused_sequence_names_a_target_from_the_band():
    cases, _ = draw(np.random.default_rng(3), 300)
    with pytest.raises(PolicyError, match=r'"band".* at least 2,995 answered') as refusal:
        rule_for(cases, max_error=0.001, bound="sequence")
    lowest = float(re.search(r"lowest that can is ([\d.]+),", str(refusal.value))[1])
    assert rule_for(cases, max_error=lowest, bound="band").threshold > 0
    with pytest.raises(PolicyError):
        rule_for(cases, max_error=lowest - 0.0002, bound="band")


def test_a_miss_rate_of_five_percent_needs_59_cases():
    def with_members(count):
        wrong = np.arange(1000) >= 1000 - count  # All are predicted "a", so these are "b".
        return outcomes(np.linspace(0, 0.49, 1000), wrong)

    rule = rule_for(with_members(59), ("a", "b"), max_miss={"b": 0.05})
    assert measure(rule, with_members(59)).coverage == pytest.approx(0.941, abs=0.006)
    with pytest.raises(PolicyError, match=r"lowest that can is 0.0504.* 58 of .* at least 59"):
        rule_for(with_members(58), ("a", "b"), max_miss={"b": 0.05})
    with pytest.raises(PolicyError, match="Nor can any other"):
        rule_for(with_members(0), ("a", "b"), max_miss={"b": 0.05})


def test_a_miss_rate_spends_its_whole_allowance():
    cases, _ = draw(np.random.default_rng(4), 5000)
    rule = rule_for(cases, max_miss={"fraud": 0.05})
    assert rule.threshold == 1
    assert 0.045 < measure_classes(rule, cases, CLASSES, 0.05)["fraud"].miss_bound <= 0.05


def test_bounds_that_cannot_hold_together_are_named():
    cases, _ = draw(np.random.default_rng(5), 800)
    with pytest.raises(PolicyError, match=r"together.* miss rate of 'fraud', [\d.]+ on the error"):
        rule_for(cases, max_miss={"fraud": 0.2}, max_error=0.001)


@pytest.mark.parametrize("keeps_probabilities", [True, False])
def test_traffic_is_judged_as_calibration_was_and_keeps_its_labels(keeps_probabilities):
    cases, _ = draw(np.random.default_rng(6), 1500)
    stored = cases if keeps_probabilities else cases.by_best_alone()
    rule = rule_for(stored, **PROMISES["all"], always_review=["theft"])
    reasons = rule.reasons(cases)
    assert [each is None for each in reasons] == rule.answers(cases).tolist()
    assert rule.answers(cases).tolist() == rule.answers(stored).tolist()
    assert {None, "possible_miss", "unfamiliar", "always_review"} <= set(reasons)
    assert rule.labels(cases).tolist() == cases.predicted.tolist()
