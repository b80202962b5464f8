"""Fit temperature scaling."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from demur.base.arrays import Floats, Indices

# Draws both factors towards plain logits. It matters when no held-out prediction is wrong.
_PRIOR = 0.02


def fit_temperature(
    logits: NDArray[np.floating], distances: NDArray[np.floating], labels: Indices
) -> tuple[float, float]:
    """Return the a and b with the least log loss for a * logits - b * distances.

    Both arrays are (n, classes), and come from held-out predictions.
    """
    terms = np.stack([logits, -distances], axis=2, dtype=np.float64)
    true_terms = terms[np.arange(len(labels)), labels].sum(axis=0)
    plain = np.array([1.0, 0.0])

    def loss_and_gradient(factors: Floats) -> tuple[float, Floats]:
        log_p = log_softmax(terms @ factors, axis=1)
        loss = -log_p[np.arange(len(labels)), labels].sum()
        gradient = np.einsum("nc,nct->t", np.exp(log_p), terms) - true_terms
        drift = factors - plain
        return loss + _PRIOR * drift @ drift, gradient + 2 * _PRIOR * drift

    best = minimize(loss_and_gradient, plain, jac=True, bounds=[(0.01, 100), (0, 100)])
    return float(best.x[0]), float(best.x[1])


def best_scale(logits: NDArray[np.floating], labels: Indices) -> tuple[float, float]:
    """Return the inverse temperature for logits alone, and their summed log loss at it."""
    scale, _ = fit_temperature(logits, np.zeros_like(logits), labels)
    return scale, -float(log_softmax(scale * logits, axis=1)[np.arange(len(labels)), labels].sum())
