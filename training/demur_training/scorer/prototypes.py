"""Neighbour evidence: how far an input lies from each class's training examples."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from demur_training.networks.network import directions

_BUDGET = 2048  # So that serving costs the same however large the training set.
_ROWS_EACH = 3
_MAX_ROWS_EACH = 20
_ITERATIONS = 6
_FLOOR = 0.02  # Keeps rounding noise out of the logarithm of a tiny distance.


class Prototypes(nn.Module):
    """Means of clusters of training examples. Each averages at least two, so none is a raw row."""

    centres: Tensor
    of_class: Tensor

    def __init__(self, by_class: list[Tensor]) -> None:
        super().__init__()
        # Half precision halves the file. The arithmetic is in single precision.
        self.register_buffer("centres", torch.cat(by_class).half())
        numbers = torch.arange(len(self.centres)).split([len(centres) for centres in by_class])
        # Short rows repeat their first entry, which leaves their minimum as it is.
        padded = pad_sequence([n - n[0] for n in numbers], batch_first=True)
        self.register_buffer("of_class", padded + torch.stack([n[:1] for n in numbers]))

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, classes: int, seed: int) -> Self:
        random = torch.Generator().manual_seed(seed)
        by_class = []
        for label in range(classes):
            own = features[labels == label]
            count = max(1, _BUDGET * len(own) // len(labels))
            sample = own[torch.randperm(len(own), generator=random)[: count * _MAX_ROWS_EACH]]
            points = directions(sample.unique(dim=0) if len(sample) else sample)
            if len(points) < 2:
                by_class.append(directions(features).mean(dim=0, keepdim=True))
            else:
                count = max(1, min(count, len(points) // _ROWS_EACH))
                by_class.append(_cluster(points, count, random))
        return cls(by_class)

    def forward(self, features: Tensor) -> Tensor:
        """(n, features) -> (n, classes): the log squared distance to the nearest prototype."""
        centres = self.centres.float()
        squared = 1 + centres.square().sum(dim=1) - 2 * (directions(features) @ centres.T)
        grouped = squared.index_select(1, self.of_class.flatten()).unflatten(1, self.of_class.shape)
        return (grouped.amin(dim=2) + _FLOOR).log()


def _cluster(points: Tensor, count: int, random: torch.Generator) -> Tensor:
    """k-means that dissolves clusters of one, which library versions keep."""
    centres = points[torch.randperm(len(points), generator=random)[:count]]
    for iteration in range(_ITERATIONS):
        distances = torch.cdist(points, centres)
        if iteration == _ITERATIONS - 1:
            sizes = distances.argmin(dim=1).bincount(minlength=len(centres))
            distances = distances[:, sizes > 1]
        _, member, sizes = distances.argmin(dim=1).unique(return_inverse=True, return_counts=True)
        sums = torch.zeros(len(sizes), points.shape[1]).index_add(0, member, points)
        centres = sums / sizes[:, None]
    return centres
