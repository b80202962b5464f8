"""A learner of learners: their logits are averaged, with weights fitted on held-out rows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import onnx
from scipy.optimize import minimize
from scipy.special import log_softmax

from demur.base.arrays import Floats, Indices
from demur_training.data.predictions import Predictions, Singles
from demur_training.data.splits import Fold, Roles
from demur_training.export.graph import Graph, add_variance, evaluate, opset_of
from demur_training.learners.learner import Fit, Learner

logger = logging.getLogger(__name__)

_MIN_LEAD_WEIGHT = 0.1  # At zero, the lead's dropout variance would vanish.
_EVENNESS = 10.0  # Draws the weights towards a plain mean, which few held-out rows cannot beat.
_MIN_GAIN = 1.0  # What a member must take off the summed log loss: Akaike's price for a weight.


class Ensemble(Learner):
    """The first member leads: it chooses the folds, and is never left out.

    Features, dropout passes, instance weights and beliefs about labels are the lead's. Of the
    others only the logits are used. Members' graphs may share inputs, or have their own.
    """

    def __init__(self, members: Mapping[str, Learner]) -> None:
        """The names are for the log and the manifest."""
        self.members = members
        self.lead = next(iter(members.values()))
        super().__init__(self.lead.familiarity, **self.lead.settings)

    def folds(self, roles: Roles) -> list[Fold]:
        return self.lead.folds(roles)

    def fit(self, rows: Fold) -> Fit:
        fits = {name: member.fit(rows) for name, member in self.members.items()}
        return EnsembleFit(fits, dict.fromkeys(fits, 1 / len(fits)))

    def tune(self, fits: Sequence[Fit], labels: Indices) -> list[Fit]:
        """Weigh the members, and leave out those that add nothing."""
        untuned = cast(Sequence[EnsembleFit], fits)
        tuned = {
            name: member.tune([fit.members[name] for fit in untuned], labels)
            for name, member in self.members.items()
        }
        logits = np.stack([_held_out_logits(each) for each in tuned.values()], axis=1)
        rows = np.concatenate([fit.rows.validation for fit in fits])
        chosen = zip(tuned, choose_weights(logits, labels[rows]).tolist(), strict=True)
        weights = {name: weight for name, weight in chosen if weight}

        self.settings["members"] = ", ".join(f"{name} {w:.0%}" for name, w in weights.items())
        logger.info("Weights from %d held-out examples: %s", len(rows), self.settings["members"])
        return [
            EnsembleFit({name: tuned[name][fold] for name in weights}, weights)
            for fold in range(len(fits))
        ]

    def refit(self, rows: Fold, earlier: Sequence[Fit]) -> Fit:
        tuned = cast(Sequence[EnsembleFit], earlier)
        weights = tuned[0].weights
        fits = {
            name: self.members[name].refit(rows, [fit.members[name] for fit in tuned])
            for name in weights
        }
        return EnsembleFit(fits, weights)


class EnsembleFit(Fit):
    """Fits on the same rows, the lead's first, and weights that sum to 1."""

    def __init__(self, members: Mapping[str, Fit], weights: Mapping[str, float]) -> None:
        self.members, self.weights = members, weights
        self.lead = next(iter(members.values()))
        super().__init__(self.lead.rows, self.lead.labels)
        self.backbones = self.lead.backbones

    def predict(self, rows: Indices) -> Predictions:
        return self._join([fit.predict(rows) for fit in self.members.values()])

    def predict_uncached(self, rows: Indices) -> Predictions:
        return self._join([fit.predict_uncached(rows) for fit in self.members.values()])

    def features(self, rows: Indices) -> Singles:
        return self.lead.features(rows)

    def label_beliefs(self, rows: Indices) -> Singles:
        return self.lead.label_beliefs(rows)

    def to_onnx(self) -> onnx.ModelProto:
        models = [fit.to_onnx() for fit in self.members.values()]
        graph = Graph(max(map(opset_of, models)))
        by_member = [graph.include(model) for model in models]
        outputs = by_member[0]

        weights = np.array(list(self.weights.values()), np.float32)
        each_logits = [graph.add("Unsqueeze", each["logits"], [1]) for each in by_member]
        members = graph.add("Concat", *each_logits, axis=1)
        weighted = graph.add("Mul", members, weights[:, None])
        joined = {"logits": graph.add("ReduceSum", weighted, [1], keepdims=0)}
        if "passes" in outputs:
            noise = graph.add(
                "Mul", graph.add("Sub", outputs["passes"], each_logits[0]), weights[0]
            )
            joined["passes"] = graph.add("Add", graph.add("ReduceSum", weighted, [1]), noise)
            joined["disagreement"] = add_variance(graph, members)
        return graph.finish(outputs | joined)

    def _join(self, predictions: Sequence[Predictions]) -> Predictions:
        lead, weights = predictions[0], np.array(list(self.weights.values()), np.float32)
        members = np.stack([each.logits for each in predictions], axis=1)
        logits = weights @ members
        if lead.passes is None:
            return replace(lead, logits=logits)
        # Each pass is the same mean, with the lead under dropout.
        noise = weights[0] * (lead.passes - lead.logits[:, None])
        passes = logits[:, None] + noise
        disagreement = evaluate(add_variance, members)
        return replace(lead, logits=logits, passes=passes, disagreement=disagreement)


def choose_weights(logits: Floats, labels: Indices) -> Floats:
    """Held-out (n, members, classes) logits -> (members,) weights that sum to 1.

    The least useful member gets 0 for as long as one adds too little. The first always stays.
    """
    kept = list(range(logits.shape[1]))
    fitted, loss = _fit_weights(logits, labels)
    while len(kept) > 1:
        trials = {
            member: _fit_weights(logits[:, [each for each in kept if each != member]], labels)
            for member in kept[1:]
        }
        weakest = min(trials, key=lambda member: trials[member][1])
        if trials[weakest][1] - loss >= _MIN_GAIN:
            break
        kept.remove(weakest)
        fitted, loss = trials[weakest]
    weights = np.zeros(logits.shape[1])
    weights[kept] = fitted / fitted.sum()
    return weights


def _fit_weights(logits: Floats, labels: Indices) -> tuple[Floats, float]:
    """Return the weights and their penalised log loss. Their sum is free, as a temperature."""
    cases, members = np.arange(len(labels)), logits.shape[1]
    at_labels = logits[cases, :, labels].sum(axis=0)

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        log_p = log_softmax(weights @ logits, axis=1)
        gradient = np.einsum("nc,nmc->m", np.exp(log_p), logits) - at_labels
        uneven = weights - weights.mean()
        loss = _EVENNESS * uneven @ uneven - log_p[cases, labels].sum()
        return loss, gradient + 2 * _EVENNESS * uneven

    bounds = [(_MIN_LEAD_WEIGHT, 100.0)] + [(0.0, 100.0)] * (members - 1)
    best = minimize(loss_and_gradient, np.full(members, 1 / members), jac=True, bounds=bounds)
    return best.x, float(best.fun)


def _held_out_logits(fits: Sequence[Fit]) -> Floats:
    return np.concatenate([fit.predict(fit.rows.validation).logits for fit in fits], dtype=float)
