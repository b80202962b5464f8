"""What the training loop asks of a method, what it gives one, and the weight networks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from demur_training.learners.neural.architecture import Network, Recipe

_WIDTH = 32


@dataclass(frozen=True)
class Task:
    """One fit. The sets of rows are places in `labels`, and all but `train` may be empty."""

    labels: Tensor
    train: Tensor
    validation: Tensor
    trusted: Tensor  # Those of `train` that come from the user's validation data.
    unlabeled: Tensor
    recipe: Recipe
    steps: int  # The length of the schedule.
    pretrained_features: Tensor | None = None  # Of every example, if a frozen backbone made them.


@dataclass(frozen=True)
class Batch:
    """Examples on their way through a network, which goes on only when `hidden` is asked for."""

    network: Network
    rows: Tensor  # (n,), on the CPU
    features: Tensor  # (n, features)
    labels: Tensor  # (n,)

    @cached_property
    def hidden(self) -> Tensor:
        """(n, members, width): the last layer's input."""
        return self.network.hidden(self.features)

    @cached_property
    def dropped(self) -> Tensor:
        return self.hidden * self.network.last.draw_masks(len(self.labels))

    @cached_property
    def logits(self) -> Tensor:
        """(n, members, classes), under dropout."""
        return self.network.last.member_logits(self.dropped)

    def at_label(self, by_class: Tensor) -> Tensor:
        """(n, members, classes or more) -> (n, members)."""
        return by_class.take_along_dim(self.labels[:, None, None], dim=2)[:, :, 0]

    def cross_entropy(self) -> Tensor:
        """(n,), averaged over the members."""
        return -self.at_label(self.logits.log_softmax(dim=2)).mean(dim=1)


@dataclass(frozen=True)
class Step:
    """One step of training."""

    number: int
    batch: Batch
    peek: Callable[[Tensor], Batch]  # Other rows, without gradients or the body's dropout.


class Method(nn.Module):
    """Plain cross-entropy, which is `erm`. Left untrained, g gives equal weights."""

    # Whether a last fit, with nothing held out, can follow from the first one's g.
    refits: ClassVar[bool] = True
    trains_on_validation: ClassVar[bool] = False
    needs_unlabeled: ClassVar[bool] = False
    warm_up: ClassVar[float] = 0.0  # The share of the schedule before the method proper starts.

    def __init__(self, task: Task, network: Network) -> None:
        """A method may add layers to `network.heads`. They train and are averaged with it."""
        super().__init__()
        self.task = task
        self.weight_network = WeightNetwork(network.feature_count)

    def loss(self, step: Step) -> Tensor:
        """What the trainer takes its step on."""
        return step.batch.cross_entropy().mean()

    def epoch_rows(self) -> Tensor:
        """Called as each epoch starts, for the rows to shuffle."""
        return self.task.train

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Its own parameters that `loss` trains, each with a `share` of the learning rate."""
        return []

    def end_epoch(self, logits: Tensor, labels: Tensor) -> None:
        """Called with the (n, classes) predictions for the validation rows, if there are any."""

    def believed_labels(self) -> Tensor:
        """For the training rows. Prototypes are made by these."""
        return self.task.labels[self.task.train]

    def label_beliefs(self, logits: Tensor, rows: Tensor) -> Tensor:
        """(n, classes) predictions -> how likely each class is to be the row's true one."""
        return logits.softmax(dim=1)

    def own_score(self, network: Network) -> nn.Module:
        """Features -> (n,), from 0 to 1. The bundle serves it as `instance_weight`."""
        return self.weight_network

    def is_warm(self, step: Step) -> bool:
        return step.number >= self.warm_up * self.task.steps

    def draw(self, step: Step, rows: Tensor) -> Batch:
        """Peek at a random batch of the rows."""
        return step.peek(rows[torch.randint(len(rows), (self.task.recipe.batch_size,))])


class WeightNetwork(nn.Module):
    """How useful an example is to train on, from 0 to 1. It starts at 0.5 for every example."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(features + 1, _WIDTH)
        self.output = nn.Linear(_WIDTH, 1, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, features: Tensor) -> Tensor:
        """(n, features) -> (n,). No gradient reaches the trunk."""
        # The added constant keeps a notion of length, which matters when there are few features.
        extended = nn.functional.pad(features.detach(), (0, 1), value=1.0)
        scaled = extended * extended.square().mean(dim=1, keepdim=True).rsqrt()
        logit: Tensor = self.output(self.hidden(scaled).tanh())
        return logit[:, 0].sigmoid()


def dropout_variance(pass_logits: Tensor) -> Tensor:
    """(n, passes, classes) -> (n,): the variance of the probabilities, summed over classes."""
    probabilities = pass_logits.softmax(dim=2)
    return (probabilities - probabilities.mean(dim=1, keepdim=True)).square().mean(1).sum(1)


def scalar_weight_network() -> nn.Module:
    """(n,) -> (n,), from 0 to 1: Meta-Weight-Net's network of 1, 100 and 1 units."""
    layers = nn.Linear(1, 100), nn.ReLU(), nn.Linear(100, 1), nn.Sigmoid()
    return nn.Sequential(nn.Unflatten(0, (-1, 1)), *layers, nn.Flatten(0))


class FromHidden(nn.Module):
    """Features -> a score of the last layer's input, which is computed again."""

    def __init__(self, network: Network, score: nn.Module) -> None:
        super().__init__()
        self.body, self.score = network.body, score
        self.shape = network.last.weight.shape[:2]

    def forward(self, features: Tensor) -> Tensor:
        score: Tensor = self.score(self.body(features).reshape(-1, *self.shape))
        return score
