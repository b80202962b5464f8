"""The evidence that the U-Scorer weighs. It is written once, as ONNX, which fitting runs too."""

from collections.abc import Mapping

import numpy as np
from numpy import float32

from demur_training.export.graph import Graph

_FAR = float32(1e4)
_LEAST_VARIANCE = float32(1e-5)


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
