"""A scikit-learn classifier or pipeline, step by step and in double precision.

skl2onnx alone works in single precision, which moves values across trees' thresholds, and has no
missing categories or categorical splits. It converts the steps that have no translation here.
"""

import copy
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import ensemble, linear_model
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

from demur.base.arrays import Floats
from demur.base.errors import DataError, SettingsError
from demur_training.export.graph import Graph
from demur_training.export.torch_export import quiet
from demur_training.export.trees import scikit_boosting, scikit_forest
from demur_training.learners.imported.boosters import as_booster, library_of
from demur_training.learners.imported.boosters.booster import Booster
from demur_training.learners.imported.column_tracer import ColumnTracer, TensorColumn
from demur_training.learners.imported.converted import (
    OTHER_THRESHOLD,
    Answers,
    Converted,
    WrapArguments,
    refusal,
)
from demur_training.learners.imported.feeds import columns_in_file_order
from demur_training.learners.imported.graphs import Ends, Linear, attach, conclude
from demur_training.learners.imported.preprocessing import table_recipe
from demur_training.learners.imported.scikit.transformers import (
    dense,
    encode,
    numbers_for,
    transform,
    translate,
)
from demur_training.learners.imported.table_columns import require_columns

_FORESTS = (DecisionTreeClassifier, ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
_LINEAR = (
    LinearDiscriminantAnalysis,
    LinearSVC,
    linear_model.LogisticRegression,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    linear_model.SGDClassifier,
)


def from_scikit_learn(model: Any, given: WrapArguments) -> Converted:
    """Convert a fitted classifier, search or pipeline, or a booster."""
    dataset = given.dataset
    if not dataset.columns:
        raise DataError(f"this model takes a table, but {dataset.path} is {dataset.kind.plural}")
    if not isinstance(model, Booster):
        _check(model)
    *steps, classifier = _steps(model)
    if library_of(classifier) == "catboost":
        raise refusal("CatBoost cannot be converted inside a pipeline")
    booster = as_booster(classifier)
    classes = model.classes_.tolist()
    columns = ColumnTracer(_input_names(model, given, classes), dataset, Graph())
    current = columns.raw
    for step in steps:
        current = transform(step, current, columns)
    if booster:
        logits = booster.add_to(current, columns, is_sparse=any(map(_gives_sparse, steps)))
        ends, method, kind = Ends(logits), "predict_proba", booster.title
    else:
        ends, method = _classify(classifier, current, columns)
        kind = f"a scikit-learn {type(classifier).__name__}"
    schema = columns.connect(given, classes)

    def answers(frame: pd.DataFrame) -> Answers:
        frame = booster.typed(frame) if booster else frame
        is_named = hasattr(model, "feature_names_in_")
        table = frame.set_axis(model.feature_names_in_, axis=1) if is_named else frame.to_numpy()
        try:
            with quiet():
                scores, labels = getattr(model, method)(table), model.predict(table)
        except Exception as error:  # The user's code may raise anything.
            raise DataError(f"the model fails on {dataset.path}: {error}") from error
        return Answers.of(scores, len(frame), pd.Index(classes).get_indexer(np.ravel(labels)))

    def in_single_precision(rows: NDArray[Any]) -> Answers:
        frame = columns.as_frame(rows)
        for place, cells in frame.select_dtypes(float).items():
            singles = cells.to_numpy(np.float32)
            # Only a column whose every digit fits may have been written from single precision.
            if np.array_equal(singles.astype(str).astype(float), cells, equal_nan=True):
                frame[place] = singles
        return answers(frame)

    own = columns.frame
    return Converted(
        kind,
        schema,
        conclude(columns.graph, ends),
        ends.last_layer,
        classes,
        original=lambda rows: answers(columns.as_frame(rows)),
        on_own_rows=None if own is None else lambda places: answers(own.iloc[places]),
        link=booster.link if booster else _link_of(classifier),
        in_single_precision=None if columns.has_types else in_single_precision,
    )


def _check(model: Any) -> None:
    name = type(model).__name__
    if not is_classifier(model):
        raise refusal(f"this {name} is not a classifier")
    try:
        check_is_fitted(model)
    except NotFittedError as error:
        raise SettingsError(f"this {name} is not fitted yet") from error
    if any(isinstance(p, CountVectorizer | HashingVectorizer) for p in model.get_params().values()):
        raise refusal("a pipeline that reads text cannot be converted; `demur train` takes text")
    if not isinstance(model.classes_, np.ndarray):
        raise SettingsError(f"this {name} predicts several targets; Demur takes one")


def _steps(model: Any) -> list[Any]:
    """Open searches and nested pipelines, down to the classifier itself."""
    if isinstance(model, Pipeline):
        return [*(step for _, step in model.steps[:-1]), *_steps(model[-1])]
    if isinstance(model, FrozenEstimator):
        return _steps(model.estimator)
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        name = type(model).__name__
        raise refusal(f"a {name} {OTHER_THRESHOLD}. Wrap its `estimator_` and serve it so")
    return _steps(model.best_estimator_) if hasattr(model, "best_estimator_") else [model]


def _gives_sparse(step: Any) -> bool:
    if isinstance(step, Pipeline | FeatureUnion):
        inner = step.steps if isinstance(step, Pipeline) else step.transformer_list
        return any(_gives_sparse(each) for _, each in inner)
    return bool(getattr(step, "sparse_output_", getattr(step, "sparse_output", False)))


def _input_names(model: Any, given: WrapArguments, classes: list[object]) -> list[str]:
    recipe = table_recipe(given.preprocess)
    if recipe and (recipe.mean or recipe.std):
        raise SettingsError("for scikit-learn, put a scaler in the pipeline, not in preprocess=")
    if recipe is None and hasattr(model, "feature_names_in_"):
        return list(model.feature_names_in_)
    width = getattr(model, "n_features_in_", None)
    recipe = recipe or columns_in_file_order(given, classes, width)
    if width not in (None, len(recipe.columns)):
        raise SettingsError(
            f"the model takes {width} columns, but {len(recipe.columns)} are listed"
        )
    return require_columns(recipe.columns, given.dataset)


def _classify(
    classifier: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer
) -> tuple[Ends, str]:
    """Return the ends of the graph, and the name of the method that gives the same scores."""
    graph = columns.graph
    if isinstance(classifier, ensemble.HistGradientBoostingClassifier):
        return Ends(_boosted_histograms(classifier, inputs, columns)), "decision_function"
    numbers = numbers_for(classifier, inputs, columns)
    if isinstance(classifier, _FORESTS):
        return Ends(scikit_forest(classifier, numbers, graph)), "predict_proba"
    if isinstance(classifier, _LINEAR):
        weight = np.atleast_2d(dense(classifier.coef_)).T
        bias = np.zeros(weight.shape[1]) + classifier.intercept_
        scores = graph.add("Add", graph.add("MatMul", numbers, weight), bias)
        return Ends(scores, Linear(numbers, weight, bias)), "decision_function"
    if isinstance(classifier, SVC | NuSVC):
        return Ends(_votes(classifier, numbers, len(inputs), graph)), "decision_function"
    model, feeds, _ = translate(classifier, numbers, len(inputs), graph)
    ends = attach(graph, model, feeds)
    return ends, "predict_proba" if hasattr(classifier, "predict_proba") else "decision_function"


def _votes(svc: Any, numbers: str, width: int, graph: Graph) -> str:
    """An SVC predicts by its decision function, with which its probabilities can disagree."""
    svc = copy.copy(svc)
    svc._probA = svc._probB = np.empty(0)
    model, feeds, _ = translate(svc, numbers, width, graph)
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


def _link_of(classifier: Any) -> Callable[[Floats], Floats] | None:
    """From the scores of `_classify` to the classifier's own, where those differ."""
    is_svc = isinstance(classifier, SVC | NuSVC)
    if not is_svc or len(classifier.classes_) == 2 or classifier.break_ties:
        return None
    return lambda scores: scores - np.eye(scores.shape[1])[scores.argmax(axis=1)]


def _boosted_histograms(model: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer) -> str:
    """Return the logits of a HistGradientBoostingClassifier."""
    if model.is_categorical_ is not None:  # It numbers its categories itself, and puts them first.
        encoder = model._preprocessor.named_transformers_["encoder"]
        ordinals = encode(encoder, list(compress(inputs, model.is_categorical_)), columns)
        inputs = [*ordinals, *compress(inputs, ~model.is_categorical_)]
    return scikit_boosting(model, columns.matrix(inputs), columns.graph)
