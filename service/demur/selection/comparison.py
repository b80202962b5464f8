"""Two models on the same cases. Pairing cancels what the cases do to both."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from demur.base.arrays import Flags, Floats, Indices
from demur.contract.comparison import Difference
from demur.contract.policy import Policy
from demur.selection.quality import auarc
from demur.selection.rule import Rule
from demur.selection.scores import Outcomes

MISS = "miss:"  # And then a class, as the name of a measure.

_DELTA = 0.05
_DRAWS = 300
_HIGHER_IS_BETTER = ("coverage", "accuracy", "auarc")
# Two rules that aim at one value of a measure differ by this much, through their calibration.
_AIM_SLACK = 0.03


class Contender(NamedTuple):
    """One model's outcomes, and its own rule for the policy."""

    outcomes: Outcomes
    rule: Rule


class _Mean(NamedTuple):
    """A measure that is the mean of some of the cases' values. Both have shape (n,)."""

    values: Floats | Flags
    counted: Flags


def compare(this: Contender, other: Contender, classes: Sequence[str]) -> dict[str, Difference]:
    """Return each measure that both have. `classes` are this model's.

    The intervals of all the miss rates hold together, or one of many would stand out by chance.
    """
    labels = this.outcomes.label
    members = {classes[index]: labels == index for index in np.unique(labels[labels >= 0])}
    ours, theirs = _means(this, members), _means(other, members)
    groups = np.arange(len(labels)) if this.outcomes.group is None else this.outcomes.group
    found = {
        name: _paired_means(
            mean, theirs[name], _DELTA / len(members) if name.startswith(MISS) else _DELTA, groups
        )
        for name, mean in ours.items()
        if mean.counted.any() and theirs[name].counted.any()
    }
    return {"auarc": _paired_auarc(this.outcomes, other.outcomes)} | found


def _means(contender: Contender, members: dict[str, Flags]) -> dict[str, _Mean]:
    outcomes, rule = contender
    answered, every = rule.answers(outcomes), np.ones(len(outcomes), np.bool_)
    missed, costs = rule.errors(outcomes), rule.costs(outcomes)
    return {
        "accuracy": _Mean(~outcomes.wrong, every),
        "coverage": _Mean(answered, every),
        "error": _Mean(missed, answered),
        **({} if costs is None else {"cost": _Mean(costs, every)}),
        **{MISS + label: _Mean(missed, flags) for label, flags in members.items()},
    }


def _paired_means(this: _Mean, other: _Mean, delta: float, groups: Indices) -> Difference:
    """By the delta method, with one more disagreement each way, as Bonett and Price (2012) add.

    Without those, a handful of disagreements would look like certainty.
    """
    means, influences, variance = [], [], 0.0
    largest = float(max(this.values.max(), other.values.max())) or 1
    for values, counted in (this, other):
        means.append(float(values[counted].mean()))
        influences.append(counted * (values - means[-1]) / counted.sum())
        variance += (largest / counted.sum()) ** 2
    variance += np.square(np.bincount(groups, influences[0] - influences[1])).sum()
    gap, margin = means[0] - means[1], float(ndtri(1 - delta / 2)) * math.sqrt(variance)
    lower, upper = max(gap - margin, -largest), min(gap + margin, largest)
    return Difference(means[0], means[1], gap, lower, upper)


def _paired_auarc(this: Outcomes, other: Outcomes) -> Difference:
    """By drawing the cases again, the same for both."""
    pairs = [(each.u_score, each.wrong) for each in (this, other)]
    random, gaps = np.random.default_rng(0), []
    for _ in range(_DRAWS):
        drawn = random.integers(len(this), size=len(this))
        ours, theirs = (auarc(score[drawn], wrong[drawn]) for score, wrong in pairs)
        gaps.append(ours - theirs)
    ours, theirs = (auarc(*pair) for pair in pairs)
    variance = np.var(gaps) + 2 / len(this) ** 2  # With a disagreement each way, as above.
    variance /= this.independent_share(np.ones(len(this), np.bool_))
    gap, margin = ours - theirs, float(ndtri(1 - _DELTA / 2)) * math.sqrt(variance)
    return Difference(ours, theirs, gap, gap - margin, gap + margin)


def verdict(comparison: dict[str, Difference], policy: Policy) -> str:
    """Say in words what differs by more than chance."""
    gains: list[str] = []
    losses: list[str] = []
    for name, each in comparison.items():
        slack = _AIM_SLACK if name == policy.target else 0
        if each.lower > slack or each.upper < -slack:
            is_gain = (each.difference > 0) == (name in _HIGHER_IS_BETTER)
            (gains if is_gain else losses).append(in_words(name))
    if gains and losses:
        return f"This model is better in {_listed(gains)}, but worse in {_listed(losses)}."
    if gains:
        return f"This model is better in {_listed(gains)}, and not clearly worse in anything."
    if losses:
        return f"This model is worse in {_listed(losses)}, and not clearly better in anything."
    return "These cases show no clear difference between the two models."


def in_words(measure: str) -> str:
    if measure.startswith(MISS):
        return f"misses of {measure.removeprefix(MISS)!r}"
    return "AUARC" if measure == "auarc" else measure


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
