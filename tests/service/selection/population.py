"""Traffic whose true class probabilities are known, so that a promise can be checked exactly."""

import numpy as np
from scipy.special import softmax

from demur.selection.scores import Outcomes

CLASSES = ("fine", "fraud", "theft")


def draw(random, count, *, sharpness=1.0):
    """Return outcomes and their true probabilities. Above 1, `sharpness` makes a model too sure."""
    logits = 2.5 * random.normal(size=(count, 3)) + [4, 0, 0]
    truth, said = softmax(logits, axis=1), softmax(sharpness * logits, axis=1)
    outcomes = Outcomes(
        label=(random.random(count)[:, None] > truth.cumsum(axis=1)).sum(axis=1),
        predicted=said.argmax(axis=1),
        u_score=1 - said.max(axis=1),
        confidence=said.max(axis=1),
        mc_variance=np.zeros(count),
        instance_weight=np.zeros(count),
        unfamiliar=random.random(count) < 0.01,
        probabilities=said.astype(np.float32),
    )
    return outcomes, truth


def true_rates(rule, outcomes, truth):
    """Return the error, and each class's miss rate."""
    answered = rule.answers(outcomes)
    missed = truth * (rule.labels(outcomes)[:, None] != np.arange(3)) * answered[:, None]
    return missed.sum() / max(answered.sum(), 1), missed.sum(axis=0) / truth.sum(axis=0)
