import numpy as np
import pytest

from demur.selection.adaptive import AdaptiveThreshold
from demur.selection.rule import Rule
from synthetic import outcomes

RANDOM = np.random.default_rng(0)
CALIBRATION = outcomes(RANDOM.beta(1, 9, 1000), wrong=False)
STREAMS = {
    "harder": RANDOM.beta(4, 3, 2000),
    "easier": RANDOM.beta(1, 90, 2000),
    "in runs": np.concatenate([RANDOM.beta(a, 4, 250) for a in (1, 6, 2, 9, 1, 4, 8, 2)]),
    "tied": RANDOM.choice([0.1, 0.3, 0.6], 2000),
}


def answers(tracker, u_scores, unfamiliar=False):
    scores = outcomes(u_scores, wrong=False, unfamiliar=np.full(len(u_scores), unfamiliar))
    return (scores.u_score <= tracker.advance(scores)) & ~scores.unfamiliar


@pytest.mark.parametrize("target", [0.3, 0.8, 0.95])
@pytest.mark.parametrize("stream", STREAMS)
def test_coverage_returns_to_its_target(stream, target):
    answered = answers(AdaptiveThreshold(target, Rule(0.2), CALIBRATION), STREAMS[stream])
    assert np.mean(answered[500:]) == pytest.approx(target, abs=0.03)


def test_a_long_shortfall_is_reported_and_not_paid_back():
    tracker = AdaptiveThreshold(0.5, Rule(0.2), CALIBRATION)
    assert not any(answers(tracker, [0.0] * 5000, unfamiliar=True))
    assert not tracker.is_reachable
    assert np.mean(answers(tracker, STREAMS["harder"])[500:]) == pytest.approx(0.5, abs=0.03)
    assert tracker.is_reachable


def test_coverage_0_and_1_stay_exact():
    assert not any(answers(AdaptiveThreshold(0, Rule(-1), CALIBRATION), STREAMS["easier"]))
    assert all(answers(AdaptiveThreshold(1, Rule(1), CALIBRATION), STREAMS["harder"]))
