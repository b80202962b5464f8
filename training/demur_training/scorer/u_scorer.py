"""Fit the calibration and the U-Scorer on held-out predictions, whatever model made them.

The evidence that it weighs is written once, as ONNX, which fitting runs too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy import float32

from demur.base.arrays import Indices, Tensors
from demur_training.data.predictions import Predictions, Singles
from demur_training.data.temperature import fit_temperature
from demur_training.export.graph import Graph, Session, add_variance, evaluate, opset_of, run
from demur_training.scorer.clusters import Clusters, NoveltyScale
from demur_training.scorer.head import Head, fit_head

_LEAST_DEVIATION = 1e-4  # Well above what float32 and ONNX Runtime's Sigmoid round away.
_FAR = float32(1e4)
_LEAST_VARIANCE = float32(1e-5)


@dataclass(frozen=True)
class HeldOut:
    """Examples that one fit did not learn from, and that its clusters do not include."""

    predictions: Predictions
    labels: Indices
    clusters: Clusters | None = None  # None for a model without features.


@dataclass(frozen=True)
class Calibrator:
    """Temperature scaling, with a say for the neighbours: a * logits - b * log distance."""

    inverse_temperature: float
    distance_weight: float
    clusters: Clusters | None

    def add_to(self, graph: Graph, raw: Mapping[str, str]) -> dict[str, str]:
        """From the tensors of `Predictions` to the outputs of `classifier.onnx`."""
        scale, outputs = float32(self.inverse_temperature), dict(raw)
        outputs["logits"] = graph.add("Mul", raw["logits"], scale)
        if self.clusters:
            outputs["distances"] = self.clusters.prototypes.add_to(graph, raw["features"])
        if self.distance_weight:
            pull = graph.add("Mul", outputs["distances"], float32(self.distance_weight))
            outputs["logits"] = graph.add("Sub", outputs["logits"], pull)
        if "passes" in raw:
            passes = graph.add("Mul", outputs.pop("passes"), scale)
            if self.distance_weight:
                passes = graph.add("Sub", passes, graph.add("Unsqueeze", pull, [1]))
            outputs["mc_variance"] = add_variance(graph, passes)
        return outputs

    def __call__(self, predictions: Predictions) -> Tensors:
        return run(self.add_to, predictions.tensors)


@dataclass(frozen=True)
class Scorer:
    """All that a bundle adds to a fit."""

    calibrator: Calibrator
    u_scorer: onnx.ModelProto

    def classifier(self, fit: onnx.ModelProto) -> onnx.ModelProto:
        """Return `classifier.onnx`, given the graph that gives `Predictions`."""
        graph = Graph(opset_of(fit))
        return graph.finish(self.calibrator.add_to(graph, graph.include(fit)))

    def __call__(self, predictions: Predictions) -> Tensors:
        """Return the outputs of both of the bundle's graphs, by name."""
        classified = self.calibrator(predictions)
        return classified | Session(self.u_scorer)(classified)


def fit_scorer(
    held_out: Sequence[HeldOut], served: HeldOut | None = None, *, keeps_predictions: bool
) -> Scorer:
    """`served` has the clusters of the fit that will be served, and some of its predictions.

    It is by default the last of `held_out`. With `keeps_predictions`, nothing that is fitted can
    change which class comes first.
    """
    served = served or held_out[-1]
    labels = np.concatenate([part.labels for part in held_out])
    logits = np.concatenate([part.predictions.logits for part in held_out])
    distances = np.zeros_like(logits)
    if served.clusters and not keeps_predictions:
        unscaled = [Calibrator(1, 0, part.clusters)(part.predictions) for part in held_out]
        distances = np.concatenate([each["distances"] for each in unscaled])
    factors = fit_temperature(logits, distances, labels)

    classified = [Calibrator(*factors, part.clusters)(part.predictions) for part in held_out]
    own_temperature = 1 / factors[0] if keeps_predictions else None
    wrong = np.concatenate([each["logits"] for each in classified]).argmax(axis=1) != labels
    signals = np.concatenate([_measure(each, own_temperature) for each in classified], dtype=float)
    head = fit_head(signals, wrong, rescale=keeps_predictions)

    calibrator, graph = Calibrator(*factors, served.clusters), Graph()
    sample = calibrator(served.predictions)
    inputs = {name: graph.input(name, values[0]) for name, values in sample.items()}
    u_score = _add_probability(graph, head, _add_evidence(graph, inputs, sample, own_temperature))
    absent = graph.add("Mul", u_score, float32("nan"))
    outputs = {"u_score": u_score, "instance_weight": inputs.get("weight", absent)}
    if "mc_variance" not in inputs:
        outputs["mc_variance"] = absent
    if served.clusters:
        distance = served.clusters.distance
        novelty = NoveltyScale.fit(_cluster_distances(held_out), distance.familiarity)
        outputs["novelty"] = novelty.add_to(graph, distance.add_to(graph, inputs["features"]))
    else:
        outputs["novelty"] = graph.add("Mul", u_score, float32(0))
    return Scorer(calibrator, graph.finish(outputs))


