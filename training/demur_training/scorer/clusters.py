"""Stand-ins for the training examples, so that a bundle holds none and serving cost is bounded."""

import torch
from torch import Tensor

_ROWS_EACH = 3
_MAX_ROWS_EACH = 20
_ITERATIONS = 6


def cluster_by_class(
    points: Tensor, labels: Tensor, classes: int, budget: int, seed: int
) -> list[Tensor]:
    """Return each class's cluster means. Every mean is of two different points or more."""
    random = torch.Generator().manual_seed(seed)
    by_class = []
    for label in range(classes):
        own = points[labels == label]
        count = max(1, budget * len(own) // len(labels))
        sample = own[torch.randperm(len(own), generator=random)[: count * _MAX_ROWS_EACH]]
        distinct = sample.unique(dim=0) if len(sample) else sample
        if len(distinct) < 2:
            by_class.append(points.mean(dim=0, keepdim=True))
        else:
            count = max(1, min(count, len(distinct) // _ROWS_EACH))
            by_class.append(_k_means(distinct, count, random))
    return by_class


def _k_means(points: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Unlike library versions, this dissolves clusters of one in its last round."""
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
