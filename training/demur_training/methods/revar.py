"""ReVaR (Jain, Shanmugam and Shenoy, ICLR 2024), implemented from the published objective.

The classifier minimises the mean of g(x) * loss. The weigher g is trained so that a classifier
which takes such a step has a lower validation loss and a lower dropout variance.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from demur_training.methods.method import Batch, Method
from demur_training.networks.network import LastLayer, dropout_variance
from demur_training.networks.weigher import Weigher

_WARM_UP_STEPS = 30
_STEPS_BETWEEN = 5
_PASSES = 5


def look_ahead(last: LastLayer, batch: Batch, weights: Tensor) -> dict[str, Tensor]:
    """Return the last layer after one step on the weighted loss, differentiable in `weights`.

    The gradient of cross-entropy has a closed form there, so no second backward pass is needed.
    """
    hidden = batch.hidden.detach()
    targets = nn.functional.one_hot(batch.labels, last.bias.shape[1])[:, None, :]
    residuals = last.member_logits(hidden).detach().softmax(dim=2) - targets
    weighted = residuals * weights[:, None, None] / len(weights)
    rate = look_ahead_rate(hidden)
    return {
        "weight": last.weight.detach() - rate * torch.einsum("nmw,nmc->mwc", hidden, weighted),
        "bias": last.bias.detach() - rate * weighted.sum(dim=0),
    }


def look_ahead_rate(hidden: Tensor) -> Tensor:
    """A step size that cannot overshoot, whatever the scale of the activations."""
    return 1 / (1 + hidden.square().sum(dim=2).mean())


def meta_loss(
    last: LastLayer, batch: Batch, weights: Tensor, validation: Batch, masks: Tensor
) -> Tensor:
    """Validation cross-entropy plus dropout variance, after the look-ahead step."""
    ahead = look_ahead(last, batch, weights)
    logits = functional_call(last, ahead, validation.hidden)
    passes = functional_call(last, ahead, (validation.hidden, masks))
    return nn.functional.cross_entropy(logits, validation.labels) + dropout_variance(passes).mean()


class Revar(Method):
    def __init__(self, weigher: Weigher) -> None:
        super().__init__(weigher)
        # Meta-gradients are tiny, and Adam's usual epsilon would drown them.
        self.optimiser = torch.optim.AdamW(weigher.parameters(), lr=3e-4, eps=1e-12)

    def learn_weights(
        self, step: int, last: LastLayer, batch: Batch, draw_validation: Callable[[], Batch]
    ) -> None:
        if step < _WARM_UP_STEPS or step % _STEPS_BETWEEN:
            return
        weights = self.weights(batch.features)
        loss = meta_loss(last, batch, weights, draw_validation(), last.draw_masks(_PASSES))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    def get_extra_state(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state)
