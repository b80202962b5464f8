"""ReVaR (Jain, Shanmugam and Shenoy, ICLR 2024), implemented from the published objective.

The classifier minimises the mean of g(x) * loss. The weight network g is trained so that a
classifier which takes such a step has a lower validation loss and a lower dropout variance:

    meta loss = cross-entropy + variance over K dropout passes, on validation data

`Revar.loss` is one step of that alternation.
"""

from typing import Any

import torch
from torch import Tensor, nn

from demur_training.learners.neural.architecture import Network
from demur_training.learners.neural.methods.labels import label_model_for
from demur_training.learners.neural.methods.method import (
    Batch,
    Method,
    Step,
    Task,
    dropout_variance,
)

Layer = dict[str, Tensor]  # The last layer's `weight` and `bias`.

WARM_UP_STEPS = 30
PASSES = 5  # K
STEPS_BETWEEN = 5
_TRUSTED_COPIES = 3


class Revar(Method):
    """The default method.

    Weights can only drop a training example, and cannot see its label. So when the user gives
    validation data, it is trained on too, and `label_model` doubts the other labels.
    """

    trains_on_validation = True

    def __init__(self, task: Task, network: Network) -> None:
        super().__init__(task, network)
        self.label_model = label_model_for(task, classes=network.last.bias.shape[1])
        self.optimiser = meta_optimiser(self.weight_network, rate=3e-4)

    def loss(self, step: Step) -> Tensor:
        # 1. Warm up: g starts at equal weights, and after that learns only every few steps.
        is_due = step.number >= WARM_UP_STEPS and step.number % STEPS_BETWEEN == 0
        if is_due and len(self.task.validation):
            # 2. Look ahead: the last layer, as a step on the weighted loss would leave it.
            ahead = self.step_ahead(step.batch)
            # 3. The meta loss of that layer, on a validation batch.
            meta_loss = self.meta_loss(step, ahead)
            # 4. Step g. Its gradient comes through the look-ahead.
            self.optimiser.zero_grad()
            meta_loss.backward()
            self.optimiser.step()
        # 5. The real step, which the trainer takes on this loss, with g's weights detached.
        return self.label_model.weighted_loss(step.batch, self.weights(step.batch).detach())

    def step_ahead(self, batch: Batch) -> Layer:
        """The last layer after one step, as a function of g."""
        return look_ahead(batch, self.weights(batch), self.label_model.targets(batch))

    def meta_loss(self, step: Step, ahead: Layer) -> Tensor:
        """What g minimises."""
        validation = self.draw(step, self.task.validation)
        return validation_loss(ahead, validation) + self.variance(step, ahead, validation)

    def weights(self, batch: Batch) -> Tensor:
        """(n,): g(x), differentiable in the weight network alone."""
        return mean_of_one(self.weight_network(batch.features))

    def variance(self, step: Step, ahead: Layer, inputs: Batch) -> Tensor:
        """The mean variance of the probabilities over K dropout passes."""
        masks = inputs.network.last.draw_masks(PASSES)
        return dropout_variance(logits_with(ahead, inputs, masks)).mean()

    # What validation data adds.

    def epoch_rows(self) -> Tensor:
        return torch.cat([self.task.train, self.task.trusted.repeat(_TRUSTED_COPIES - 1)])

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.label_model.parameter_groups()

    def believed_labels(self) -> Tensor:
        return self.label_model.believed_labels()

    def label_beliefs(self, logits: Tensor, rows: Tensor) -> Tensor:
        return self.label_model.beliefs(logits, rows)

    # Checkpoints hold g's optimiser too.

    def get_extra_state(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state)


def look_ahead(batch: Batch, weights: Tensor, targets: Tensor | None = None) -> Layer:
    """Return the last layer after one step on the weighted loss, differentiable in `weights`.

    The gradient of cross-entropy has a closed form there, so no second backward pass is needed.
    `weights` is (n,). `targets` is (n, members or 1, classes), and by default the labels.
    """
    last, hidden = batch.network.last, batch.hidden.detach()
    probabilities = last.member_logits(hidden).detach().softmax(dim=2)
    if targets is None:
        targets = nn.functional.one_hot(batch.labels, probabilities.shape[2])[:, None, :]
    gradient = (probabilities - targets) * weights[:, None, None] / len(weights)
    rate = safe_rate(hidden)
    return {
        "weight": last.weight.detach() - rate * torch.einsum("nmw,nmc->mwc", hidden, gradient),
        "bias": last.bias.detach() - rate * gradient.sum(dim=0),
    }


def safe_rate(hidden: Tensor) -> Tensor:
    """A step size that cannot overshoot, whatever the scale of the last layer's input."""
    return 1 / (1 + hidden.square().sum(dim=2).mean())


def validation_loss(layer: Layer, validation: Batch) -> Tensor:
    """The cross-entropy of a batch, if the last layer had these parameters."""
    return nn.functional.cross_entropy(logits_with(layer, validation), validation.labels)


def logits_with(layer: Layer, batch: Batch, masks: Tensor | None = None) -> Tensor:
    """What `LastLayer` would return if it had these parameters."""
    logits: Tensor = torch.func.functional_call(batch.network.last, layer, (batch.hidden, masks))
    return logits


def mean_of_one(weights: Tensor) -> Tensor:
    """Scale weights so that they cannot act as a learning rate."""
    return weights / weights.mean().clamp(min=1e-30)


def meta_optimiser(network: nn.Module, rate: float) -> torch.optim.Optimizer:
    """Meta-gradients are tiny, and Adam's usual epsilon would drown them."""
    return torch.optim.AdamW(network.parameters(), lr=rate, eps=1e-12)
