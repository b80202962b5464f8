import numpy as np
import pytest
from scipy.stats import beta

from demur.selection.reviewed import LoggedCase, complete_span, weights


def cases(is_reviewed, chances=None):
    chances = chances or [None] * len(is_reviewed)
    return [
        LoggedCase("", None, "", "", chance, "a", bool(done), True, False)
        for done, chance in zip(is_reviewed, chances, strict=True)
    ]


def test_each_case_is_weighted_by_its_own_chance_and_the_newest_span_is_offered():
    logged = cases([1] * 3, [0.05, None, 0.5])
    assert weights(logged, complete_span(logged), is_asked_for=False) == [20, 1, 2]

    logged = cases([1] * 300 + [0] * 200 + [1] * 100 + [0, 1] + [0] * 50)
    span = complete_span(logged)
    assert span == range(520, 600)
    assert set(weights(logged, span, is_asked_for=False)) == {"backlog", "complaint"}
    assert weights(logged, span, is_asked_for=True)[519:521] == ["outside", 1]


@pytest.mark.parametrize("error", [0.002, 0.005, 0.01, 0.05])
def test_no_bound_gains_from_reviewers_who_skip_the_wrong_answers(error):
    """The longest run is the control, and must fail."""
    random, too_low = np.random.default_rng(0), {"span": 0, "longest": 0}
    for _ in range(300):
        is_wrong = random.random(2000) < error
        gaps = np.diff(np.flatnonzero([True, *is_wrong, True])) - 1
        for way, right in (("span", len(complete_span(cases(~is_wrong)))), ("longest", max(gaps))):
            too_low[way] += right > 0 and beta.ppf(0.95, 1, right) < error
    assert too_low["span"] <= 0.07 * 300
    assert too_low["longest"] > 0.07 * 300


def test_erasures_break_a_span_only_if_they_pick_the_wrong_answers():
    def erased(places):
        return [
            LoggedCase("", None, "", "ab"[n % 10 == 0], None, "a", True, n not in places, False)
            for n in range(1000)
        ]

    for places in ({500}, {500, 510}, set(range(0, 1000, 7))):
        assert complete_span(erased(places)) == range(1000)
    assert not complete_span(erased(set(range(0, 1000, 10))))
