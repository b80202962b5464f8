from itertools import permutations

import numpy as np
import pytest
from mapie.metrics import calibration, uncertainty
from sklearn.metrics import roc_auc_score

from demur.selection.quality import auarc, augrc, ece

RANDOM = np.random.default_rng(0)
SCORE = RANDOM.random(2000)
WRONG = RANDOM.random(2000) < SCORE**2


def test_auarc_matches_mapie():
    assert auarc(SCORE, WRONG) == pytest.approx(uncertainty.auarc(~WRONG, 1 - SCORE))


def test_auarc_averages_over_the_orders_of_ties():
    score, wrong = np.array([0.1, 0.5, 0.5, 0.5, 0.9, 0.9]), np.array([0, 1, 0, 0, 1, 0], bool)
    orders = [list(o) for o in permutations(range(6)) if (np.diff(score[list(o)]) >= 0).all()]
    by_order = [np.mean(np.cumsum(~wrong[order]) / np.arange(1, 7)) for order in orders]
    assert auarc(score, wrong) == pytest.approx(np.mean(by_order))


@pytest.mark.parametrize("score", [SCORE, SCORE.round(1)])
def test_augrc_meets_its_identity_with_auroc(score):
    error = WRONG.mean()
    expected = (1 - roc_auc_score(WRONG, score)) * (1 - error) * error + error**2 / 2
    assert augrc(score, WRONG) == pytest.approx(expected)


def test_ece_matches_mapie():
    # MAPIE's num_bins counts edges.
    expected = calibration.expected_calibration_error(WRONG.astype(int), SCORE, num_bins=16)
    assert ece(SCORE, WRONG) == pytest.approx(expected)


def test_ece_does_not_let_opposite_gaps_cancel():
    probability, happened = np.array([0.1, 0.1, 0.9, 0.9]), np.array([1, 0, 1, 0], bool)
    assert ece(probability, happened) == pytest.approx(0.4)
