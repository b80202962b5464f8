from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from demur import Policy, PolicyError
from demur.selection.scores import Scores
from demur.selection.starting import starting_policy
from demur.selection.targets import Task, resolve

from .population import true_rates

CLASSES = ("fine", "fraud", "theft")


def rare_frauds(random, count, spread=1.5):
    """Frauds are seldom the likeliest class, and there are no thefts to speak of."""
    fraud = 1 / (1 + np.exp(3.2 - spread * random.normal(size=count))) * 0.9
    truth = np.column_stack([1 - fraud - 1e-6, fraud, np.full(count, 1e-6)])
    best, none = truth.max(axis=1), np.zeros(count)
    scores = Scores(truth, truth.argmax(axis=1), 1 - best, best, none, none, none > 0)
    return scores.labelled(random.random(count) < fraud), truth


def rule_for(policy, cases):
    return resolve(Task(policy, cases, CLASSES)).rule


def test_a_failed_class_is_protected_under_a_ceiling():
    cases, _ = rare_frauds(np.random.default_rng(0), 3000)
    start = starting_policy(cases, CLASSES)
    assert start.policy == Policy(coverage=0.8, max_miss={"fraud": 0.1}, confidence_level=0.9875)
    answered = rule_for(start.policy, cases).answers(cases)
    assert f"{answered.mean():.0%} of inputs are answered" in start.note
    for ceiling in (0.2, 0.8):
        both = start.policy.model_copy(update={"coverage": ceiling})
        miss = start.policy.model_copy(update={"coverage": None})
        alone = [rule_for(each, cases).answers(cases) for each in (miss, Policy(coverage=ceiling))]
        assert np.array_equal(rule_for(both, cases).answers(cases), alone[0] & alone[1])


def test_the_protection_holds_though_the_labels_chose_the_class():
    random = np.random.default_rng(1)
    traffic = rare_frauds(random, 50_000)
    misses = []
    for _ in range(100):
        cases, _ = rare_frauds(random, 2000)
        with suppress(PolicyError):
            rule = rule_for(starting_policy(cases, CLASSES).policy, cases)
            misses.append(true_rates(rule, *traffic)[1][1])
    assert len(misses) > 90
    assert np.mean(np.array(misses) > 0.1) <= 0.05
    assert true_rates(rule_for(Policy(coverage=0.8), cases), *traffic)[1][1] > 0.3


def test_a_class_too_small_to_judge_leaves_plain_coverage():
    cases, _ = rare_frauds(np.random.default_rng(2), 250)
    assert 5 < (cases.label == 1).sum() < 29
    assert starting_policy(cases, CLASSES).policy == Policy(coverage=0.8)


@pytest.mark.parametrize(
    ("count", "frauds", "obstacle"),
    [(1000, 35, "cannot be certified"), (3000, 150, r"would leave \d% of inputs")],
)
def test_where_no_policy_is_safe_the_choices_are_shown(count, frauds, obstacle):
    cases, _ = rare_frauds(np.random.default_rng(3), count)
    blind = replace(cases, label=(np.arange(count) < frauds).astype(np.int64))
    choices = r"--coverage 0.8 answers 80% and misses \d+% of 'fraud'.* --policy .*max_miss"
    with pytest.raises(PolicyError, match=f"{obstacle}.*{choices}"):
        starting_policy(blind, CLASSES)
