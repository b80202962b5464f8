"""The learner of `demur wrap`. It runs the model once, and fits only the scale of its features."""

import logging

import numpy as np
import onnx
from scipy.special import softmax

from demur.base.arrays import Indices
from demur_training.data.predictions import MC_PASSES, Predictions, Singles
from demur_training.data.preparation import Prepared
from demur_training.data.splits import Fold, Roles, no_rows
from demur_training.export.graph import Graph, Session, Step, evaluate, opset_of
from demur_training.learners.imported import agreement
from demur_training.learners.imported.agreement import Outputs
from demur_training.learners.imported.class_names import check_against_chance
from demur_training.learners.imported.converted import HANDLING
from demur_training.learners.imported.graphs import HIDDEN, INPUT, SCORES, Linear
from demur_training.learners.imported.model import ImportedModel
from demur_training.learners.learner import FOLDS, Fit, Learner
from demur_training.learners.steps import AsLogits, Standardise

logger = logging.getLogger(__name__)

_DROPOUT = 0.2
_SAME_PROBABILITY = 0.02


class ImportedLearner(Learner):
    """Its fits all predict alike. Folds are for the distances, which favour their own examples."""

    keeps_predictions = True

    def __init__(self, model: ImportedModel, data: Prepared) -> None:
        """Raises if the converted model differs from the original, or is little above chance."""
        converted, examples = model.converted, data.examples
        handling = HANDLING[examples.dataset.kind]
        super().__init__(handling.familiarity, wrapped=converted.kind)
        agreement.report_unseen_categories(examples)
        logger.info(
            "Wrapping %s: %d examples fit the U-Scorer, and %d are set aside for calibration",
            converted.kind,
            len(data.roles.pool),
            len(data.roles.split.calibration),
        )
        self.model, self.examples = model, examples
        self._outputs = outputs = agreement.run_both(converted, model.session, examples)
        pool = self._usable(data.roles.pool)
        places, labels = np.searchsorted(outputs.examples, pool), examples.labels[pool]
        scores = outputs.scores[places]
        if converted.may_hide_missing:
            every = self._usable(outputs.examples)
            agreement.check_no_number_was_missing(converted, model.session, examples, every)
        check_against_chance(outputs.by_class(scores), labels, model.names, handling.preprocessing)

        self._as_logits = AsLogits(scores.shape[1], floor=None)
        if outputs.are_probabilities:
            self._as_logits = AsLogits.of_probabilities(scores, labels)
        self._last = _checked_copy(converted.last_layer, outputs, places)
        self._seed = data.options.seed
        # The tensor of the model's graph that the features are made from.
        if self._last is not None:
            self.basis = HIDDEN
        else:
            self.basis = INPUT if handling.input_features else SCORES
            logger.info("The model does not end in a linear layer, so mc_variance is null")

    def folds(self, roles: Roles) -> list[Fold]:
        usable = [
            Fold(self._usable(f.train), self._usable(f.validation)) for f in roles.folds(FOLDS)
        ]
        folds = [fold for fold in usable if len(fold.train) and len(fold.validation)]
        return [*folds, Fold(self._usable(roles.pool), no_rows())]

    def fit(self, rows: Fold) -> Fit:
        _, sample = self.outputs_for(rows.train)
        input_features = HANDLING[self.examples.dataset.kind].input_features
        if self.basis == INPUT and input_features:
            return _ImportedFit(self, rows, input_features(self.examples.schema, sample).add_to)
        return _ImportedFit(self, rows, Standardise(sample).add_to)

    def add_predictions(self, graph: Graph, scores: str, basis: str, step: Step) -> dict[str, str]:
        """The tensors of `Predictions`. `step` makes the features."""
        tensors = {"logits": self._as_logits.add_to(graph, scores), "features": step(graph, basis)}
        if self._last is not None:
            weight, bias = self._last
            # The same dropout masks for every fit. On the weights, all passes are one product.
            draws = np.random.default_rng(self._seed).random((len(weight), MC_PASSES, 1))
            masks = ((draws >= _DROPOUT) / (1 - _DROPOUT)).astype(np.float32)
            masked = graph.add("Flatten", graph.add("Mul", masks, weight[:, None, :]))
            passes = graph.add("Reshape", graph.add("MatMul", basis, masked), [0, MC_PASSES, -1])
            tensors["passes"] = graph.add("Add", passes, bias)
        return tensors

    def check_served(self, rows: Indices, predicted: Indices) -> None:
        agreement.check_predictions(predicted, rows, self._outputs, self.examples)

    def outputs_for(self, rows: Indices) -> tuple[Singles, Singles]:
        """The model's (n, outputs) scores for examples that it answers, and their basis."""
        outputs = self._outputs
        places = np.searchsorted(outputs.examples, rows)
        if self.basis == INPUT:
            basis = self.examples.tensors[rows]
        elif self.basis == HIDDEN and outputs.hidden is not None:
            basis = outputs.hidden[places]
        else:
            basis = outputs.scores[places]
        return outputs.scores[places], basis.astype(np.float32)

    def _usable(self, rows: Indices) -> Indices:
        """Those that have an answer, and a class of the model."""
        return np.intersect1d(self._outputs.examples, rows[self.examples.labels[rows] >= 0])


class _ImportedFit(Fit):
    def __init__(self, learner: ImportedLearner, rows: Fold, to_features: Step) -> None:
        super().__init__(rows, learner.examples.labels[rows.train])
        self._learner, self._to_features = learner, to_features

    def predict(self, rows: Indices) -> Predictions:
        return self._adapt(*self._learner.outputs_for(rows))

    def predict_uncached(self, rows: Indices) -> Predictions:
        batch = {INPUT: self._learner.examples.tensors[rows]}
        tensors = batch | self._learner.model.session(batch)
        return self._adapt(tensors[SCORES], tensors[self._learner.basis].astype(np.float32))

    def to_onnx(self) -> onnx.ModelProto:
        learner, model = self._learner, self._learner.model.converted.graph
        graph = Graph(opset_of(model))
        tensors = {INPUT: INPUT} | graph.include(model)
        scores, basis = (graph.cast(tensors[name], np.float32) for name in (SCORES, learner.basis))
        return graph.finish(learner.add_predictions(graph, scores, basis, self._to_features))

    def _adapt(self, scores: Singles, basis: Singles) -> Predictions:
        graph, feeds = Graph(), {SCORES: scores, "basis": basis}
        for name, values in feeds.items():
            graph.input(name, values[0])
        tensors = self._learner.add_predictions(graph, SCORES, "basis", self._to_features)
        return Predictions(**Session(graph.finish(tensors))(feeds))


def _checked_copy(
    layer: Linear | None, outputs: Outputs, places: Indices
) -> tuple[Singles, Singles] | None:
    """Return the weight and bias if the layer is the last: if it gives the model's softmax."""
    if layer is None or outputs.hidden is None or outputs.hidden.shape[1] != len(layer.weight):
        return None
    # For a single logit, this puts the other class's zero beside it.
    rows = np.vstack([layer.weight, layer.bias], dtype=np.float32)
    rows = evaluate(AsLogits(rows.shape[1], floor=None).add_to, rows)
    weight, bias = rows[:-1], rows[-1]
    as_logits = AsLogits(outputs.scores.shape[1], 1e-30 if outputs.are_probabilities else None)
    expected = softmax(evaluate(as_logits.add_to, outputs.scores[places]), axis=1)
    found = softmax(outputs.hidden[places] @ weight + bias, axis=1)
    is_same = found.shape == expected.shape and np.abs(found - expected).max() < _SAME_PROBABILITY
    return (weight, bias) if is_same else None
