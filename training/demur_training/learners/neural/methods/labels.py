"""How ReVaR reads labels that may be wrong, when the user gives validation data to trust."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from demur_training.learners.neural.methods.method import Batch, Task

# Training pulls the table towards "no noise", since the network can also imitate the noise. So it
# starts from too much, and its logits can move only about as far as it takes to rule noise out.
_FIRST_NOISE = 0.55
_TRAVEL = 4.0

_RIDGE = 0.3  # For each example, on standardised features.
_OFFSET_PENALTY = 0.5
_ROUNDS = 30
_AT_ONCE = 4096


class LabelModel(nn.Module):
    """Takes every label as it is given."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def weighted_loss(self, batch: Batch, weights: Tensor) -> Tensor:
        """The mean of the (n,) weights times each example's loss."""
        return (weights * batch.cross_entropy()).mean()

    def targets(self, batch: Batch) -> Tensor | None:
        """(n, members or 1, classes): what the loss pulls towards, if not the labels."""
        return None

    def parameter_groups(self) -> list[dict[str, Any]]:
        """As for `Method`."""
        return []

    def believed_labels(self) -> Tensor:
        """For the training rows."""
        return self.task.labels[self.task.train]

    def beliefs(self, logits: Tensor, rows: Tensor) -> Tensor:
        """(n, classes) predictions -> how likely each class is to be the row's true one."""
        return logits.softmax(dim=1)


class NoisyLabels(LabelModel, ABC):
    """Doubts all but the trusted labels. Where the recipe says so, mixup blends the two."""

    @abstractmethod
    def losses(self, log_p: Tensor, rows: Tensor) -> Tensor:
        """(n, members, classes) log-probabilities for these rows -> (n,)."""

    def weighted_loss(self, batch: Batch, weights: Tensor) -> Tensor:
        def losses(log_p: Tensor, order: Tensor) -> Tensor:
            return weights[order] * self.losses(log_p, batch.rows[order])

        return mixed_loss(batch, self.task.recipe.mixup, losses)


