"""The learner of `demur wrap`. It runs the model once, and fits only the scale of its features."""

import logging

import numpy as np
import onnx
from scipy.special import softmax

from demur.base.arrays import Indices, Tensors
from demur_training.data.predictions import (
    FAMILIAR_IMAGES,
    FAMILIAR_ROWS,
    MC_PASSES,
    Predictions,
    Singles,
)
from demur_training.data.preparation import Prepared
from demur_training.data.splits import Fold, Roles, no_rows
from demur_training.export.graph import Graph, Session, Step, evaluate, opset_of, run
from demur_training.learners.imported import agreement
from demur_training.learners.imported.agreement import Outputs
from demur_training.learners.imported.class_names import ClassNames, check_against_chance
from demur_training.learners.imported.converted import Converted
from demur_training.learners.imported.graphs import HIDDEN, INPUT, SCORES, Linear
from demur_training.learners.learner import FOLDS, Fit, Learner
from demur_training.learners.steps import AsLogits, RowEncoder, Standardise

logger = logging.getLogger(__name__)

_DROPOUT = 0.2
_SAME_PROBABILITY = 0.02
# What to check when a model does no better than chance.
_COLUMNS = "the order, units and spelling of the columns"
_PIXELS = "the size, mean, std, divisor and channel order"


class ImportedLearner(Learner):
    """Its fits all predict alike. Folds are for the distances, which favour their own examples."""

    keeps_predictions = True

    def __init__(
        self, model: Converted, session: Session, names: ClassNames, data: Prepared
    ) -> None:
        """Raises if the converted model differs from the original, or is little above chance."""
        examples, is_table = data.examples, bool(data.examples.dataset.columns)
        super().__init__(FAMILIAR_ROWS if is_table else FAMILIAR_IMAGES, wrapped=model.kind)
        agreement.report_unseen_categories(examples)
        logger.info(
            "Wrapping %s: %d examples fit the U-Scorer, and %d are set aside for calibration",
            model.kind,
            len(data.roles.pool),
            len(data.roles.split.calibration),
        )
        self.graph, self.session, self.examples = model.graph, session, examples
        self._outputs = outputs = agreement.run_both(model, session, examples)
        pool = self._usable(data.roles.pool)
        places, labels = np.searchsorted(outputs.examples, pool), examples.labels[pool]
        scores = outputs.scores[places]
        if model.may_hide_missing:
            every = self._usable(outputs.examples)
            agreement.check_no_number_was_missing(model, session, examples, every)
        check_against_chance(
            outputs.by_class(scores), labels, names, _COLUMNS if is_table else _PIXELS
        )

        self.as_logits = AsLogits(scores.shape[1], floor=None)
        if outputs.are_probabilities:
            self.as_logits = AsLogits.of_probabilities(scores, labels)
        self.last = _checked_copy(model.last_layer, outputs, places)
        self.seed = data.options.seed
        self.basis = HIDDEN  # The tensor of the model's graph that the features are made from.
        if self.last is None:
            self.basis = INPUT if is_table else SCORES
            logger.info("The model does not end in a linear layer, so mc_variance is null")

    def folds(self, roles: Roles) -> list[Fold]:
        usable = [
            Fold(self._usable(f.train), self._usable(f.validation)) for f in roles.folds(FOLDS)
        ]
        folds = [fold for fold in usable if len(fold.train) and len(fold.validation)]
        return [*folds, Fold(self._usable(roles.pool), no_rows())]

    def fit(self, rows: Fold) -> Fit:
        sample = self.tensors_for(rows.train)[self.basis].astype(np.float32)
        if self.basis == INPUT:
            return _ImportedFit(self, rows, RowEncoder(self.examples.schema, sample).add_to)
        return _ImportedFit(self, rows, Standardise(sample).add_to)

    def check_served(self, rows: Indices, predicted: Indices) -> None:
        agreement.check_predictions(predicted, rows, self._outputs, self.examples)

    def tensors_for(self, rows: Indices) -> Tensors:
        """The model's scores for examples that it answers, and their basis."""
        places = np.searchsorted(self._outputs.examples, rows)
        tensors = {name: values[places] for name, values in self._outputs.tensors.items()}
        return tensors | {INPUT: self.examples.tensors[rows]} if self.basis == INPUT else tensors

    def _usable(self, rows: Indices) -> Indices:
        """Those that have an answer, and a class of the model."""
        return np.intersect1d(self._outputs.examples, rows[self.examples.labels[rows] >= 0])


class _ImportedFit(Fit):
    def __init__(self, learner: ImportedLearner, rows: Fold, to_features: Step) -> None:
        super().__init__(rows, learner.examples.labels[rows.train])
        self._learner, self._to_features = learner, to_features

    def predict(self, rows: Indices) -> Predictions:
        return Predictions(**run(self._add_predictions, self._learner.tensors_for(rows)))

    def predict_uncached(self, rows: Indices) -> Predictions:
        batch = {INPUT: self._learner.examples.tensors[rows]}
        return Predictions(**run(self._add_predictions, batch | self._learner.session(batch)))

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph(opset_of(self._learner.graph))
        tensors = {INPUT: INPUT} | graph.include(self._learner.graph)
        return graph.finish(self._add_predictions(graph, tensors))

    def _add_predictions(self, graph: Graph, given: dict[str, str]) -> dict[str, str]:
        """From the model's input and outputs to the tensors of `Predictions`."""
        learner = self._learner
        scores, basis = (graph.cast(given[name], np.float32) for name in (SCORES, learner.basis))
        logits = learner.as_logits.add_to(graph, scores)
        tensors = {"logits": logits, "features": self._to_features(graph, basis)}
        if learner.last is not None:
            weight, bias = learner.last
            # The same dropout masks for every fit. On the weights, all passes are one product.
            draws = np.random.default_rng(learner.seed).random((len(weight), MC_PASSES, 1))
            masks = ((draws >= _DROPOUT) / (1 - _DROPOUT)).astype(np.float32)
            masked = graph.add("Flatten", graph.add("Mul", masks, weight[:, None, :]))
            passes = graph.add("Reshape", graph.add("MatMul", basis, masked), [0, MC_PASSES, -1])
            tensors["passes"] = graph.add("Add", passes, bias)
        return tensors


def _checked_copy(
    layer: Linear | None, outputs: Outputs, places: Indices
) -> tuple[Singles, Singles] | None:
    """Return the weight and bias if the layer is the last: if it gives the model's softmax."""
    if layer is None or outputs.tensors[HIDDEN].shape[1] != len(layer.weight):
        return None
    # For a single logit, this puts the other class's zero beside it.
    rows = np.vstack([layer.weight, layer.bias], dtype=np.float32)
    rows = evaluate(AsLogits(rows.shape[1], floor=None).add_to, rows)
    weight, bias = rows[:-1], rows[-1]
    as_logits = AsLogits(outputs.scores.shape[1], 1e-30 if outputs.are_probabilities else None)
    expected = softmax(evaluate(as_logits.add_to, outputs.scores[places]), axis=1)
    found = softmax(outputs.tensors[HIDDEN][places] @ weight + bias, axis=1)
    is_same = found.shape == expected.shape and np.abs(found - expected).max() < _SAME_PROBABILITY
    return (weight, bias) if is_same else None
