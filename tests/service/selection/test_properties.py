from contextlib import suppress
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from demur import Policy
from demur.base.errors import UncertifiableError
from demur.selection.curve import measure
from demur.selection.effect import effect_of
from demur.selection.rule import Rule
from demur.selection.targets import Task, resolve
from synthetic import outcomes

CLASSES = ("a", "b")
SHARES = st.floats(0, 1)
CASES = st.lists(
    st.tuples(
        SHARES | st.sampled_from([0.0, 0.5, 1.0, np.inf]),
        st.booleans(),
        st.integers(0, 1),
        st.sampled_from([False, False, False, True]),
    ),
    min_size=1,
).map(lambda cases: outcomes(*map(list, zip(*cases, strict=True))))
REVIEWED = st.sampled_from([(), ("a",), ("b",), CLASSES])


def effect(policy, cases):
    selection = resolve(Task(policy, cases, CLASSES))
    return measure(selection.rule, cases, selection.delta)


@given(CASES, SHARES, REVIEWED)
def test_a_coverage_is_reached_by_the_fewest_answers_that_can(cases, coverage, reviewed):
    rule = resolve(Task(Policy(coverage=coverage, always_review=reviewed), cases, CLASSES)).rule
    point = measure(rule, cases)
    most = measure(Rule(1, rule.reviewed_classes), cases).coverage
    assert point.coverage >= min(coverage, most) - 1e-6
    if len(answered := cases.u_score[rule.answers(cases)]):
        assert np.sum(answered < answered.max()) / len(cases) < coverage


@given(CASES, SHARES, SHARES)
def test_more_coverage_never_lowers_the_threshold(cases, one, other):
    low, high = (
        resolve(Task(Policy(coverage=c), cases, CLASSES)).rule for c in sorted([one, other])
    )
    assert low.threshold <= high.threshold


@given(CASES, st.floats(0.5, 0.99), REVIEWED, st.sampled_from(["band", "sequence"]))
def test_a_certificate_bounds_the_error_within_its_target(cases, target, reviewed, bound):
    with suppress(UncertifiableError):
        point = effect(Policy(max_error=target, bound=bound, always_review=reviewed), cases)
        assert point.error < point.error_bound <= target


@given(CASES, st.floats(-1, 1), st.frozensets(st.integers(0, 1)))
def test_the_rule_answers_where_it_has_no_reason(cases, threshold, reviewed):
    rule = Rule(threshold, reviewed)
    assert [each is None for each in rule.reasons(cases)] == rule.answers(cases).tolist()


RATES = st.floats(0, 1, exclude_min=True, exclude_max=True)


@given(
    CASES,
    st.dictionaries(st.sampled_from(CLASSES), RATES | st.floats(0.5, 0.99), min_size=1),
    st.none() | RATES,
    st.floats(0.5, 1, exclude_max=True),
    REVIEWED,
)
def test_miss_rates_are_refused_or_within_their_targets(cases, rates, error, level, reviewed):
    policy = Policy(max_miss=rates, max_error=error, confidence_level=level, always_review=reviewed)
    task = Task(policy, replace(cases, confidence=np.clip(cases.confidence, 0, 1)), CLASSES)
    with suppress(UncertifiableError):
        found = effect_of(task, resolve(task), task.calibration, "")
        assert all(found.classes[label].miss_bound <= rate for label, rate in rates.items())
        assert error is None or found.error_bound <= error
