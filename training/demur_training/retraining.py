"""Make a served model anew: learn from its older labelled cases, and calibrate on the newest."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from demur.base.arrays import Flags, Floats
from demur.base.errors import DataError
from demur.bundle import Bundle, Manifest
from demur.contract.review import ReviewedCase
from demur.inputs import columns_of
from demur.runtime.devices import DeviceName
from demur_training.data.options import TrainingOptions
from demur_training.data.preparation import Paths

logger = logging.getLogger(__name__)

# These count the cases that are left once an export is thinned into a sample of the traffic.
_FEWEST = 20
_WANTED = 300
_MOST = 2000
_SHORTEST_SPELL = 100

_FEWEST_TO_STEER = 50
_CHANGE = 4.0  # In standard errors. It is the largest of many tests, so chance alone reaches 3.


def recent_cases(
    cases: Sequence[ReviewedCase], *, learns: bool
) -> tuple[list[ReviewedCase], list[ReviewedCase]]:
    """Return the cases since the traffic changed most: some to learn from, and some to calibrate.

    The latter all follow its last change. Cases with a weight are an unbroken span of time.
    """
    if not cases:
        raise DataError(
            "no case has both a label and a kept input; serve with --keep-inputs, and label some "
            "at /review"
        )
    span = [case for case in reversed(cases) if not isinstance(case.weight, str)]
    weights = np.array([case.weight for case in span], np.float64)
    sizes = _sample_sizes(weights)
    if not span or sizes.max() < _FEWEST:
        raise DataError(
            f"the {len(cases):,} labelled cases give a fair sample of only "
            f"{int(sizes.max(initial=0))}. That takes an unbroken time in which answers were "
            "audited (`demur policy --audit-rate 0.05`) or none were given, and every referral and "
            "audit has a label, skipped ones included"
        )
    wrong = np.array([case.label != case.best_candidate for case in span])
    recent = steady = _change(weights, wrong, sizes) or len(span)
    while change := _change(weights[:steady], wrong[:steady], sizes[:steady]):
        steady = change
    if steady < len(span):
        logger.info("The served model's accuracy changed before the newest %d cases", steady)
    wanted = sizes[:steady].max()
    if learns:
        wanted = max(wanted / 2, min(_WANTED, 0.75 * wanted))
    count = np.argmax(sizes >= min(wanted, _MOST)) + 1
    return span[count:recent][::-1], span[:count][::-1]


def should_steer(served: Bundle, recent: Sequence[ReviewedCase]) -> bool:
    """Whether the traffic has left the training data, so that recent cases must be validation data.

    As a few more examples among the old ones, they would change little.
    """
    manifest, old = served.manifest, served.calibration.wrong
    # Validation data takes its groups out of the training data, which may be most of it.
    if len(recent) < _FEWEST_TO_STEER or served.calibration.group is not None:
        return False
    if "validation" in manifest.data and "reviewed_until" in manifest.settings:
        return True
    weights = np.array([case.weight for case in recent], np.float64)
    wrong = np.array([case.label != case.best_candidate for case in recent])
    error = np.average(wrong, weights=weights)
    variance = np.sum((weights * (wrong - error)) ** 2) / weights.sum() ** 2 + old.var() / len(old)
    return bool(error - old.mean() > 3 * np.sqrt(variance))


def _sample_sizes(weights: Floats) -> Floats:
    """How many of the first k cases are left by thinning, for each k."""
    inputs, heaviest = np.cumsum(weights), weights.max(initial=1)
    # A short run without an audit is luck, and not a time without answers.
    is_short = inputs < _FEWEST * heaviest
    return inputs / np.where(is_short, heaviest, np.maximum.accumulate(weights))


def _change(weights: Floats, wrong: Flags, sizes: Floats) -> int:
    """Return how many of the first cases differ in their error from the rest, or 0 if none do."""
    residuals = weights * (wrong - np.average(wrong, weights=weights))
    share, squares = np.cumsum(weights) / weights.sum(), np.cumsum(residuals**2)
    # A stretch with few errors must not look certain, so its variance is at least the usual one.
    first = np.maximum(squares, share * squares[-1])
    rest = np.maximum(squares[-1] - squares, (1 - share) * squares[-1])
    variance = (1 - share) ** 2 * first + share**2 * rest
    scores = np.abs(np.cumsum(residuals)) / np.sqrt(variance + 1e-9)
    scores[np.maximum.accumulate(sizes) < _SHORTEST_SPELL] = 0
    if scores.max() < _CHANGE:
        return 0
    # The latest moment that fits nearly as well, since a case from before would flatter the model.
    return int(np.argmax(scores**2 >= scores.max() ** 2 - 6)) + 1


def retrain(
    served: Manifest,
    paths: Paths,
    out: Path,
    reviewed_until: str,
    calibrated_until: str,
    device: DeviceName,
) -> None:
    """Train with the served model's options, and on its columns, which are all that was kept."""
    from demur_training.pipeline import train_on  # Here, since a wrapped model needs no torch.

    columns = columns_of(served.input)
    options = TrainingOptions.checked(**served.settings).model_copy(
        update={
            "columns": tuple(column.name for column in columns),
            "text": tuple(column.name for column in columns if column.type == "text"),
            "reviewed_until": reviewed_until,
            "calibrated_until": calibrated_until,
        }
    )
    for role, given in (("validation", paths.validation), ("unlabeled", paths.unlabeled)):
        if role in served.data and given is None:
            name = served.data[role].name
            logger.warning("The served model was trained with --%s %s; this one is not", role, name)
    train_on(paths, options, out, device)
