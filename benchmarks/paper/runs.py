"""One run: the steps of `demur train` from cached features on, and its figures on the test data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from benchmarks.paper.entries import Entry
from benchmarks.paper.problem import Part, Problem
from demur.base.arrays import Indices
from demur.selection.quality import auarc, ece
from demur_training.data.examples import join
from demur_training.data.splits import Fold, Roles, Sources, assign_roles
from demur_training.data.temperature import best_scale
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.neural.learner import NeuralLearner
from demur_training.learners.neural.methods.method import dropout_variance
from demur_training.learners.neural.trainer import Job
from demur_training.learners.suspects import Suspects, rank_suspects
from demur_training.learning import Learned, learn

Figures = dict[str, float]


class OneFit(NeuralLearner):
    """On four fifths of the pool, where `demur train` might fit again."""

    def folds(self, roles: Roles) -> list[Fold]:
        return roles.folds(5)[:1]


def run(
    problem: Problem,
    entry: Entry,
    seed: int,
    rate: float,
    epochs: int | None,
    folder: Path,
    device: torch.device,
) -> Figures:
    """`rate` multiplies the recipe's learning rate. Checkpoints go beside `folder`."""
    parts, sources = _gather(problem, entry)
    data = join([part.data for part in parts])
    roles = assign_roles(data, sources, ordered=False, seed=seed)
    if entry.labels == "validation":
        roles = Roles(roles.split)
    features = torch.cat([part.features for part in (*parts, problem.test)]).numpy()
    problem.backbone.knows_traffic = entry.validation
    plan = problem.backbone.plan_head(features, roles.pool, len(data.classes))
    recipe = replace(plan.recipe, learning_rate=rate * plan.recipe.learning_rate)
    checkpoints = Checkpoints(folder, folder.name)
    labels, epochs = torch.from_numpy(data.labels), epochs or recipe.epochs_for(len(roles.pool))
    job = Job(replace(plan, recipe=recipe), labels, roles, epochs, seed, device, checkpoints)
    learner_type = OneFit if entry.one_fit else NeuralLearner
    learned = learn(learner_type(job, entry.method_type), data, roles, seed)

    figures = _measure(learned, labels, np.arange(len(data), len(features)), problem)
    if problem.true_labels is not None and entry.labels == "given":
        suspects = rank_suspects(learned.fits, sources.training, data.labels)
        figures |= _measure_suspects(suspects, problem)
    checkpoints.remove()
    return figures


def _gather(problem: Problem, entry: Entry) -> tuple[list[Part], Sources]:
    train = problem.train
    if entry.labels == "true" and problem.true_labels is not None:
        train = train.relabel(problem.true_labels)
    parts, sources = [train], Sources(np.arange(len(train.data)))

    def add(part: Part) -> np.ndarray:
        parts.append(part)
        return sum(len(each.data) for each in parts[:-1]) + np.arange(len(part.data))

    if entry.validation and problem.validation:
        sources = replace(sources, validation=add(problem.validation))
    if entry.method_type.needs_unlabeled and problem.unlabeled:
        sources = replace(sources, unlabeled=add(problem.unlabeled))
    return parts, sources


@torch.no_grad()
def _measure(learned: Learned, known: Tensor, test: Indices, problem: Problem) -> Figures:
    """Figures named `served_` are those of the bundle. The rest are the network's alone."""
    labels = torch.from_numpy(problem.test.data.labels)
    held_out = [fit for fit in learned.fits if len(fit.rows.validation)]
    validation_labels = torch.cat([known[fit.rows.validation] for fit in held_out])
    validation = torch.from_numpy(
        np.concatenate([fit.predict(fit.rows.validation).logits for fit in held_out])
    )
    scale, _ = best_scale(validation.numpy(), validation_labels.numpy())

    raw = learned.fits[-1].predict(test)
    assert raw.weight is not None
    logits, own = torch.from_numpy(raw.logits), raw.weight.astype(float)
    served = {name: torch.from_numpy(each) for name, each in learned.scorer(raw).items()}
    wrong, served_wrong = ((z.argmax(dim=1) != labels).numpy() for z in (logits, served["logits"]))
    variance = dropout_variance(torch.as_tensor(raw.passes)).numpy()

    def confidence(logits: Tensor) -> np.ndarray:
        return logits.double().softmax(dim=1).amax(dim=1).numpy()

    figures = {
        "validation_loss": nn.functional.cross_entropy(scale * validation, validation_labels),
        "accuracy": 1 - wrong.mean(),
        "softmax": auarc(-confidence(logits), wrong),
        "mc_dropout": auarc(variance, wrong),
        "high_abstains": auarc(own, wrong),
        "low_abstains": auarc(-own, wrong),
        "ece": ece(confidence(logits), ~wrong),
        "scaled_ece": ece(confidence(scale * logits), ~wrong),
        "served_accuracy": 1 - served_wrong.mean(),
        "served_auarc": auarc(served["u_score"].numpy(), served_wrong),
        "served_ece": ece(confidence(served["logits"]), ~served_wrong),
    }
    if problem.votes is not None:
        log_p = served["logits"].log_softmax(dim=1)
        figures["served_kl"] = nn.functional.kl_div(log_p, problem.votes, reduction="batchmean")
    return {name: float(value) for name, value in figures.items()}


def _measure_suspects(suspects: Suspects, problem: Problem) -> Figures:
    assert problem.true_labels is not None
    truth = problem.true_labels[suspects.examples]
    is_error = truth != problem.train.data.labels[suspects.examples]
    listed = suspects.is_doubted
    return {
        "errors": is_error.mean(),
        "top_100": is_error[:100].mean(),
        "top_1000": is_error[:1000].mean(),
        "precision": is_error[listed].mean(),
        "recall": listed[is_error].mean(),
        "auroc": roc_auc_score(is_error, -np.arange(len(is_error))),
        "suggestions": (suspects.rival == truth)[:1000].mean(),
    }
