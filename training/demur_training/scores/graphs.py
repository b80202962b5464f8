"""The two graphs of a bundle that takes scores: a temperature, and the chance of being wrong."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from demur.base.arrays import Flags, Floats, Indices
from demur.base.errors import DataError
from demur_training.data.predictions import Predictions
from demur_training.export.graph import Graph, evaluate
from demur_training.learners.steps import AsLogits
from demur_training.scorer.u_scorer import HeldOut, fit_scorer

_REACH = 0.5 + 1e-4  # From a half. Arithmetic leaves a probability a little outside 0 to 1.


@dataclass(frozen=True)
class Scale:
    """What a row's scores sum to. One score stands for the second of two classes."""

    total: float | None  # 1 for probabilities, 100 for percentages, and None for logits.

    def fits(self, scores: Floats) -> Flags:
        """(n, columns) -> (n,): whether each row is on this scale."""

        def add_flags(graph: Graph, rows: str) -> str:
            self.add_shares(graph, rows, scores.shape[1])
            return graph.unless_vetoed(graph.cast(rows, np.float32))

        return ~np.isnan(evaluate(add_flags, scores)[:, 0])

    def add_shares(self, graph: Graph, scores: str, width: int) -> str:
        """Divide by the total, with no answer for a row that is not on this scale."""
        if not self.total:
            return scores
        shares = graph.add("Div", scores, self.total)
        graph.veto(graph.add("Greater", graph.add("Abs", graph.add("Sub", shares, 0.5)), _REACH))
        if width > 1:
            gap = graph.add("Abs", graph.add("Sub", graph.add("ReduceSum", shares, [1]), 1.0))
            graph.veto(graph.add("Greater", gap, slack(width)))
        return shares


def slack(width: int) -> float:
    """How far from 1 probabilities may sum, if each was rounded to two decimals."""
    return min(0.005 * width + 1e-6, 0.05)


def fit_graphs(scale: Scale, scores: Floats, labels: Indices) -> tuple[bytes, bytes]:
    """Return `classifier.onnx` and `u_scorer.onnx`. Neither changes which class comes first."""
    width, shares = scores.shape[1], scores / (scale.total or 1)
    as_logits = AsLogits(width, floor=None, dtype=scores.dtype)
    if scale.total:
        as_logits = AsLogits.of_probabilities(shares, labels)
    logits = evaluate(as_logits.add_to, shares)
    probabilities = softmax(logits.astype(float), axis=1)
    if (probabilities - probabilities.mean(axis=0))[np.arange(len(labels)), labels].mean() <= 0:
        raise DataError(
            "the scores are no higher for the true class than for the others; check that each "
            "column is named after its own class"
        )
    scorer = fit_scorer([HeldOut(Predictions(logits), labels)], keeps_predictions=True)

    graph = Graph()
    given = scale.add_shares(graph, graph.input("input", scores[0]), width)
    model = graph.finish({"logits": graph.unless_vetoed(as_logits.add_to(graph, given))})
    return scorer.classifier(model).SerializeToString(), scorer.u_scorer.SerializeToString()