def mixed_loss(
    batch: Batch, concentration: float, losses: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Mixup (Zhang et al., ICLR 2018), on the trunk's features.

    It mixes each example with another, and charges the result for both in proportion.
    `losses(log_p, order)` gives the (n,) losses of predictions for the examples `order`.
    """
    count = len(batch.labels)
    own = torch.arange(count)
    if not concentration:
        return losses(batch.logits.log_softmax(dim=2), own).mean()
    partner = torch.randperm(count)
    share = torch.distributions.Beta(concentration, concentration).sample((count,))
    share = share.to(batch.features)
    features = torch.lerp(batch.features[partner], batch.features, share[:, None])
    log_p = replace(batch, features=features).logits.log_softmax(dim=2)
    return torch.lerp(losses(log_p, partner), losses(log_p, own), share).mean()


class Confusions(NoisyLabels):
    """The network predicts the true class, and a learned table says how that is mislabelled."""

    labels: Tensor
    is_trusted: Tensor

    def __init__(self, task: Task, classes: int) -> None:
        super().__init__(task)
        table = (1 - _FIRST_NOISE) * torch.eye(classes) + _FIRST_NOISE / classes
        self.logits = nn.Parameter(table.log())  # (true class, given label)
        is_trusted = torch.isin(torch.arange(len(task.labels)), task.trusted)
        self.register_buffer("labels", task.labels, persistent=False)
        self.register_buffer("is_trusted", is_trusted, persistent=False)

    def targets(self, batch: Batch) -> Tensor:
        log_p = batch.network.last.member_logits(batch.hidden).log_softmax(dim=2)
        return self._joint(log_p, batch.rows).softmax(dim=2).detach()

    def parameter_groups(self) -> list[dict[str, Any]]:
        share = _TRAVEL / self.task.steps / self.task.recipe.learning_rate
        return [{"params": [self.logits], "share": share, "weight_decay": 0.0}]

    def beliefs(self, logits: Tensor, rows: Tensor) -> Tensor:
        """The network has not heard the label, which is evidence too."""
        return self._joint(logits.log_softmax(dim=1)[:, None], rows).softmax(dim=2)[:, 0].detach()

    def losses(self, log_p: Tensor, rows: Tensor) -> Tensor:
        return -self._joint(log_p, rows).logsumexp(dim=2).mean(dim=1)

    def _joint(self, log_p: Tensor, rows: Tensor) -> Tensor:
        """(n, members, classes): the log-probability of each true class and the given label."""
        noisy = self.logits.log_softmax(dim=1).T[self.labels[rows]]
        exact = nn.functional.one_hot(self.labels[rows], len(self.logits)).to(noisy).log()
        return log_p + torch.where(self.is_trusted[rows, None], exact, noisy)[:, None, :]


class Relabelled(NoisyLabels):
    """Soft labels by Bayes' rule, fixed before training starts, given pretrained features.

    A network soon learns its training labels by heart, wrong ones too, so it is a poor judge of
    them. A ridge regression gives each example's leave-one-out prediction in closed form.
    """

    soft_labels: Tensor

    def __init__(self, task: Task, features: Tensor, classes: int) -> None:
        super().__init__(task)
        labels, is_trusted = task.labels[task.train], torch.isin(task.train, task.trusted)
        given = nn.functional.one_hot(labels, classes).to(features)
        scores = leave_one_out(features[task.train], given)
        log_p = calibrate(scores, is_trusted, labels)
        given[~is_trusted] = posterior(log_p[~is_trusted], labels[~is_trusted])
        soft = given.new_zeros(len(task.labels), classes).index_copy(0, task.train, given)
        self.register_buffer("soft_labels", soft, persistent=False)

    def targets(self, batch: Batch) -> Tensor:
        return self.soft_labels[batch.rows, None, :]

    def believed_labels(self) -> Tensor:
        return self.soft_labels[self.task.train].argmax(dim=1)

    def losses(self, log_p: Tensor, rows: Tensor) -> Tensor:
        return -(self.soft_labels[rows, None, :] * log_p).sum(dim=2).mean(dim=1)


def label_model_for(task: Task, classes: int) -> LabelModel:
    """Without trusted examples there is nothing to judge the other labels by."""
    if not len(task.trusted):
        return LabelModel(task)
    if task.pretrained_features is None:
        return Confusions(task, classes)
    return Relabelled(task, task.pretrained_features, classes)


def leave_one_out(features: Tensor, targets: Tensor) -> Tensor:
    """(n, features), (n, classes) -> (n, classes): what a ridge fit on the others predicts."""
    centred = targets - targets.mean(dim=0)
    moments = features.T @ features + _RIDGE * len(features) * torch.eye(features.shape[1])
    inverse = torch.linalg.inv(moments)
    leverage = torch.cat(
        [((x @ inverse) * x).sum(1, keepdim=True) for x in features.split(_AT_ONCE)]
    )
    fitted: Tensor = features @ (inverse @ (features.T @ centred))
    return (fitted - leverage * centred) / (1 - leverage)


@torch.enable_grad()
def calibrate(scores: Tensor, is_trusted: Tensor, labels: Tensor) -> Tensor:
    """Scores -> log-probabilities of the true class, by a scale and offsets fitted on the trusted.

    The offsets matter: labellers favour some classes, and the scores inherit that.
    """
    standard = scores / (scores.std() + 1e-12)
    factors = scores.new_zeros(1 + scores.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([factors], max_iter=100, line_search_fn="strong_wolfe")

    def log_p(scores: Tensor) -> Tensor:
        return (factors[0].exp() * scores + factors[1:]).log_softmax(dim=1)

    def loss() -> Tensor:
        optimiser.zero_grad()
        fit = nn.functional.nll_loss(
            log_p(standard[is_trusted]), labels[is_trusted], reduction="sum"
        )
        total = fit + _OFFSET_PENALTY * factors.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return log_p(standard).detach()


def posterior(log_p: Tensor, labels: Tensor) -> Tensor:
    """(n, classes) beliefs about the true class, once each example's label is heard too.

    How often each class gets each label is not known, so EM estimates that alongside.
    """
    classes, beliefs = log_p.shape[1], log_p.exp()
    for _ in range(_ROUNDS):
        counts = log_p.new_full((classes, classes), 1 / classes).index_add(0, labels, beliefs)
        beliefs = (log_p + (counts / counts.sum(dim=0)).log()[labels]).softmax(dim=1)
    return beliefs
