"""The policy for a model that was given none: coverage 0.8, unless that mostly fails a class."""

import json
import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from demur.base.errors import PolicyError, UncertifiableError, listing
from demur.contract.policy import (
    DEFAULT_CONFIDENCE_LEVEL,
    DEFAULT_COVERAGE,
    DEFAULT_POLICY,
    ClassEffect,
    Policy,
)
from demur.selection.bounds import answers_needed, lower_bound
from demur.selection.curve import measure_classes
from demur.selection.effect import LEAST_USEFUL_COVERAGE, is_mostly_failed
from demur.selection.scores import Outcomes
from demur.selection.targets import Task, resolve

_MAX_MISS = 0.1
_DELTA = 1 - DEFAULT_CONFIDENCE_LEVEL
_ENOUGH_TO_TELL = answers_needed(_MAX_MISS, _DELTA)  # On fewer, no result could show that rate.
_OTHER_COVERAGES = (DEFAULT_COVERAGE, 0.5, 0.25)
_OTHER_MISSES = (0.1, 0.2, 0.3, 0.5)
_CLASSES_SHOWN = 3


@dataclass(frozen=True)
class Start:
    policy: Policy
    note: str | None = None  # Why it is not plain coverage.


def starting_policy(calibration: Outcomes, classes: Sequence[str]) -> Start:
    """Raises PolicyError, with the choices, where no policy is safe to assume."""
    rule = resolve(Task(DEFAULT_POLICY, calibration, classes)).rule
    effects = measure_classes(rule, calibration, classes, None)
    judged = {label: each for label, each in effects.items() if each.cases >= _ENOUGH_TO_TELL}
    failed = [label for label, each in judged.items() if _needs_protection(each, len(judged))]
    if not failed:
        return Start(DEFAULT_POLICY)
    finding = (
        f"Coverage {DEFAULT_COVERAGE:g} mostly fails {listing(failed)}: of "
        f"{sum(judged[label].cases for label in failed):,} such cases, it answers "
        f"{sum(judged[label].wrong for label in failed):,} wrongly"
    )
    policy = Policy(
        coverage=DEFAULT_COVERAGE,
        max_miss=dict.fromkeys(failed, _MAX_MISS),
        confidence_level=_confidence_level(len(failed), len(judged)),
    )
    try:
        coverage = resolve(Task(policy, calibration, classes)).rule.answers(calibration).mean()
    except UncertifiableError:
        obstacle = "cannot be certified on so few, unless you name the class yourself"
    else:
        if coverage >= LEAST_USEFUL_COVERAGE:
            note = (
                f"{finding}. So with no policy given, at most {_MAX_MISS:.0%} may be missed, and "
                f"{coverage:.0%} of inputs are answered."
            )
            return Start(policy, note)
        obstacle = f"would leave {coverage:.0%} of inputs answered"
    choices = "; ".join(_choices(failed, calibration, classes))
    raise PolicyError(
        f"{finding}, and a miss rate of {_MAX_MISS:.0%} {obstacle}. Choose a policy: {choices}"
    )


def _needs_protection(effect: ClassEffect, judged: int) -> bool:
    """A class too small to certify would stop the service, so it must be failed beyond chance."""
    if not is_mostly_failed(effect):
        return False
    if effect.cases >= answers_needed(_MAX_MISS, 1 - _confidence_level(1, judged)):
        return effect.wrong > _MAX_MISS * effect.cases
    return lower_bound(effect.wrong, effect.cases, _DELTA / judged) > _MAX_MISS


def _confidence_level(chosen: int, judged: int) -> float:
    """The labels chose the classes, so the risk is shared among all sets that they might have.

    Sets of size s share 1 / (s (s + 1)) of it, and those shares sum to less than 1.
    """
    shares = chosen * (chosen + 1) * math.comb(judged, chosen)
    delta = _DELTA / min(shares, 10**13)  # A float holds no level that is nearer to 1.
    decimals = 2 - math.floor(math.log10(delta))
    scale = 10.0**decimals
    return round(1 - math.floor(round(delta * scale, 6)) / scale, decimals)


def _choices(failed: Sequence[str], calibration: Outcomes, classes: Sequence[str]) -> list[str]:
    policies = {f"--coverage {each:g}": Policy(coverage=each) for each in _OTHER_COVERAGES}
    for rate in _OTHER_MISSES:
        policy = Policy(max_miss=dict.fromkeys(failed, rate))
        as_json = json.dumps(policy.model_dump(), ensure_ascii=False)
        policies[shlex.join(["--policy", as_json])] = policy
    choices = []
    for flag, policy in policies.items():
        with suppress(UncertifiableError):
            rule = resolve(Task(policy, calibration, classes)).rule
            effects = measure_classes(rule, calibration, classes, None)
            misses = ", ".join(
                f"{effects[label].miss:.0%} of {listing([label])}"
                for label in failed[:_CLASSES_SHOWN]
            )
            coverage = rule.answers(calibration).mean()
            choices.append(f"{flag} answers {coverage:.0%} and misses {misses}")
    return choices
