"""The evidence that the U-Scorer weighs. A new signal is a function and a line in SIGNALS."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_FAR = 1e4


@dataclass(frozen=True)
class Evidence:
    """What is known about n predictions. Each signal turns it into one number for each."""

    logits: Tensor  # (n, classes), calibrated
    distances: Tensor  # (n, classes), logarithmic
    mc_variance: Tensor  # (n,)
    instance_weight: Tensor  # (n,)

    @property
    def predicted(self) -> Tensor:
        """(n, classes): 1 at the predicted class, else 0."""
        best = self.logits.argmax(dim=1, keepdim=True)
        return (torch.arange(self.logits.shape[1]) == best).to(self.logits.dtype)

    @property
    def rivals(self) -> Tensor:
        """(n, classes): the logits relative to the top one, which itself is out of the way."""
        return self.logits - self.logits.amax(dim=1, keepdim=True) - _FAR * self.predicted


def softmax_error(evidence: Evidence) -> Tensor:
    """The log-odds of being wrong by softmax alone, exact even where confidence rounds to 1."""
    return evidence.rivals.logsumexp(dim=1)


def margin(evidence: Evidence) -> Tensor:
    return -evidence.rivals.amax(dim=1)


def log_variance(evidence: Evidence) -> Tensor:
    return (evidence.mc_variance + 1e-5).log()


def instance_weight(evidence: Evidence) -> Tensor:
    return evidence.instance_weight


def own_distance(evidence: Evidence) -> Tensor:
    return (evidence.distances * evidence.predicted).sum(dim=1)


def relative_distance(evidence: Evidence) -> Tensor:
    nearest_other = (evidence.distances + _FAR * evidence.predicted).amin(dim=1)
    return own_distance(evidence) - nearest_other


# The first is the baseline, which the others may only correct.
SIGNALS: tuple[Callable[[Evidence], Tensor], ...] = (
    softmax_error,
    margin,
    log_variance,
    instance_weight,
    own_distance,
    relative_distance,
)


def measure_signals(evidence: Evidence) -> Tensor:
    """Return (n, signals)."""
    return torch.stack([signal(evidence) for signal in SIGNALS], dim=1)
