"""What the training loop asks of a method."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from demur_training.networks.network import LastLayer
from demur_training.networks.weigher import Weigher


@dataclass(frozen=True)
class Batch:
    """Labelled examples as the last layer meets them."""

    features: Tensor  # (n, features)
    hidden: Tensor  # (n, members, width)
    labels: Tensor  # (n,)


class Method(nn.Module):
    """Weighted cross-entropy. Left untrained, the weigher gives equal weights: that is `erm`."""

    def __init__(self, weigher: Weigher) -> None:
        super().__init__()
        self.weigher = weigher

    def weights(self, features: Tensor) -> Tensor:
        """(n,) with mean 1, so that the weigher cannot act as a learning rate."""
        weights: Tensor = self.weigher(features)
        return weights / weights.mean()

    def loss(self, last: LastLayer, batch: Batch) -> Tensor:
        logits = last.member_logits(batch.hidden * last.draw_masks(len(batch.labels)))
        labels = batch.labels[:, None].expand(-1, logits.shape[1])
        losses = nn.functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
        return (self.weights(batch.features).detach() * losses.mean(dim=1)).mean()

    def learn_weights(
        self, step: int, last: LastLayer, batch: Batch, draw_validation: Callable[[], Batch]
    ) -> None:
        """Called before each training step, whenever validation data is held out."""
