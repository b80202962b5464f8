"""Get a network to ship, and honest predictions from which to fit everything after it."""

import copy
import statistics
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from demur.selection.scores import Indices
from demur_training.data.splits import Fold, Split
from demur_training.fitting.trainer import Job, Trainer
from demur_training.methods import Method
from demur_training.networks.network import Network
from demur_training.networks.weigher import Weigher
from demur_training.scorer.novelty import Remoteness
from demur_training.scorer.prototypes import Prototypes

_FOLDS = 5
_ENOUGH_HELD_OUT = 2000


@dataclass(frozen=True)
class Fitted:
    """One fit, on the CPU."""

    network: Network
    weigher: Weigher
    prototypes: Prototypes
    remoteness: Remoteness
    epochs: int


@dataclass(frozen=True)
class HeldOut:
    """Examples that a fit neither trained on nor holds as prototypes."""

    fitted: Fitted
    features: Tensor
    hidden: Tensor
    labels: Tensor


def cross_fit(job: Job, split: Split, method: type[Method]) -> tuple[Fitted, list[HeldOut]]:
    """Fit on folds, then on the whole pool. A trunk that trains is too slow for that: one fit."""
    if job.plan.fixed_trunk is None:
        only = _fit_fold(job, "Training", split.folds(10)[0], method)
        return only.fitted, [only]

    folds = split.folds(_FOLDS)
    sizes = np.cumsum([len(fold.validation) for fold in folds])
    folds = folds[: np.searchsorted(sizes, _ENOUGH_HELD_OUT) + 1]
    held_out = [
        _fit_fold(job, f"Fit {number} of {len(folds) + 1}", fold, method)
        for number, fold in enumerate(folds, start=1)
    ]
    # With nothing left to validate on, the folds supply the weights and the time to stop.
    epochs = statistics.median_high(each.fitted.epochs for each in held_out)
    weighted = Method(copy.deepcopy(held_out[0].fitted.weigher))
    name = f"Fit {len(folds) + 1} of {len(folds) + 1}"
    trainer = Trainer(job, name, _new_network(job, split.pool), weighted, split.pool, None)
    final = _finish(job, *trainer.run(epochs), weighted, split.pool)
    final.network.trunk = job.plan.fixed_trunk
    return final, held_out


def _fit_fold(job: Job, name: str, fold: Fold, method_type: type[Method]) -> HeldOut:
    network = _new_network(job, fold.train)
    method = method_type(Weigher(network.feature_count).to(job.device))
    network, epochs = Trainer(job, name, network, method, fold.train, fold.validation).run(
        job.epochs
    )
    features, hidden = job.infer(network, fold.validation)
    fitted = _finish(job, network, epochs, method, fold.train)
    return HeldOut(fitted, features, hidden, job.labels[fold.validation])


def _new_network(job: Job, train: Indices) -> Network:
    torch.manual_seed(job.seed)
    return job.plan.build(train)


def _finish(job: Job, network: Network, epochs: int, method: Method, train: Indices) -> Fitted:
    cached = job.plan.fixed_trunk is not None
    features = torch.from_numpy(job.plan.inputs[train]) if cached else job.infer(network, train)[0]
    labels, classes = job.labels[train], network.last.bias.shape[1]
    return Fitted(
        network=network.cpu(),
        weigher=method.weigher.cpu(),
        prototypes=Prototypes(features, labels, classes, job.seed),
        remoteness=Remoteness(features, labels, classes, job.plan.familiarity, job.seed),
        epochs=epochs,
    )
