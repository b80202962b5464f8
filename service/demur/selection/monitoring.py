"""What live traffic says: the error of audited answers, and how far the scores have drifted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.selection.bounds import lower_bound, upper_bound
from demur.selection.scores import Floats

_TAIL = 0.025


@dataclass(frozen=True)
class AuditCount:
    """The answers that were drawn for audit under one model, policy and probability."""

    model_version: str
    policy_version: int
    probability: float
    sampled: int
    labelled: int
    wrong: int


@dataclass(frozen=True)
class AuditedError:
    """The error and its 95% interval are null, for unknown, until an audit is labelled."""

    error: float | None
    lower: float | None
    upper: float | None
    sampled: int
    labelled: int
    pending: int


def audited_error(counts: Sequence[AuditCount]) -> AuditedError:
    """Each labelled audit stands for 1 / probability answers.

    The interval is Clopper-Pearson's at Kish's effective sample size, and so exact where the
    probabilities are equal.
    """
    sampled, labelled = sum(c.sampled for c in counts), sum(c.labelled for c in counts)
    if not labelled:
        return AuditedError(None, None, None, sampled, labelled, sampled)
    answers = sum(c.labelled / c.probability for c in counts)
    error = sum(c.wrong / c.probability for c in counts) / answers
    size = answers**2 / sum(c.labelled / c.probability**2 for c in counts)
    lower, upper = (bound(error * size, size, _TAIL) for bound in (lower_bound, upper_bound))
    return AuditedError(error, lower, upper, sampled, labelled, sampled - labelled)


def drift(live: Floats, calibration: Floats) -> float:
    """The Kolmogorov-Smirnov distance: the most by which any threshold's coverage has moved."""
    thresholds = np.concatenate([live, calibration])
    now, then = (
        np.searchsorted(np.sort(scores), thresholds, side="right") / len(scores)
        for scores in (live, calibration)
    )
    return float(np.abs(now - then).max())
