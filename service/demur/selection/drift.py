"""How far live traffic, or new cases, have moved from the calibration cases."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import kolmogorov

from demur.base.arrays import Flags, Floats
from demur.contract.quality import RisenWarning
from demur.inputs import InputWarning
from demur.selection.curve import threshold_for
from demur.selection.rule import Rule
from demur.selection.scores import Outcomes

_LARGE_GAP = 0.05
_BEYOND_CHANCE = 2.58  # Standard errors, for a chance of 1%.
# Live traffic is judged again every few seconds, so chance must have far less to go on.
_LIVE_CHANCE = 1e-4
_LIVE_STANDARD_ERRORS = 3.72  # The same chance, on one side.
_FEWEST_WARNINGS = 10

WarningShares = dict[str, dict[str, float]]  # By field and code.


def unfamiliar_last(u_score: Floats, unfamiliar: Flags) -> Floats:
    """No threshold answers an unfamiliar input, so for drift it ranks past every U-Score."""
    return np.where(unfamiliar, np.inf, u_score)


def drift(live: Floats, calibration: Floats) -> float:
    """The Kolmogorov-Smirnov distance: the most by which any threshold's coverage has moved.

    SciPy's `ks_2samp` gives the same, but its import adds 0.3 s and 46 MB to every worker.
    """
    thresholds = np.concatenate([live, calibration])
    now, then = (
        np.searchsorted(np.sort(scores), thresholds, side="right") / len(scores)
        for scores in (live, calibration)
    )
    return float(np.abs(now - then).max())


def is_beyond_chance(distance: float, live: int, calibration: int) -> bool:
    """Whether a drift is real, given the sizes of the two samples."""
    return bool(kolmogorov(distance / math.sqrt(1 / live + 1 / calibration)) < _LIVE_CHANCE)


def warning_shares(warnings: Sequence[Sequence[InputWarning]]) -> WarningShares:
    """Return the share of inputs that got each warning, from those of every input."""
    shares: WarningShares = {}
    for warning, count in Counter(each for of_input in warnings for each in of_input).items():
        shares.setdefault(warning.field, {})[warning.code] = count / len(warnings)
    return shares


def risen_warnings(
    counts: Mapping[InputWarning, int], live: int, usual: WarningShares, calibration: int
) -> list[RisenWarning]:
    """`counts` are among `live` inputs, and `usual` among `calibration` cases."""
    risen = []
    for warning, count in counts.items():
        share, before = count / live, usual.get(warning.field, {}).get(warning.code, 0)
        chance = _LIVE_STANDARD_ERRORS * _standard_error(share, live, before, calibration)
        if count >= _FEWEST_WARNINGS and share - before > max(_LARGE_GAP, chance):
            risen.append(RisenWarning(field=warning.field, code=warning.code, share=share))
    return sorted(risen, key=lambda each: -each.share)


@dataclass(frozen=True)
class CoverageGap:
    """The shares of new and of old calibration cases that a threshold from the new ones answers."""

    target: float
    new: float
    old: float
    is_large: bool

    @classmethod
    def at(cls, target: float, new: Outcomes, old: Outcomes) -> Self:
        rule = Rule(threshold_for(target, new))
        of_new, of_old = float(rule.answers(new).mean()), float(rule.answers(old).mean())
        noise = _standard_error(of_new, len(new), of_old, len(old))
        is_large = abs(of_new - of_old) > max(_LARGE_GAP, _BEYOND_CHANCE * noise)
        return cls(target, of_new, of_old, is_large)


def _standard_error(share: float, size: int, other_share: float, other_size: int) -> float:
    """Of the difference between two samples' shares, if both come from one population."""
    pooled = (share * size + other_share * other_size) / (size + other_size)
    return math.sqrt(max(0, pooled * (1 - pooled)) * (1 / size + 1 / other_size))
