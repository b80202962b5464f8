"""The guard's refit: the chance of a failure, as a logistic regression on the model's own score.

The log-odds are the score's, corrected by an intercept, a slope, a step where the certified rule
stops answering, and an offset for each predicted class. A ridge pulls each towards no change.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from demur.base.arrays import Flags, Floats, Indices

_RIDGE = np.array([0.3, 3.0, 2.0])  # On the intercept, the slope and the step.
_CLASS_RIDGE = 1.0
_MOST_STEPS = 25
_SMALL_STEP = 0.03


@dataclass(frozen=True)
class Design:
    """What the regression reads of n inputs."""

    features: Floats  # (n, 3): one, the score's log-odds less a centre, and the step.
    predicted: Indices

    def select(self, which: Indices | Flags | slice) -> Self:
        return type(self)(self.features[which], self.predicted[which])

    def times(self, coefficients: Floats) -> Floats:
        """(3 + classes,) -> (n,)."""
        return self.features @ coefficients[:3] + coefficients[3:][self.predicted]

    def sums(self, values: Floats, class_count: int) -> Floats:
        """The transpose of `times`: (n,) -> (3 + classes,)."""
        return np.append(values @ self.features, np.bincount(self.predicted, values, class_count))


@dataclass(frozen=True)
class Refit:
    coefficients: Floats  # (3 + classes,)
    design: Design  # Of the labelled cases.
    failed: Flags
    weight: Floats

    @classmethod
    def of(cls, design: Design, failed: Flags, weight: Floats, prior: Floats) -> Self:
        """Newton's method, from the coefficients that stand for no change."""
        ridge = np.append(_RIDGE, np.full(len(prior) - 3, _CLASS_RIDGE))
        fit = cls(prior, design, failed, weight)
        for _ in range(_MOST_STEPS):
            risk = fit.risk(design)
            gradient = design.sums(weight * (failed - risk), len(prior) - 3)
            step = fit._solve(gradient - ridge * (fit.coefficients - prior), risk)
            size = np.abs(step).max()
            fit = replace(fit, coefficients=fit.coefficients + step / max(1, size))
            if size < _SMALL_STEP:
                break
        return fit

    def risk(self, design: Design) -> Floats:
        risk: Floats = expit(design.times(self.coefficients))
        return risk

    def variance(self, design: Design, slopes: Floats) -> float:
        """What chance in the labels adds to a figure that has these slopes in those log-odds."""
        risk = self.risk(self.design)
        direction = self._solve(design.sums(slopes, len(self.coefficients) - 3), risk)
        influence = self.weight * self.design.times(direction)
        # By the fit's own spread alone, one or two surprising failures would look like a proof.
        spread = (risk * (1 - risk) + (self.failed - risk) ** 2) / 2
        return float(influence**2 @ spread)

    def _solve(self, vector: Floats, risk: Floats) -> Floats:
        """Divide by the Hessian. The classes' block is diagonal, so their number costs little."""
        curvature, class_count = self.weight * risk * (1 - risk), len(vector) - 3
        rows = np.array(
            [self.design.sums(curvature * f, class_count) for f in self.design.features.T]
        )
        shared, crossed = rows[:, :3] + np.diag(_RIDGE), rows[:, 3:]
        diagonal = crossed[0] + _CLASS_RIDGE
        scaled = crossed / diagonal
        head = np.linalg.solve(shared - scaled @ crossed.T, vector[:3] - scaled @ vector[3:])
        return np.append(head, (vector[3:] - head @ crossed) / diagonal)
