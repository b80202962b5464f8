"""The U-Scorer's head: a logistic regression for "the prediction is wrong".

It starts from the calibrated softmax, and lets the other signals in only as far as
cross-validation shows that they help.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from demur.base.arrays import Flags, Floats
from demur.selection.quality import auarc

_PENALTIES = (1000.0, 100.0, 10.0)
_BASELINE_PENALTY = 10.0
_FOLDS = 5
_STANDARD_ERRORS = 2.0
_MIN_SLOPE = 0.1  # The baseline may be flattened, but never turned round.


@dataclass(frozen=True)
class Head:
    """The log-odds of error are signals @ weights + bias."""

    weights: Floats
    bias: float

    def __call__(self, signals: Floats) -> Floats:
        return signals @ self.weights + self.bias


def fit_head(signals: Floats, wrong: Flags, *, rescale: bool = False) -> Head:
    """`signals` is (n, signals), with a softmax's log-odds of error first.

    With `rescale` the first is not calibrated, and starts from the scale of the second, which is.
    """
    if rescale:
        slopes, offsets = np.ones(signals.shape[1]), np.zeros(signals.shape[1])
        slopes[0] = (signals[:, 1].std() + 1e-6) / (signals[:, 0].std() + 1e-6)
        offsets[0] = signals[:, 1].mean() - slopes[0] * signals[:, 0].mean()
        head = fit_head(signals * slopes + offsets, wrong)
        return Head(head.weights * slopes, float(head(offsets)))
    plain = _cross_validate(signals, wrong, None)
    trials = {penalty: _cross_validate(signals, wrong, penalty) for penalty in _PENALTIES}
    best = min(trials, key=lambda penalty: _log_losses(trials[penalty], wrong).sum())
    gains = _log_losses(plain, wrong) - _log_losses(trials[best], wrong)
    beyond_noise = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    ranks_better = auarc(trials[best], wrong) > auarc(signals[:, 0], wrong)
    return _fit(signals, wrong, best if beyond_noise and ranks_better else None)


def _fit(signals: Floats, wrong: Flags, penalty: float | None) -> Head:
    """Fit a ridge-penalised correction to the baseline. With no penalty given, only rescale it."""
    used = signals if penalty else signals[:, :1]
    mean, deviation = used.mean(axis=0), used.std(axis=0) + 1e-3
    design = np.column_stack([np.ones(len(used)), (used - mean) / deviation])
    ridge = np.array([_BASELINE_PENALTY] * 2 + [penalty] * (used.shape[1] - 1))

    def loss_and_gradient(correction: Floats) -> tuple[float, Floats]:
        log_odds = signals[:, 0] + design @ correction
        loss = _log_losses(log_odds, wrong).sum() + ridge @ correction**2 / 2
        return loss, design.T @ (expit(log_odds) - wrong) + ridge * correction

    bounds = [(-np.inf, np.inf)] * len(ridge)
    bounds[1] = ((_MIN_SLOPE - 1) * deviation[0], np.inf)
    correction = minimize(loss_and_gradient, np.zeros(len(ridge)), jac=True, bounds=bounds).x
    weights = np.zeros(signals.shape[1])
    weights[: used.shape[1]] = correction[1:] / deviation
    bias = correction[0] - weights[: used.shape[1]] @ mean
    weights[0] += 1
    return Head(weights, float(bias))


def _cross_validate(signals: Floats, wrong: Flags, penalty: float | None) -> Floats:
    log_odds = np.empty(len(wrong))
    fold = np.arange(len(wrong)) % _FOLDS
    for k in np.unique(fold):
        head = _fit(signals[fold != k], wrong[fold != k], penalty)
        log_odds[fold == k] = head(signals[fold == k])
    return log_odds


def _log_losses(log_odds: Floats, wrong: Flags) -> Floats:
    losses: Floats = np.logaddexp(0, np.where(wrong, -log_odds, log_odds))
    return losses
