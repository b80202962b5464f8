"""The last step of a pipeline."""

import copy
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

from demur.base.arrays import Floats
from demur_training.export.graph import Graph
from demur_training.export.scikit_trees import boosting, forest
from demur_training.learners.imported.column_tracer import ColumnTracer, TensorColumn
from demur_training.learners.imported.graphs import Ends, Linear, attach
from demur_training.learners.imported.scikit import transformers

_FORESTS = (DecisionTreeClassifier, ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
_LINEAR = (
    LinearDiscriminantAnalysis,
    LinearSVC,
    linear_model.LogisticRegression,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    linear_model.SGDClassifier,
)


def classify(
    classifier: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer
) -> tuple[Ends, str]:
    """Return the ends of the graph, and the name of the method that gives the same scores."""
    graph = columns.graph
    if isinstance(classifier, ensemble.HistGradientBoostingClassifier):
        return Ends(boosted_histograms(classifier, inputs, columns)), "decision_function"
    numbers = transformers.numbers_for(classifier, inputs, columns)
    if isinstance(classifier, _FORESTS):
        return Ends(forest(classifier, numbers, graph)), "predict_proba"
    if isinstance(classifier, _LINEAR):
        weight = np.atleast_2d(transformers.dense(classifier.coef_)).T
        bias = np.zeros(weight.shape[1]) + classifier.intercept_
        scores = graph.add("Add", graph.add("MatMul", numbers, weight), bias)
        return Ends(scores, Linear(numbers, weight, bias)), "decision_function"
    if isinstance(classifier, SVC | NuSVC):
        return Ends(_votes(classifier, numbers, len(inputs), graph)), "decision_function"
    model, feeds, _ = transformers.translate(classifier, numbers, len(inputs), graph)
    ends = attach(graph, model, feeds)
    return ends, "predict_proba" if hasattr(classifier, "predict_proba") else "decision_function"


def _votes(svc: Any, numbers: str, width: int, graph: Graph) -> str:
    """An SVC predicts by its decision function, with which its probabilities can disagree."""
    svc = copy.copy(svc)
    svc._probA = svc._probB = np.empty(0)
    model, feeds, _ = transformers.translate(svc, numbers, width, graph)
    scores = attach(graph, model, feeds).scores
    if len(svc.classes_) == 2:  # ONNX Runtime gives the second class's score first.
        return graph.add("Gather", scores, [0], axis=1)
    if svc.break_ties:
        return scores
    # A score is a count of votes, give or take a third, and of equal counts the first wins.
    # The winner's extra vote puts it on top.
    winner = graph.add("ArgMax", graph.add("Round", scores), axis=1)
    is_winner = graph.add("Equal", winner, np.arange(len(svc.classes_)))
    return graph.add("Add", scores, graph.add("CastLike", is_winner, scores))


def link_of(classifier: Any) -> Callable[[Floats], Floats] | None:
    """From the scores of `classify` to the classifier's own, where those differ."""
    is_svc = isinstance(classifier, SVC | NuSVC)
    if not is_svc or len(classifier.classes_) == 2 or classifier.break_ties:
        return None
    return lambda scores: scores - np.eye(scores.shape[1])[scores.argmax(axis=1)]


def boosted_histograms(model: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer) -> str:
    """Return the logits of a HistGradientBoostingClassifier."""
    if model.is_categorical_ is not None:  # It numbers its categories itself, and puts them first.
        encoder = model._preprocessor.named_transformers_["encoder"]
        ordinals = transformers.encode(
            encoder, list(compress(inputs, model.is_categorical_)), columns
        )
        inputs = [*ordinals, *compress(inputs, ~model.is_categorical_)]
    return boosting(model, columns.matrix(inputs), columns.graph)
