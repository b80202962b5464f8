"""Score a new bundle's calibration cases, or replace an old one's without retraining."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import ks_2samp

from demur.base.arrays import Flags
from demur.base.errors import DataError, listing
from demur.bundle import Bundle, check_destination, read_bundle, write_bundle
from demur.bundle.format import Quantised
from demur.bundle.seen import find_seen
from demur.contract.policy import Policy
from demur.data import SourceLike
from demur.data.checks.groups import related
from demur.data.checks.repeats import find_copies
from demur.data.encoding import encode_dataset
from demur.data.scoring import ScoredData, score_labelled
from demur.inputs import columns_of
from demur.runtime.devices import DeviceName
from demur.runtime.model import MAX_BATCH_SIZE, Model
from demur.runtime.predictor import Predictor
from demur.selection.drift import warning_shares
from demur.selection.scores import Outcomes, Scores
from demur_training.data.examples import summarise
from demur_training.data.options import Options, as_path
from demur_training.data.preparation import Prepared
from demur_training.data.splits import check_enough
from demur_training.report import render_report

logger = logging.getLogger(__name__)

_MIN_CASES = 20
_MANY_UNFAMILIAR = 0.15  # The default policy refers a fifth of all inputs.


def calibrated_bundle(
    data: Prepared,
    settings: Mapping[str, str],
    classifier: bytes,
    u_scorer: bytes,
    quantised: bytes | None = None,
) -> tuple[Bundle, Callable[[Bundle], str]]:
    """Score the calibration cases. Return the new bundle, and what renders its report."""
    every, roles = data.examples, data.roles
    rows = roles.split.calibration

    def score(graph: bytes) -> Outcomes:
        model = Model(graph, u_scorer, every.schema, device="cpu")  # The code that serves.
        batches = np.split(rows, range(MAX_BATCH_SIZE, len(rows), MAX_BATCH_SIZE))
        scores = Scores.join([model.score(every.encoded(batch)) for batch in batches])
        return scores.labelled(
            every.labels[rows], related(every.clusters[rows]), every.digests[rows]
        )

    seen = np.sort(every.digests[np.concatenate([roles.pool, roles.unlabeled])])
    bundle = Bundle(data.manifest(**settings), classifier, u_scorer, score(classifier), seen)
    if quantised:
        bundle = replace(bundle, quantised=Quantised(quantised, score(quantised)))
    outcomes = bundle.on_cpu.calibration
    _explain_unfamiliar(data, outcomes.unfamiliar)
    source = replace(every.dataset, path=data.datasets.to_calibrate_on.path)
    scored = ScoredData(source, every.rows[rows], outcomes, every.digests[rows])
    return bundle, lambda stored: render_report(
        stored.on_cpu, scored, examples=data.options.examples
    )


def _explain_unfamiliar(data: Prepared, unfamiliar: Flags) -> None:
    """Name the columns in which the unfamiliar cases differ most from the training data."""
    if unfamiliar.mean() < _MANY_UNFAMILIAR:
        return
    examples, roles = data.examples, data.roles
    names, cause = [column.name for column in columns_of(examples.schema)], ""
    if names:
        odd, usual = (
            examples.entries(roles.split.calibration[unfamiliar]),
            examples.entries(roles.pool),
        )
        odd, usual = np.nan_to_num(odd, nan=-np.inf), np.nan_to_num(usual, nan=-np.inf)
        gaps = ks_2samp(odd, usual, method="asymp").statistic
        worst = [names[at] for at in np.argsort(-gaps)[:3] if gaps[at] >= 0.8 * gaps.max()]
        cause = (
            f" They differ most in {listing(worst)}. Leave out, with --drop, a column that only "
            "tells the time or the source."
        )
    logger.warning(
        "Under this split, %.0f%% of the calibration cases are unfamiliar. They are never "
        "answered, and so use up the abstentions that doubtful cases need.%s",
        100 * unfamiliar.mean(),
        cause,
    )


def calibrate(
    bundle: str | os.PathLike[str],
    data: SourceLike,
    out: str | os.PathLike[str],
    *,
    group: str | None = None,
    examples: bool = False,
    device: DeviceName = "auto",
) -> Path:
    """Write a copy of `bundle` whose thresholds and bounds come from `data`, and return its path.

    `data` is labelled, and may be a DataFrame. The rest is as for `demur calibrate`.
    """
    source, folder = as_path("bundle", bundle), as_path("out", out)
    Options.checked(group=group, examples=examples)
    calibrate_anew(source, data, folder, group=group, examples=examples, device=device)
    return folder


def calibrate_anew(
    source: Path,
    data: SourceLike,
    out: Path,
    *,
    group: str | None = None,
    examples: bool = False,
    device: DeviceName,
    **settings: str,
) -> None:
    """`settings` join those of the manifest."""
    check_destination(out)
    old = read_bundle(source)
    column = str(group or old.manifest.settings.get("group") or "")
    predictor = Predictor(
        source, policy=Policy(coverage=1), device="cpu" if old.quantised else device
    )
    scored = _fresh(score_labelled(predictor, data, column or None), old)

    new = replace(old, calibration=scored.outcomes)
    if old.quantised:
        unrounded = Model(old.classifier, old.u_scorer, predictor.schema, device)
        quantised = Quantised(old.quantised.classifier, scored.outcomes)
        new = replace(old, calibration=_score_again(unrounded, scored), quantised=quantised)
    summary = summarise(scored.dataset, scored.digests, scored.outcomes.label)
    changes = {
        "data": old.manifest.data | {"calibration": summary},
        "settings": old.manifest.settings | settings | {"calibrated_from": old.version},
        "warnings": warning_shares([scored.warnings[row] for row in scored.rows.tolist()]),
    }
    new = replace(new, manifest=old.manifest.model_copy(update=changes))
    write_bundle(new, out, lambda stored: render_report(stored.on_cpu, scored, examples=examples))


def _fresh(scored: ScoredData, bundle: Bundle) -> ScoredData:
    """Keep each case once, unless the model learned from it."""
    schema, rows, digests = bundle.manifest.input, scored.rows, scored.digests
    dataset = scored.dataset
    is_copy = find_copies(dataset, schema, rows, digests) != np.arange(len(rows))
    is_seen = find_seen(bundle, digests) & ~is_copy
    if is_copy.any():
        logger.warning("Left out %d inputs that repeat another as copies do", is_copy.sum())
    if is_seen.any():
        logger.warning("Left out %d inputs that the model was trained on", is_seen.sum())
    fresh = np.flatnonzero(~is_copy & ~is_seen)
    if len(fresh) < _MIN_CASES:
        raise DataError(
            f"{dataset.path} has {len(fresh)} fresh inputs; at least {_MIN_CASES} are needed"
        )
    scored = scored.select(fresh)
    check_enough(fresh if scored.outcomes.group is None else scored.outcomes.group)
    return scored


def _score_again(model: Model, scored: ScoredData) -> Outcomes:
    rows = scored.rows.tolist()
    chunks = encode_dataset(scored.dataset, model.schema, rows, "Scoring", digests=False)
    scores = Scores.join([model.score(chunk.batch) for chunk in chunks])
    return scores.labelled(scored.outcomes.label, scored.outcomes.group, scored.digests)
