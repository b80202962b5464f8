"""Train one network, with weight averaging, early stopping and checkpoints."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from demur.base.arrays import Indices
from demur.base.errors import DataError
from demur.base.progress import track
from demur_training.data.splits import Fold, Roles
from demur_training.learners.neural.architecture import Network, Plan
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.neural.methods import Batch, Method, Step, Task

_WARM_UP_STEPS = 30
_AVERAGED_STEPS = 200
_INVERSE_TEMPERATURES = [2 ** (quarter / 4) for quarter in range(-8, 9)]


@dataclass(frozen=True)
class Job:
    """What all the fits of one training run share."""

    plan: Plan
    labels: Tensor
    roles: Roles
    epochs: int  # The length of the learning-rate schedule.
    seed: int
    device: torch.device
    checkpoints: Checkpoints
    checkpoint_seconds: float = 5.0

    def task(self, fold: Fold) -> Task:
        """What a method needs to know of one fit."""
        trusted = np.intersect1d(fold.train, self.roles.trusted)
        recipe = self.plan.recipe
        steps = self.epochs * math.ceil(len(fold.train) / recipe.batch_size)
        features = torch.as_tensor(self.plan.inputs) if self.plan.is_pretrained else None
        return Task(
            labels=self.labels,
            train=torch.from_numpy(fold.train),
            validation=torch.from_numpy(fold.validation),
            trusted=torch.from_numpy(trusted),
            unlabeled=torch.from_numpy(self.roles.unlabeled),
            recipe=recipe,
            steps=steps,
            pretrained_features=features,
        )

    def batch(self, network: Network, rows: Tensor) -> Batch:
        """Take these rows to the device, and through the trunk."""
        features = network.trunk(torch.from_numpy(self.plan.inputs[rows.numpy()]).to(self.device))
        return Batch(network, rows, features, self.labels[rows].to(self.device))

    @torch.no_grad()
    def infer(self, network: Network, rows: Indices) -> tuple[Tensor, Tensor]:
        """Return the features and the last layer's input for many rows, on the CPU."""
        size = self.plan.recipe.batch_size
        parts = (self.plan.inputs[part] for part in np.split(rows, range(size, len(rows), size)))
        features = [network.trunk(torch.from_numpy(part).to(self.device)) for part in parts]
        hidden = [network.hidden(each) for each in features]
        return torch.cat(features).cpu(), torch.cat(hidden).cpu()


@dataclass
class _Position:
    epoch: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf


class Trainer:
    """One fit. Each epoch is seeded by its number, so a resumed fit equals an unbroken one."""

    def __init__(self, job: Job, name: str, network: Network, method: Method) -> None:
        self._job, self._name, self._task = job, name, method.task
        self._network, self._method = network.to(job.device), method.to(job.device)
        self._average = AveragedModel(network, multi_avg_fn=_average, use_buffers=True).eval()
        self._best = copy.deepcopy(network).eval()
        self._position = _Position()
        recipe = job.plan.recipe
        self._batches = self._task.steps // job.epochs
        head = [*network.body.parameters(), *network.last.parameters(), *network.heads.parameters()]
        groups = [
            {"params": head, "share": 1.0},
            {"params": list(network.trunk.parameters()), "share": recipe.trunk_rate},
            *method.parameter_groups(),
        ]
        self._optimiser = recipe.optimiser(groups, weight_decay=recipe.weight_decay, fused=True)

    def run(self, epochs: int) -> tuple[Network, int]:
        """Return the averaged network at its best epoch, or its last without validation data."""
        saved = self._job.checkpoints.load(self._name)
        if saved:
            self._position = _Position(**saved["position"])
            for name, part in self._parts().items():
                part.load_state_dict(saved[name])
        steps_left = (epochs - self._position.epoch) * self._batches
        for _ in track(self._steps(epochs), self._name, steps_left):
            pass
        self._save()
        return self._best, self._position.best_epoch

    def _steps(self, epochs: int) -> Iterator[None]:
        position, saved_at = self._position, time.monotonic()
        patience = max(5, epochs // 5)
        while position.epoch < min(epochs, position.best_epoch + patience):
            torch.manual_seed(hash((self._job.seed, position.epoch)))
            offered = self._method.epoch_rows()
            shuffled = offered[torch.randperm(len(offered))]
            # Even batches: batch normalisation cannot take a last one of a single row.
            for index, rows in enumerate(shuffled.tensor_split(self._batches)):
                with _rounded_products() if self._task.recipe.rounds_products else nullcontext():
                    self._step(position.epoch * self._batches + index, rows)
                yield
            position.epoch += 1
            self._keep_if_best()
            if time.monotonic() - saved_at >= self._job.checkpoint_seconds:
                self._save()
                saved_at = time.monotonic()

    def _step(self, step: int, rows: Tensor) -> None:
        job, network = self._job, self._network
        # Warm up, hold for half of the schedule, then fall to zero.
        left = 1 - step / self._task.steps
        rate = job.plan.recipe.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1, 2 * left)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["share"]

        loss = self._method.loss(Step(step, job.batch(network.train(), rows), self._peek))
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._average.update_parameters(network)

    @torch.no_grad()
    def _peek(self, rows: Tensor) -> Batch:
        batch = self._job.batch(self._network.eval(), rows)
        _ = batch.hidden  # Now, while the network is not training.
        self._network.train()
        return batch

    @torch.no_grad()
    def _keep_if_best(self) -> None:
        position, average, loss = self._position, cast(Network, self._average.module), 0.0
        if not all(tensor.isfinite().all() for tensor in average.state_dict().values()):
            raise DataError("training diverged: the weights are no longer finite")
        validation = self._task.validation
        if len(validation):
            _, hidden = self._job.infer(average, validation.numpy())
            logits = average.last(hidden.to(self._job.device)).cpu()
            labels = self._job.labels[validation]
            self._method.end_epoch(logits, labels)
            # At its best temperature, since overconfidence is corrected later anyway.
            loss = min(
                nn.functional.cross_entropy(scale * logits, labels).item()
                for scale in _INVERSE_TEMPERATURES
            )
        if position.epoch <= self._method.warm_up * self._job.epochs:
            loss = math.inf  # The method has not started, so this is no place to stop.
        if loss <= position.best_loss:
            position.best_loss, position.best_epoch = loss, position.epoch
            self._best.load_state_dict(average.state_dict())

    def _parts(self) -> dict[str, Any]:
        return {
            "network": self._network,
            "average": self._average,
            "best": self._best,
            "method": self._method,
            "optimiser": self._optimiser,
        }

    def _save(self) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        self._job.checkpoints.save(self._name, {**state, "position": asdict(self._position)})


@contextmanager
def _rounded_products() -> Iterator[None]:
    """On a CPU that has bfloat16, this hands products to oneDNN, which takes half the time."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = previous


@torch.no_grad()
def _average(averages: Sequence[Tensor], latest: Sequence[Tensor], steps: Tensor | int) -> None:
    """A moving average whose memory starts short, so that it soon forgets the first weights."""
    share = max(1 / _AVERAGED_STEPS, 8 / (8 + int(steps)))
    for average, current in zip(averages, latest, strict=True):
        if average.is_floating_point():
            average.lerp_(current, share)
