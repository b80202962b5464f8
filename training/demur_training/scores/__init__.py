"""Wrap a model that Demur never runs. Its callers send its scores, as the columns of a row.

The graphs only calibrate those scores, so torch is not needed.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import softmax

from demur.base.arrays import Floats, Indices
from demur.base.errors import DataError
from demur.bundle import check_destination, write_bundle
from demur.data.checks import ColumnChoices
from demur.data.checks.groups import with_group
from demur.inputs import TableSchema
from demur_training.calibration import calibrated_bundle
from demur_training.data.options import Options
from demur_training.data.predictions import Predictions
from demur_training.data.preparation import ExistingModel, prepare, read_as_told
from demur_training.export.graph import Graph, evaluate
from demur_training.learners.steps import AsLogits
from demur_training.scorer.u_scorer import HeldOut, fit_scorer
from demur_training.scores.columns import Scale, match_classes, read_scale


def wrap_scores(path: Path, out: Path, options: Options, *, keep: Sequence[str] = ()) -> None:
    """Write a bundle from a table of scores and true labels. `keep` names columns to carry."""
    check_destination(out)
    dataset = read_as_told(path, options, classes=())
    named = ColumnChoices(drop=options.drop, keep=keep).in_spelling_of(dataset)
    spare = {*named.drop, *named.keep, dataset.group}
    classes, names = match_classes(dataset, [name for name in dataset.columns if name not in spare])
    columns, scale = read_scale(dataset, names)
    schema = TableSchema(
        columns=tuple(columns),
        target=str(dataset.target),
        ignored=tuple(name for name in dataset.columns if name not in names),
        carried=tuple(dict.fromkeys(named.keep)),
        has_header=options.has_header,
        dtype="float64",
    )
    existing = ExistingModel(classes, {name: index for index, name in enumerate(classes)})
    data = prepare(dataset, schema, options, out, existing)
    # With the whole scale for its range, and not the part that these rows happen to use.
    whole = replace(
        data.examples,
        schema=with_group(schema, data.examples.dataset),
        warnings=[()] * len(data.examples),
    )
    data, pool = replace(data, examples=whole), data.roles.pool

    graphs = _fit_graphs(scale, whole.tensors[pool], whole.labels[pool])
    settings = {"wrapped": "a model that sends only its scores"}
    bundle, report = calibrated_bundle(data, settings, *graphs)
    write_bundle(bundle, out, report)


def _fit_graphs(scale: Scale, scores: Floats, labels: Indices) -> tuple[bytes, bytes]:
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
