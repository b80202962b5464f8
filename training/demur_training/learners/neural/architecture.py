"""The shape that every network has, and what each kind of network gives to training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, cast

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from demur.base.arrays import Indices
from demur.data.disk_array import DiskArray
from demur.inputs import InputSchema
from demur_training.data.examples import Examples
from demur_training.data.predictions import Familiarity
from demur_training.export.graph import Step
from demur_training.learners.learner import Backbones
from demur_training.learners.neural.checkpoints import Checkpoints

NO_INT8 = "--int8 is for images with a frozen, pretrained backbone, and for text"


class LastLayer(nn.Module):
    """Dropout, then a linear layer for each member of an ensemble. Their logits are averaged."""

    def __init__(self, width: int, classes: int, dropout: float, members: int = 1) -> None:
        super().__init__()
        self.dropout = dropout
        self.weight = nn.Parameter(torch.zeros(members, width, classes))
        self.bias = nn.Parameter(torch.zeros(members, classes))

    def draw_masks(self, count: int) -> Tensor:
        """Return (count, members, width) masks, scaled to a mean of 1."""
        draws = torch.rand(count, *self.weight.shape[:2], device=self.weight.device)
        return (draws >= self.dropout).to(self.weight.dtype) / (1 - self.dropout)

    def member_logits(self, hidden: Tensor) -> Tensor:
        """(n, members, width) -> (n, members, classes)."""
        return torch.einsum("nmw,mwc->nmc", hidden, self.weight) + self.bias

    def forward(self, hidden: Tensor, masks: Tensor | None = None) -> Tensor:
        """Return (n, classes) logits or, with masks, (n, passes, classes)."""
        members, width, classes = self.weight.shape
        weight, bias = self.weight.flatten(0, 1) / members, self.bias.mean(0)
        if masks is None:
            return hidden.flatten(1) @ weight + bias
        # Masking the weights, not the activations, makes all passes one product.
        masked = masks.flatten(1).T[:, :, None] * weight[:, None, :]
        passes = hidden.flatten(1) @ masked.reshape(members * width, -1)
        return passes.reshape(-1, len(masks), classes) + bias


class Network(nn.Module):
    """`trunk` turns an input into features, and `body` those into the last layer's input."""

    def __init__(self, trunk: nn.Module, body: nn.Module, last: LastLayer, features: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.body = body
        self.last = last
        self.feature_count = features
        self.heads = nn.ModuleDict()  # Further last layers, for the methods that need them.

    def hidden(self, features: Tensor) -> Tensor:
        """(n, features) -> (n, members, width)."""
        hidden: Tensor = self.body(features)
        return hidden.reshape(-1, *self.last.weight.shape[:2])

    def add_head(self, name: str, outputs: int) -> None:
        members, width, _ = self.last.weight.shape
        self.heads[name] = LastLayer(width, outputs, self.last.dropout, members)

    def head(self, name: str) -> LastLayer:
        return cast(LastLayer, self.heads[name])


@dataclass(frozen=True)
class Recipe:
    """Settings for the optimiser. The length is in steps, so that small data gets more epochs."""

    learning_rate: float
    weight_decay: float
    batch_size: int
    steps: int
    min_epochs: int
    max_epochs: int
    min_steps: int = 0  # Outranks `max_epochs`: tiny data would not get past the warm-up.
    trunk_rate: float = 1.0  # The trunk's learning rate, as a share of the head's.
    mixup: float = 0.0  # The concentration of ReVaR's mixup, with validation data. 0 for none.
    rounds_products: bool = False  # Whether a CPU may multiply in bfloat16 while it trains.
    optimiser: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW

    def epochs_for(self, examples: int) -> int:
        """The length of the schedule for so many training examples."""
        batches = math.ceil(examples / self.batch_size)
        epochs = min(max(math.ceil(self.steps / batches), self.min_epochs), self.max_epochs)
        return max(epochs, math.ceil(self.min_steps / batches))


@dataclass(frozen=True)
class Plan:
    """A network to train, and what it reads.

    With a `scaling`, the inputs are its cached outputs, and only a head is trained. It reads the
    features of the `backbones` or, without them, the encoded input.
    """

    inputs: NDArray[Any] | DiskArray
    build: Callable[[Indices], Network]  # A new network, given its training rows.
    recipe: Recipe
    familiarity: Familiarity
    scaling: Step | None = None
    backbones: Backbones | None = None
    is_pretrained: bool = False  # Whether the cached features are good for a linear model.
    has_seen_labels: bool = False  # Whether the cached features were tuned on the `pool`.


class Architecture(Protocol):
    """A kind of network, chosen before the data is encoded, since it decides the schema."""

    @property
    def schema(self) -> InputSchema: ...

    def plan(
        self, examples: Examples, pool: Indices, checkpoints: Checkpoints, device: torch.device
    ) -> Plan:
        """Prepare for training. Any statistic comes from the `pool` rows alone."""
