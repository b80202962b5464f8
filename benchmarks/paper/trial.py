"""Which form of ReVaR gives a g(x) that ranks errors? No test file is read.

Each run is one fit of the network that `demur train` would build, scored on the cases that it
sets aside for calibration.
"""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from models.rebuild import read_idx

from benchmarks.paper.forms import FORMS, SGD_RATE, FormOfRevar
from benchmarks.paper.runs import Figures
from demur.base.errors import DataError
from demur.selection.quality import auarc
from demur_training.data.options import TrainingOptions
from demur_training.data.preparation import Paths
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.neural.methods import METHODS
from demur_training.learners.neural.trainer import Job, Trainer
from demur_training.pipeline import set_up_training
from demur_training.scorer.head import fit_head

_FASHION_IMAGES = 8000


@dataclass(frozen=True)
class Subject:
    name: str
    path: str | None  # In the data folder. None for Fashion-MNIST.
    options: TrainingOptions

    def load(self, data: Path, fashion_mnist: Path, work: Path, device: torch.device) -> Job:
        """Extracted features stay in the `work` folder."""
        path = data / self.path if self.path else work / "fashion.npz"
        if not self.path and not path.exists():
            images, labels = read_idx(fashion_mnist, "train")
            np.savez(path, images=images[:_FASHION_IMAGES], labels=labels[:_FASHION_IMAGES])
        return set_up_training(Paths(path), self.options, work / self.name, device)[0].job


SUBJECTS = (
    Subject("letter", "tables/letter-train.csv", TrainingOptions(target="letter", epochs=20)),
    Subject("bank", "tables/bank-train.csv", TrainingOptions(target="y", epochs=4)),
    Subject(
        "cifar100", "cifar100/train", TrainingOptions(backbone="resnet18", image_size=64, epochs=6)
    ),
    Subject(
        "banking77",
        "text/banking77/train.csv",
        TrainingOptions(target="label", epochs=12, int8=False),
    ),
    Subject("fashion", None, TrainingOptions(backbone="small-cnn", epochs=4)),
)


def run(job: Job, form: str, seed: int, folder: Path) -> Figures:
    """`form` names one of FORMS, or a shipped method. A fit that diverges gives no figures."""
    job = replace(job, seed=seed, checkpoints=Checkpoints(folder, folder.name))
    if form in FORMS and FORMS[form].sgd:
        sgd = partial(torch.optim.SGD, momentum=0.9)
        recipe = replace(job.plan.recipe, optimiser=sgd, learning_rate=SGD_RATE, weight_decay=5e-4)
        job = replace(job, plan=replace(job.plan, recipe=recipe))
    fold, rows = job.roles.folds(5)[0], job.roles.split.calibration
    torch.manual_seed(seed)
    network, task = job.plan.build(fold.train), job.task(fold)
    method = (
        METHODS[form](task, network)
        if form in METHODS
        else FormOfRevar(task, network, FORMS[form], job)
    )
    started = time.process_time()
    try:
        network, _ = Trainer(job, form, network, method).run(job.epochs)
    except DataError:
        return {}
    finally:
        job.checkpoints.remove()
    seconds = time.process_time() - started

    with torch.no_grad():
        features, hidden = (each.to(job.device) for each in job.infer(network, rows))
        confidence, predicted = network.last(hidden).cpu().double().softmax(dim=1).max(dim=1)
        weights = (
            method.weights(torch.from_numpy(rows), features)
            if isinstance(method, FormOfRevar)
            else method.weight_network(features)
        ).cpu()
    wrong = (predicted != job.labels[rows]).numpy()
    chance, softmax = 1 - wrong.mean(), auarc(-confidence.numpy(), wrong)
    log_odds = (-confidence.logit(eps=1e-12)).numpy()
    standardised = (weights - weights.mean()) / (weights.std(correction=0) + 1e-4)
    head = fit_head(np.column_stack([log_odds, standardised]), wrong)
    return {
        "accuracy": chance,
        "softmax": softmax,
        "gap_closed": (auarc(weights.numpy(), wrong) - chance) / (softmax - chance),
        "earns_a_place": float(head.weights[1] != 0),
        "seconds": seconds,
    }
