"""The forms that ReVaR can take, where its published objective leaves a choice.

The first is the one that Demur ships. They lead, a change at a time, to the settings of an early
implementation (Tetrax-427/Applications_of_MetaNetwok, 2023).
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from demur_training.learners.neural.architecture import Network
from demur_training.learners.neural.image.pixels import Normalise
from demur_training.learners.neural.methods import Method, Step, Task, revar
from demur_training.learners.neural.methods.method import dropout_variance
from demur_training.learners.neural.trainer import Job

SGD_RATE = 0.1

_LOGIT_SPREAD = 0.01
_OWN_WIDTH = 64


@dataclass(frozen=True)
class Form:
    normalised: bool = True  # Whether weights are scaled to a mean of 1 in each batch.
    own_network: bool = False  # Whether g reads the input, with Adam and weight decay.
    of_logits: bool = False  # Whether the dropout term is on logits, and not on probabilities.
    every_step: bool = False
    all_layers: bool = False
    sgd: bool = False


def _ladder(**changes: dict[str, bool]) -> dict[str, Form]:
    forms, form = {}, Form()
    for name, change in changes.items():
        forms[name] = form = replace(form, **change)
    return forms


FORMS = _ladder(
    normalised={},
    unnormalised={"normalised": False},
    own_network={"own_network": True},
    of_logits={"of_logits": True},
    every_step={"every_step": True},
    all_layers={"all_layers": True},
    sgd={"sgd": True},
)


class FormOfRevar(Method):
    def __init__(self, task: Task, network: Network, form: Form, job: Job) -> None:
        super().__init__(task, network)
        self.form, self.job = form, job
        if form.own_network:
            self.g = _own_network(self._inputs(task.train[:1]).shape[1:])
            self.optimiser: torch.optim.Optimizer = torch.optim.Adam(
                self.g.parameters(), lr=1e-3, weight_decay=1e-4
            )
        else:
            self.g = self.weight_network
            self.optimiser = revar.meta_optimiser(self.g, rate=3e-4)

    def loss(self, step: Step) -> Tensor:
        batch, form = step.batch, self.form
        weights = self.weights(batch.rows, batch.features)
        if form.normalised:
            weights = revar.mean_of_one(weights)
        is_due = step.number >= revar.WARM_UP_STEPS and step.number % revar.STEPS_BETWEEN == 0
        if is_due or form.every_step:
            look_ahead = self._all_layers if form.all_layers else self._last_layer
            logits, passes, labels = look_ahead(step, weights)
            spread = (
                _LOGIT_SPREAD * (passes.var(dim=1) + 1e-12).sqrt()
                if form.of_logits
                else dropout_variance(passes)
            )
            meta_loss = nn.functional.cross_entropy(logits, labels) + spread.mean()
            self.optimiser.zero_grad()
            meta_loss.backward(inputs=list(self.g.parameters()), retain_graph=form.all_layers)
            self.optimiser.step()
        return (weights.detach() * batch.cross_entropy()).mean()

    def weights(self, rows: Tensor, features: Tensor) -> Tensor:
        weights: Tensor = self.g(self._inputs(rows) if self.form.own_network else features)
        return weights

    def _last_layer(self, step: Step, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return a validation batch's logits after the look-ahead, its passes and its labels."""
        ahead = revar.look_ahead(step.batch, weights)
        validation = self.draw(step, self.task.validation)
        masks = validation.network.last.draw_masks(revar.PASSES)
        logits, passes = (revar.logits_with(ahead, validation, each) for each in (None, masks))
        return logits, passes, validation.labels

    def _all_layers(self, step: Step, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        batch, whole = step.batch, _Whole(step.batch.network)
        names, now = zip(*whole.named_parameters(), strict=True)
        loss = (weights * batch.cross_entropy()).mean()
        gradients = torch.autograd.grad(loss, now, create_graph=True)
        rate = SGD_RATE if self.form.sgd else revar.safe_rate(batch.hidden.detach())
        ahead = {n: p - rate * g for n, p, g in zip(names, now, gradients, strict=True)}
        rows = self.task.validation[torch.randint(len(self.task.validation), batch.rows.shape)]
        logits, passes = torch.func.functional_call(whole.eval(), ahead, self._inputs(rows))
        whole.train()
        return logits, passes, self.task.labels[rows].to(logits.device)

    def _inputs(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.job.plan.inputs[rows.numpy()]).to(self.job.device)


class _Whole(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        last, hidden = self.network.last, self.network.hidden(self.network.trunk(inputs))
        return last(hidden), last(hidden, last.draw_masks(revar.PASSES))


def _own_network(shape: torch.Size) -> nn.Module:
    """An MLP for a vector, which a frozen model's features are too, and a CNN for pixels."""
    layers: list[nn.Module] = []
    width = shape[0]
    if len(shape) > 1:
        layers += [Normalise([0.5], [0.25]), nn.Conv2d(shape[-1], 8, 5, 2), nn.ReLU()]
        layers += [nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
        width = 16 * 4 * 4
    layers += [nn.Linear(width, _OWN_WIDTH), nn.ReLU(), nn.Linear(_OWN_WIDTH, 1)]
    return nn.Sequential(*layers, nn.Sigmoid(), nn.Flatten(0))
