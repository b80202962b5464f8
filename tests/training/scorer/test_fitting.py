import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

from demur.selection.quality import auarc
from demur_training.data.predictions import Predictions
from demur_training.data.temperature import fit_temperature
from demur_training.export.graph import evaluate
from demur_training.scorer.clusters import Prototypes, cluster_by_class
from demur_training.scorer.head import fit_head
from demur_training.scorer.u_scorer import HeldOut, add_signals, fit_scorer


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


def held_out(count, true_weights, seed=0):
    random = np.random.default_rng(seed)
    signals = random.normal([-2, 0, 0], [2, 1, 1], (count, 3))
    return signals, random.random(count) < expit(signals @ true_weights)


def test_the_head_takes_up_a_signal_that_helps():
    head = fit_head(*held_out(5000, [1, 0, 1.5]))
    assert head.weights == pytest.approx([1, 0, 1.5], abs=0.2)


@pytest.mark.parametrize("seed", range(10))
def test_the_head_keeps_the_softmax_order_when_nothing_helps(seed):
    head = fit_head(*held_out(150, [1, 0, 0], seed))
    assert head.weights[0] > 0
    assert not head.weights[1:].any()


def test_the_head_survives_having_no_errors():
    signals, _ = held_out(50, [1, 0, 0])
    head = fit_head(signals, np.zeros(50, bool))
    assert head.weights[0] > 0
    assert np.isfinite(head(signals)).all()


def test_temperature_scaling_recovers_the_true_factors(normal):
    logits, distances = 3 * normal(20_000, 4), normal(20_000, 4)
    noise = np.random.default_rng(1).gumbel(size=logits.shape)
    labels = (0.5 * logits - 2 * distances + noise).argmax(axis=1)
    assert fit_temperature(logits, distances, labels) == pytest.approx((0.5, 2), rel=0.05)


def test_clusters_are_bounded_and_none_is_a_raw_row(normal):
    points = np.tile(normal(300, 30) ** 3, (2, 1))
    labels = np.tile([0] * 200 + [1] * 99 + [2], 2)
    by_class = cluster_by_class(points, labels, budget=80, seed=0)
    assert [len(centres) > 0 for centres in by_class] == [True] * 3
    assert len(np.concatenate(by_class)) <= 80 + 2
    assert cdist(np.concatenate(by_class), points).min() > 0.1


def test_each_class_is_nearest_to_its_own_points(normal):
    labels, corners = np.repeat([0, 1, 2], [200, 10, 50]), 10 * np.eye(3, dtype=np.float32)
    prototypes = Prototypes(corners[labels] + normal(len(labels), 3), labels, 3, seed=0)
    assert evaluate(prototypes.add_to, corners).argmin(axis=1).tolist() == [0, 1, 2]


def test_a_class_without_examples_is_never_the_nearest(normal):
    prototypes = Prototypes(normal(20, 200), np.tile([1, 4], 10), 6, seed=0)
    distances = evaluate(prototypes.add_to, normal(50, 200))
    assert distances.shape == (50, 6)
    assert np.array_equal(distances[:, 0], distances[:, [1, 4]].max(axis=1))


def test_the_first_signal_ranks_as_the_models_own_softmax_whatever_the_temperature(normal):
    own = 2 * normal(100, 10)
    signals = evaluate(lambda graph, z: add_signals(graph, {"logits": z}, 10, 1 / 0.3), 0.3 * own)
    order = np.argsort(-softmax(own.astype(float), axis=1).max(axis=1))
    assert np.array_equal(signals[:, 0].argsort(), order)
    assert not np.array_equal(signals[:, 1].argsort(), order)
    assert np.isfinite(signals).all()


def test_a_weight_that_varies_in_its_fourth_decimal_counts(normal):
    def fold(level):
        cause, logits = normal(1000), normal(1000, 2)
        wrong = 1.7 * normal(1000) < 3 * cause - 3
        predictions = Predictions(logits, weight=expit(level + 1e-3 * cause))
        return HeldOut(predictions, logits.argmax(axis=1) ^ wrong), cause, wrong

    folds, (fresh, cause, wrong) = [fold(level)[0] for level in (0.1, 0.3)], fold(0.1)
    u_score = fit_scorer(folds, fresh, keeps_predictions=True)(fresh.predictions)["u_score"]
    assert auarc(u_score, wrong) > auarc(cause, wrong) - 0.005
    assert u_score.mean() == pytest.approx(wrong.mean(), abs=0.03)