def _add_evidence(
    graph: Graph, inputs: Mapping[str, str], sample: Tensors, own_temperature: float | None
) -> str:
    """Return the (n, signals) signals, for inputs like one fit's `sample`."""
    evidence = dict(inputs)
    if "weight" in sample:  # g(x) may vary only in its third decimal, and by more between fits.
        centred = graph.add("Sub", inputs["weight"], sample["weight"].mean())
        evidence["weight"] = graph.add("Div", centred, sample["weight"].std() + _LEAST_DEVIATION)
    return add_signals(graph, evidence, sample["logits"].shape[1], own_temperature)


def _measure(classified: Tensors, own_temperature: float | None) -> Singles:
    def steps(graph: Graph, inputs: dict[str, str]) -> dict[str, str]:
        return {"signals": _add_evidence(graph, inputs, classified, own_temperature)}

    return run(steps, classified)["signals"]


def _cluster_distances(held_out: Sequence[HeldOut]) -> Singles:
    distances = []
    for part in held_out:
        assert part.clusters
        assert part.predictions.features is not None
        distances.append(evaluate(part.clusters.distance.add_to, part.predictions.features))
    return np.concatenate(distances)


def _add_probability(graph: Graph, head: Head, signals: str) -> str:
    """ONNX Runtime's Sigmoid rounds small values to zero, which would tie the safest inputs."""
    weighted = graph.add("Mul", signals, head.weights.astype(float32))
    against = graph.add(
        "Sub", float32(-head.bias), graph.add("ReduceSum", weighted, [1], keepdims=0)
    )
    odds = graph.add("Exp", graph.add("Min", against, float32(80)))
    return graph.add("Reciprocal", graph.add("Add", odds, float32(1)))


def add_signals(
    graph: Graph, evidence: Mapping[str, str], classes: int, own_temperature: float | None = None
) -> str:
    """Return (n, signals), of all that a model gives. The others may only correct the first.

    `evidence` is the calibrated `logits` and any of `mc_variance`, `disagreement`, the standardised
    `weight` and the `distances`. With `own_temperature`, the softmax as it was before calibration
    comes first: a temperature reorders the confidences of three classes or more, not always well.
    """
    logits = evidence["logits"]
    is_predicted = graph.add("Equal", graph.add("ArgMax", logits, axis=1), np.arange(classes))
    behind = graph.add("Sub", logits, graph.add("ReduceMax", logits, [1]))
    rivals = graph.add("Where", is_predicted, -_FAR, behind)

    # The log-odds of being wrong by softmax alone, exact even where confidence rounds to 1.
    signals = [graph.add("ReduceLogSumExp", rivals, [1])]
    if own_temperature is not None:
        own = graph.add("Mul", rivals, float32(own_temperature))
        signals.insert(0, graph.add("ReduceLogSumExp", own, [1]))
    # The best logit's lead over the next.
    signals.append(graph.add("Neg", graph.add("ReduceMax", rivals, [1])))
    for name in ("mc_variance", "disagreement"):
        if name in evidence:
            logarithm = graph.add("Log", graph.add("Add", evidence[name], _LEAST_VARIANCE))
            signals.append(graph.add("Unsqueeze", logarithm, [1]))
    if "weight" in evidence:
        signals.append(graph.add("Unsqueeze", evidence["weight"], [1]))
    if "distances" in evidence:
        # How far the predicted class is, and how much farther than the nearest other.
        distances = evidence["distances"]
        to_own = graph.add("ReduceMin", graph.add("Where", is_predicted, distances, _FAR), [1])
        to_other = graph.add("ReduceMin", graph.add("Where", is_predicted, _FAR, distances), [1])
        signals += [to_own, graph.add("Sub", to_own, to_other)]
    return graph.add("Concat", *signals, axis=1)
