"""Make a new bundle from fresh labelled data, without retraining."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur.bundle import check_destination, write_bundle
from demur.checks.repeats import find_clusters
from demur.errors import DataError
from demur.predictor import Predictor
from demur.runtime.devices import DeviceName
from demur.scoring import score_labelled
from demur_training.data.examples import summarise
from demur_training.report import render_report

logger = logging.getLogger(__name__)

_MIN_CASES = 20


def recalibrate(
    source: Path, data: Path, out: Path, *, group: str | None, examples: bool, device: DeviceName
) -> None:
    check_destination(out)
    predictor = Predictor(source, device=device)
    bundle = predictor.bundle
    trained_with = bundle.manifest.settings.get("group")
    scored = score_labelled(predictor, data, group or (str(trained_with) if trained_with else None))

    # A bound holds only for independent cases that the model never saw.
    clusters = find_clusters(scored.dataset, scored.rows, scored.digests)
    shuffled = np.random.default_rng(0).permutation(len(clusters))
    distinct = shuffled[np.unique(clusters[shuffled], return_index=True)[1]]
    fresh = np.sort(distinct[~np.isin(scored.digests[distinct], bundle.seen)])
    if repeats := len(scored.rows) - len(distinct):
        cause = " or share its group" if scored.dataset.group else ""
        logger.warning("Left out %d inputs that repeat another%s", repeats, cause)
    if seen := len(distinct) - len(fresh):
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
