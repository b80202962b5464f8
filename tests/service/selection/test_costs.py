from dataclasses import replace

import numpy as np
import pytest

from demur import Policy, PolicyError
from demur.selection.targets import Task, resolve

from .population import CLASSES, draw

CASES, _ = draw(np.random.default_rng(0), 800)


def rule_for(costs, cases=CASES, **more):
    return resolve(Task(Policy(costs=costs, **more), cases, CLASSES)).rule


@pytest.mark.parametrize("review", [0, 0.3, 1, 50])
@pytest.mark.parametrize("miss", [{}, {"fraud": 20}, {"fraud": 20, "theft": 0.5}])
def test_the_cheapest_action_is_taken(review, miss):
    rule = rule_for({"review": review, "error": 2, "miss": miss})
    # By true class, and then by action: each answer, and last a referral.
    table = np.array([[miss.get(true, 2) * (true != said) for said in CLASSES] for true in CLASSES])
    table = np.column_stack([table, [review] * 3])
    cheapest = np.where(CASES.unfamiliar, 3, (CASES.probabilities @ table).argmin(axis=1))
    assert np.where(rule.answers(CASES), rule.labels(CASES), 3).tolist() == cheapest.tolist()
    assert rule.costs(CASES).mean() == pytest.approx(table[CASES.label, cheapest].mean())


def test_always_review_goes_by_the_label_that_would_be_answered():
    rule = rule_for({"review": 50, "error": 2, "miss": {"fraud": 20}}, always_review=["fraud"])
    reasons = rule.reasons(CASES)
    assert np.array_equal(reasons == "always_review", rule.labels(CASES) == 1)
    assert np.any((reasons == "always_review") & (CASES.predicted != 1))


def test_a_label_that_the_model_lacks_costs_an_error():
    rule = rule_for({"review": 50, "error": 2, "miss": {"theft": 20}})
    strangers = replace(CASES, label=np.full(800, -1), unfamiliar=np.zeros(800, bool))
    assert rule.costs(strangers).mean() == 2


def test_cases_without_probabilities_serve_equal_costs_alone():
    older, equal = CASES.by_best_alone(), {"review": 0.3, "error": 2}
    assert rule_for(equal, older).costs(older).mean() == rule_for(equal).costs(CASES).mean()
    with pytest.raises(PolicyError, match="demur calibrate"):
        rule_for(equal | {"miss": {"fraud": 20}}, older)
