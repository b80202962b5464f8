"""What the model says about a batch of inputs, and the same beside their true labels."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from demur.base.arrays import Digests, Flags, Floats, Indices, Tensors


@dataclass(frozen=True)
class Scores:
    """The model's output for n inputs, before any policy. Every array but the first is (n,).

    An input with an invalid score has U-Score infinity, so it ranks last and is never answered,
    and probabilities of 0. A score that the model lacks is NaN.
    """

    probabilities: Floats  # (n, classes)
    predicted: Indices
    u_score: Floats
    confidence: Floats
    mc_variance: Floats
    instance_weight: Floats
    unfamiliar: Flags

    def __len__(self) -> int:
        return len(self.predicted)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the scores of at least one batch as those of a single batch."""
        if len(parts) == 1:
            return parts[0]
        names = parts[0].arrays()
        return cls(**{name: np.concatenate([vars(p)[name] for p in parts]) for name in names})

    def arrays(self) -> Tensors:
        return {name: array for name, array in vars(self).items() if array is not None}

    def select(self, which: Indices | Flags | slice) -> Self:
        """Return the scores of some of the inputs."""
        return type(self)(**{name: array[which] for name, array in self.arrays().items()})

    def labelled(
        self, label: ArrayLike, group: Indices | None = None, digest: Digests | None = None
    ) -> "Outcomes":
        arrays = {field.name: getattr(self, field.name) for field in fields(Scores)}
        # As precise as a bundle stores them, so that ties fall alike before and after.
        arrays["probabilities"] = self.probabilities.astype(np.float32)
        return Outcomes(**arrays, label=np.asarray(label, np.int64), group=group, digest=digest)

    @property
    def valid(self) -> Flags:
        return self.u_score < np.inf

    def by_best_alone(self) -> Self:
        """Return these scores as if only the best candidate's probability were known."""
        shared = shared_doubt(self.predicted, self.confidence, self.probabilities.shape[1])
        return replace(self, probabilities=shared)


@dataclass(frozen=True)
class Outcomes(Scores):
    """Scores and true labels. A label that the model does not know is -1."""

    label: Indices
    # Cases with one number, such as one patient's, are related. None if all are independent.
    group: Indices | None = None
    digest: Digests | None = None  # Of each input, so that the cases can be known again.

    @property
    def wrong(self) -> Flags:
        return np.not_equal(self.predicted, self.label)

    def independent_share(self, counted: Flags) -> float:
        """Return how many independent cases each of the counted ones is worth, from 0 to 1.

        That is Kish's effective size, as if the cases of a group were right or wrong together. It
        reads no label, so it may have a say in which rules are tested.
        """
        if self.group is None or not counted.any():
            return 1.0
        sizes = np.bincount(self.group[counted])
        return float(sizes.sum() / np.square(sizes).sum())

    @property
    def knows_best_alone(self) -> bool:
        """Whether the probabilities fail to tell the classes behind the best candidate apart."""
        if self.probabilities.shape[1] == 2:
            return False
        return np.array_equal(self.probabilities, self.by_best_alone().probabilities)

    @property
    def rankings(self) -> dict[str, Floats | None]:
        """Each score that could decide abstention, turned so that higher means less certain."""
        return {
            "u_score": self.u_score,
            "softmax": -self.confidence,
            "mc_dropout": _unless_absent(self.mc_variance),
            "instance_weight": _unless_absent(self.instance_weight),
        }


def shared_doubt(predicted: Indices, confidence: Floats, class_count: int) -> Floats:
    """(n, classes): the probabilities if the other classes share the doubt evenly."""
    is_best = np.arange(class_count) == predicted[:, None]
    shared = (1 - confidence) / (class_count - 1)
    return np.where(is_best, confidence[:, None], shared[:, None]).astype(np.float32)


def _unless_absent(score: Floats) -> Floats | None:
    return score if np.isfinite(score).any() else None
