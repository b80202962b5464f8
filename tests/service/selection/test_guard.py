"""The guard's promises in repeated trials, each with a control that must fail."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarks.guard_replay import Reviewers, replay

from demur import Policy
from demur.selection.bounds import lower_bound
from demur.selection.guard import Guard, alarm_sounds
from demur.selection.guard_evidence import UNLABELLED, Evidence, Sample
from demur.selection.guard_state import GuardState
from demur.selection.targets import Task, resolve

from .population import CLASSES, draw

ERROR = Policy(max_error=0.05, bound="sequence", audit_rate=0.05)
MISS = Policy(max_miss={"1": 0.1})
USUAL = Reviewers()


def runs(policy, traffic, reviewers=USUAL, seeds=4):
    found = []
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        calibration, _ = draw(random, 2000)
        found.append(replay(policy, calibration, traffic(random), reviewers, random, step=100))
    return found


def steady(random):
    return draw(random, 8000)[0]


def shifting(random, count=8000, until=8000):
    """After 2,000 inputs, the second class becomes far commoner, and the model does not know."""
    cases, place = draw(random, count)[0], np.arange(count)
    chance = np.minimum(1, 12 * cases.probabilities[:, 1]) * (place >= 2000) * (place < until)
    return replace(cases, label=np.where(random.random(count) < chance, 1, cases.label))


def mean_rate(found, rule):
    return np.mean([run.rate(getattr(run, rule)) / run.limit.rate for run in found])


def sample(failed, audits=None):
    audits = np.ones(len(failed)) if audits is None else audits
    return Sample(np.arange(len(failed)), failed, audits, audits)


def test_at_the_limit_an_alarm_takes_as_many_audits_as_its_level():
    """So the chance of one within n audits is at most n / level, however often it is read."""
    random, alarms, rereads = np.random.default_rng(0), 0, 0
    for failed in random.random((200, 300)) < 0.1:
        ends = range(20, 301, 20)
        alarms += any(alarm_sounds(sample(failed[:end]), 0.1, 10_000) for end in ends)
        rereads += any(lower_bound(failed[:end].sum(), end, 0.05) > 0.1 for end in ends)
    assert alarms <= 200 * 300 / 10_000 < rereads


def test_weighted_cases_raise_no_false_alarm_but_unweighted_ones_would():
    """Nine in ten of a class are referred, and one in ten answers is audited. Half are missed."""
    random, weighted, unweighted = np.random.default_rng(0), 0, 0
    for _ in range(8):
        is_answered = random.random(10_000) < 0.1
        is_audit = is_answered[~is_answered | (random.random(10_000) < 0.1)]
        failed = is_audit & (random.random(len(is_audit)) < 0.5)
        cases = sample(failed, np.where(is_audit, 1, 0.1))
        assert not alarm_sounds(cases, 0.06, 10_000)
        weighted += alarm_sounds(cases, 0.015, 10_000)
        unweighted += alarm_sounds(sample(failed), 0.015, 10_000)
    assert (weighted, unweighted) == (8, 0)


def test_the_alarm_sounds_within_100_audits_of_a_large_rise_and_ends_after_it():
    random = np.random.default_rng(0)
    for failed in random.random((20, 100)) < 0.18:
        assert any(alarm_sounds(sample(failed[:end]), 0.02, 10_000) for end in range(10, 101, 10))
        assert not alarm_sounds(sample(np.append(failed, [False] * 300)), 0.02, 10_000)


@pytest.mark.parametrize("policy", [ERROR, MISS], ids=["error", "miss"])
def test_a_shift_breaks_the_certified_rule_but_not_the_guarded_one(policy):
    found = runs(policy, shifting)
    assert mean_rate(found, "answered") < 1.25 < 2 < mean_rate(found, "certified")
    for run in found:
        assert run.answered.mean() > 0.75 * run.hindsight()
        assert not (run.answered & ~run.certified).any()


@pytest.mark.parametrize("policy", [ERROR, MISS], ids=["error", "miss"])
def test_steady_traffic_is_left_nearly_alone(policy):
    for run in runs(policy, steady, seeds=3):
        assert run.certified.mean() - run.answered.mean() < 0.03
        assert not run.troubled.any()
        assert run.states[-1].state == "holding"


def test_coverage_comes_back_after_a_shift_ends():
    (run,) = runs(ERROR, lambda random: shifting(random, 16_000, until=4000), seeds=1)
    assert run.troubled[4000]
    assert run.states[4000].audit_rate(0.05) > 0.06
    assert run.states[-1].state == "holding"
    assert run.states[-1].held_back <= 0.03
    assert "broken" not in {each.state for each in run.states}


@pytest.mark.parametrize(("error", "state"), [(0.03, "broken"), (0.15, "tightened")])
def test_reviewers_mistakes_are_allowed_for_unless_they_are_too_many(error, state):
    policy = Policy(max_error=0.02, bound="sequence")
    (run,) = runs(policy, steady, Reviewers(audit_rate=0.3, error=error), seeds=1)
    assert run.states[-1].state == state
    assert run.states[-1].stances[0].reviewers_may_err
    kept = run.answered[-2000:].sum() / run.certified[-2000:].sum()
    assert kept > 0.8 if state == "broken" else kept < 0.05


class Service:
    """A guard whose every answer is audited."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        calibration, _ = draw(self.random, 2000)
        self.rule = resolve(Task(ERROR, calibration, CLASSES)).rule
        self.guard, self.state = Guard(ERROR, self.rule, calibration, CLASSES), GuardState()
        self.cases, self.audited = [], np.inf

    def serve(self, count, *, error=0.0, missing=0.0):
        cases, _ = draw(self.random, count)
        label = np.where(self.random.random(count) < error, -1, cases.predicted)
        label[self.random.random(count) < missing] = UNLABELLED
        self.cases.append(replace(cases, label=label))
        return self.look()

    def look(self, due=-np.inf):
        cases = self.cases[0].join(self.cases)
        certified, time = self.rule.answers(cases), np.arange(len(cases), dtype=float)
        chance = 1.0 * (certified & (time < self.audited))
        evidence = Evidence(cases, certified, chance, time, cases, certified, due=due)
        self.state = self.guard.review(evidence, self.state)
        return self.state


def test_missing_labels_never_read_as_good_news():
    service = Service()
    assert service.serve(20).state == "unwatched"
    assert service.serve(200).state == "holding"
    assert service.serve(100, missing=1).state == "holding"
    assert service.look(due=np.inf).state == "unwatched"
    assert service.serve(1000, missing=1).state == "unwatched"

    service = Service()
    tightened = service.serve(200, error=0.4)
    assert tightened.state == "tightened"
    assert service.serve(2000, missing=1).ceilings == tightened.ceilings
    picked = service.serve(2000, missing=0.4)
    assert (picked.state, picked.ceilings) == ("tightened", tightened.ceilings)
    assert service.serve(2000).state == "holding"


def test_labels_that_expire_leave_the_rule_as_it_was():
    service = Service()
    tightened = service.serve(200, error=0.4)
    service.cases.clear()
    after = service.serve(0)
    assert (after.state, after.ceilings) == ("tightened", tightened.ceilings)


def test_old_gaps_do_not_keep_a_guard_that_refers_everything_from_letting_go():
    service = Service()
    service.serve(200, missing=0.3)
    assert service.serve(200, error=0.9).kept < 0.1
    service.audited = 400  # No answers, so no audits.
    assert service.serve(3000).kept > 0.9
