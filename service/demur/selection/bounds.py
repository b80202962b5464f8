"""Exact binomial (Clopper-Pearson) bounds on an error rate."""

import math

from scipy.special import betaincinv


def upper_bound(wrong: int, answered: int, delta: float) -> float:
    """Return the rate that the true error exceeds with probability at most `delta`."""
    if wrong == answered:
        return 1.0
    return float(betaincinv(wrong + 1, answered - wrong, 1 - delta))


def lower_bound(wrong: int, answered: int, delta: float) -> float:
    """Return the rate that the true error falls below with probability at most `delta`."""
    return 1 - upper_bound(answered - wrong, answered, delta)


def answers_needed(max_error: float, delta: float) -> int:
    """Return how many answers, none of them wrong, bring the upper bound down to `max_error`."""
    return math.ceil(math.log(delta) / math.log1p(-max(max_error, 1e-15)))
