"""A linear model of n-grams. It knows the exact words and spellings that an encoder blurs."""

import statistics
import warnings
from collections.abc import Sequence
from typing import cast

import numpy as np
import onnx
from sklearn.svm import LinearSVC

from demur.base.arrays import Indices
from demur_training.data.examples import Examples
from demur_training.data.predictions import FAMILIAR_ROWS, Predictions
from demur_training.data.splits import Fold
from demur_training.data.temperature import best_scale
from demur_training.export.graph import Graph
from demur_training.learners.learner import Fit, Learner
from demur_training.learners.text.vocabulary import Vocabulary, texts_of

_PENALTIES = (1.0, 0.15)  # Inverse strengths: for short, clean texts, and for long, noisy ones.
_MOST_CLASSES_TO_SEARCH = 20
_ABSENT_MARGIN = -2.0


class NgramLearner(Learner):
    def __init__(self, examples: Examples, pool: Indices, seed: int) -> None:
        super().__init__(FAMILIAR_ROWS)
        self.examples, self.seed = examples, seed % 2**32
        self.vocabulary = Vocabulary(texts_of(examples, pool), len(examples.classes))
        self.matrix = self.vocabulary.matrix(texts_of(examples, np.arange(len(examples))))

    def fit(self, rows: Fold) -> Fit:
        """An SVM's margins become logits by a temperature from the held-out rows."""
        is_quick = len(self.examples.classes) <= _MOST_CLASSES_TO_SEARCH
        trials, labels = [], self.examples.labels[rows.validation]
        for penalty in _PENALTIES if is_quick else _PENALTIES[:1]:
            fit = _NgramFit(self, rows, penalty)
            fit.scale, loss = best_scale(fit.predict(rows.validation).logits, labels)
            trials.append((loss, fit))
        return min(trials, key=lambda trial: trial[0])[1]

    def refit(self, rows: Fold, earlier: Sequence[Fit]) -> Fit:
        fits = cast(Sequence[_NgramFit], earlier)
        fit = _NgramFit(self, rows, statistics.mode(each.penalty for each in fits))
        fit.scale = statistics.median(each.scale for each in fits if each.penalty == fit.penalty)
        return fit


class _NgramFit(Fit):
    def __init__(self, learner: NgramLearner, rows: Fold, penalty: float) -> None:
        labels, classes = learner.examples.labels[rows.train], len(learner.examples.classes)
        super().__init__(rows, labels)
        self._learner, self.penalty, self.scale = learner, penalty, 1.0
        model = LinearSVC(C=penalty, tol=0.05, dual=True, random_state=learner.seed)
        with warnings.catch_warnings(action="ignore"):  # Held-out rows judge it, converged or not.
            model.fit(learner.matrix[rows.train], labels)
        # With two classes there is one margin, which is the second's.
        signs = np.array([-1, 1]) if len(model.classes_) == 2 else 1
        self._weights = np.zeros((len(learner.vocabulary), classes), np.float16)
        self._bias = np.full(classes, _ABSENT_MARGIN, np.float32)
        self._weights[:, model.classes_] = signs * model.coef_.T
        self._bias[model.classes_] = signs * model.intercept_

    def predict(self, rows: Indices) -> Predictions:
        margins = self._learner.matrix[rows] @ self._weights.astype(np.float32) + self._bias
        return Predictions((self.scale * margins).astype(np.float32))

    def to_onnx(self) -> onnx.ModelProto:
        graph, vocabulary = Graph(), self._learner.vocabulary
        product = vocabulary.add_product(graph, vocabulary.add_places(graph), self._weights)
        margins = graph.add("Add", product, self._bias)
        return graph.finish({"logits": graph.add("Mul", margins, np.float32(self.scale))})
