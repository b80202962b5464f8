"""ReVaR with one part changed, and other methods that weight each training example.

The slides only name `revar-pv`, `vr` and `mbr`, so those definitions are ours.
"""

import torch
from torch import Tensor, nn

from demur_training.learners.neural.architecture import Network
from demur_training.learners.neural.methods import revar
from demur_training.learners.neural.methods.labels import mixed_loss
from demur_training.learners.neural.methods.method import (
    Batch,
    FromHidden,
    Method,
    Step,
    Task,
    dropout_variance,
    scalar_weight_network,
)
from demur_training.learners.neural.methods.revar import PASSES, WARM_UP_STEPS, Layer, Revar

_FSR_DICTIONARY = 2000
_FSR_MOMENTUM = 0.9
_FSR_MIXUP = 1.0


class Ibr(Revar):
    """Instance-based reweighting: ReVaR without the variance term."""

    def variance(self, step: Step, ahead: Layer, inputs: Batch) -> Tensor:
        return inputs.features.new_zeros(())


class RevarPv(Revar):
    """ReVaR-PV: the variance term sees unlabelled data too."""

    needs_unlabeled = True

    def variance(self, step: Step, ahead: Layer, inputs: Batch) -> Tensor:
        on_validation = super().variance(step, ahead, inputs)
        return on_validation + super().variance(step, ahead, self.draw(step, self.task.unlabeled))


class Vr(Method):
    """Variance reduction: no weights, and dropout variance added to the training loss."""

    def loss(self, step: Step) -> Tensor:
        entropy, last = super().loss(step), step.batch.network.last
        return entropy + dropout_variance(last(step.batch.hidden, last.draw_masks(PASSES))).mean()


class Mbr(Revar):
    """Margin-based reweighting: the weight network sees the margin and not x."""

    refits = False
    trains_on_validation = False

    def __init__(self, task: Task, network: Network) -> None:
        super().__init__(task, network)
        self.of_margin = nn.Sequential(_Margin(), scalar_weight_network())
        self.optimiser = revar.meta_optimiser(self.of_margin, rate=1e-3)

    def weights(self, batch: Batch) -> Tensor:
        return revar.mean_of_one(self.of_margin(batch.network.last(batch.hidden).detach()))

    def own_score(self, network: Network) -> nn.Module:
        return FromHidden(network, nn.Sequential(network.last, self.of_margin))


class _Margin(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        """(n, classes) -> (n,): the best logit's lead. It needs no label, so it can be served."""
        best = logits.topk(2, dim=1).values
        return best[:, 0] - best[:, 1]


class Mwn(Ibr):
    """Meta-Weight-Net (Shu et al., NeurIPS 2019): an example's weight is a function of its loss."""

    refits = False
    trains_on_validation = False

    def __init__(self, task: Task, network: Network) -> None:
        super().__init__(task, network)
        self.of_loss = scalar_weight_network()
        self.optimiser = revar.meta_optimiser(self.of_loss, rate=1e-3)

    def weights(self, batch: Batch) -> Tensor:
        return revar.mean_of_one(self.of_loss(batch.cross_entropy().detach()))


def aligned_weights(batch: Batch, reference: Batch) -> Tensor:
    """(n,): how far each example's gradient points along that of the reference, or else 0."""
    nothing = batch.features.new_zeros(len(batch.labels), requires_grad=True)
    (harm,) = torch.autograd.grad(
        revar.validation_loss(revar.look_ahead(batch, nothing), reference), nothing
    )
    return revar.mean_of_one((-harm).clamp(min=0))


class L2r(Method):
    """Learning to reweight (Ren et al., ICML 2018), with the gradients of the last layer."""

    refits = False

    def loss(self, step: Step) -> Tensor:
        if step.number < WARM_UP_STEPS:
            return super().loss(step)
        weights = aligned_weights(step.batch, self.draw(step, self.task.validation))
        return (weights * step.batch.cross_entropy()).mean()


class Fsr(Method):
    """Fast sample reweighting (Zhang and Pfister, ICCV 2021): L2R without validation data.

    Its reference is a dictionary of the training examples whose loss a look-ahead step lowers most.
    """

    warm_up = 0.15

    merit: Tensor
    pseudo_labels: Tensor

    def __init__(self, task: Task, network: Network) -> None:
        super().__init__(task, network)
        examples, self.classes = len(task.labels), network.last.bias.shape[1]
        self.register_buffer("merit", torch.zeros(examples))
        self.register_buffer("pseudo_labels", torch.zeros(examples, self.classes))
        self._dictionary: Tensor | None = None

    def epoch_rows(self) -> Tensor:
        self._dictionary = self.pick_dictionary()
        return super().epoch_rows()

    def pick_dictionary(self) -> Tensor:
        """The same number from each class, and at most half of an average class."""
        train = self.task.train
        ranked = train[self.merit.cpu()[train].argsort(descending=True, stable=True)]
        each = max(1, min(_FSR_DICTIONARY, len(train) // 2) // self.classes)
        labels = self.task.labels[ranked]
        return torch.cat([ranked[labels == label][:each] for label in range(self.classes)])

    def loss(self, step: Step) -> Tensor:
        batch = step.batch
        self._remember(batch)
        if self._dictionary is None or not self.is_warm(step):
            return super().loss(step)
        weights = aligned_weights(batch, self.draw(step, self._dictionary))

        def losses(log_p: Tensor, order: Tensor) -> Tensor:
            given = log_p.mean(dim=1).gather(1, batch.labels[order, None])[:, 0]
            return -weights[order] * given

        guesses = nn.functional.normalize(self.pseudo_labels[batch.rows], p=1, dim=1)
        self_taught = -(guesses[:, None] * batch.logits.log_softmax(dim=2)).sum(dim=2).mean()
        return self_taught + mixed_loss(batch, _FSR_MIXUP, losses)

    def _remember(self, batch: Batch) -> None:
        hidden = batch.hidden  # With gradients, for the loss.
        with torch.no_grad():
            now = batch.network.last(hidden)
            then = revar.logits_with(revar.look_ahead(batch, hidden.new_ones(len(hidden))), batch)
            change = then.log_softmax(dim=1) - now.log_softmax(dim=1)
            gain = batch.at_label(change[:, None])[:, 0]
            for memory, latest in ((self.merit, gain), (self.pseudo_labels, now.softmax(dim=1))):
                memory[batch.rows] = memory[batch.rows].lerp(latest, 1 - _FSR_MOMENTUM)
