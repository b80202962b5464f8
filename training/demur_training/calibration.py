"""Score a new bundle's calibration cases, or replace an old one's without retraining."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from demur.base.arrays import Indices
from demur.base.errors import DataError
from demur.bundle import Bundle, check_destination, write_bundle
from demur.data.checks.repeats import find_clusters
from demur.data.scoring import ScoredData, score_labelled
from demur.runtime.devices import DeviceName
from demur.runtime.model import MAX_BATCH_SIZE, Model
from demur.runtime.predictor import Predictor
from demur.selection.scores import Scores
from demur_training.data.examples import Examples, summarise
from demur_training.data.preparation import Prepared
from demur_training.report import render_report

logger = logging.getLogger(__name__)

SCORES_ALONE = "a model that sends only its scores"  # What the manifest says was wrapped.

_MIN_CASES = 20


def score_examples(model: Model, examples: Examples, rows: Indices) -> ScoredData:
    """Scores come from the exported graphs, through the serving code."""
    batches = np.split(rows, range(MAX_BATCH_SIZE, len(rows), MAX_BATCH_SIZE))
    scores = Scores.join([model.score(examples.encoded(batch)) for batch in batches])
    outcomes = scores.labelled(examples.labels[rows])
    return ScoredData(examples.dataset, examples.rows[rows], outcomes, examples.digests[rows])


def calibrate(
    graphs: tuple[bytes, bytes],
    model: Model,
    data: Prepared,
    settings: Mapping[str, str],
    *,
    examples: bool,
) -> tuple[Bundle, Callable[[Bundle], str]]:
    """Score the calibration cases. Return the new bundle, and the function that renders its report.

    `model` runs the `graphs`. With `examples`, the report shows some of the user's data.
    """
    roles = data.roles
    scored = score_examples(model, data.examples, roles.split.calibration)
    scored = replace(scored, dataset=data.calibration_source)
    seen = np.unique(data.examples.digests[np.concatenate([roles.pool, roles.unlabeled])])
    bundle = Bundle(data.manifest(**settings), *graphs, scored.outcomes, seen)
    return bundle, partial(render_report, scored=scored, examples=examples)


def recalibrate(
    source: Path, data: Path, out: Path, *, group: str | None, examples: bool, device: DeviceName
) -> None:
    """Write a copy of the bundle `source` whose calibration cases come from `data`."""
    check_destination(out)
    predictor = Predictor(source, device=device)
    bundle = predictor.bundle
    trained_with = bundle.manifest.settings.get("group")
    scored = score_labelled(predictor, data, group or (str(trained_with) if trained_with else None))

    # A bound holds only for independent cases that the model never saw.
    rows_are_cases = bundle.manifest.settings.get("wrapped") == SCORES_ALONE
    dataset = replace(scored.dataset, rows_are_cases=rows_are_cases)
    clusters = find_clusters(dataset, scored.rows, scored.digests)
    shuffled = np.random.default_rng(0).permutation(len(clusters))
    distinct = shuffled[np.unique(clusters[shuffled], return_index=True)[1]]
    fresh = np.sort(distinct[~np.isin(scored.digests[distinct], bundle.seen)])
    repeats, seen = len(scored.rows) - len(distinct), len(distinct) - len(fresh)
    if repeats:
        cause = " or share its group" if scored.dataset.group else ""
        logger.warning("Left out %d inputs that repeat another%s", repeats, cause)
    if seen:
        logger.warning("Left out %d inputs that the model was trained on", seen)
    if len(fresh) < _MIN_CASES:
        raise DataError(f"{data} has {len(fresh)} fresh inputs; at least {_MIN_CASES} are needed")
    scored = scored.select(fresh)

    summary = summarise(scored.dataset, scored.digests, scored.outcomes.label)
    sources = bundle.manifest.data | {"calibration": summary}
    manifest = bundle.manifest.model_copy(update={"data": sources})
    write_bundle(
        replace(bundle, manifest=manifest, calibration=scored.outcomes),
        out,
        lambda stored: render_report(stored, scored, examples=examples),
    )
