"""What a policy does to labelled cases, overall and by class, and what to warn its author of."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from demur.base.errors import UncertifiableError, listing
from demur.contract.policy import ClassEffect, Effective, Policy, PolicyWarning
from demur.contract.policy_flags import with_changes
from demur.contract.targets import TARGET_FIELDS
from demur.selection.bounds import answers_needed
from demur.selection.curve import measure, measure_classes
from demur.selection.scores import Outcomes
from demur.selection.targets import Selection, Task, resolve

LEAST_USEFUL_COVERAGE = 0.1
_SUGGESTED_MISSES = (0.05, 0.1, 0.2, 0.3)
_ENOUGH_MISSES = 5
_MOST_CLASSES = 3
_ANSWERS_NOTHING = PolicyWarning(
    code="answers_nothing", message="The policy answers nothing, so every input is referred."
)


def effect_of(task: Task, selection: Selection, cases: Outcomes, model_version: str) -> Effective:
    """Measure a policy's rule on the calibration cases, or on others."""
    rule = selection.rule
    point, costs = measure(rule, cases, selection.delta), rule.costs(cases)
    # No bound holds for a threshold that moves.
    by_class = measure_classes(
        rule, cases, task.classes, None if selection.adaptive else selection.delta
    )
    warnings = [*selection.warnings, *_missed_classes(task, by_class)]
    if not point.coverage and not TARGET_FIELDS[task.policy.target].sets_coverage:
        warnings.append(_ANSWERS_NOTHING)
    return Effective(
        threshold=rule.threshold,
        expected_coverage=point.coverage,
        expected_error=point.error,
        error_bound=None if selection.adaptive else point.error_bound,
        certified=selection.is_certified,
        model_version=model_version,
        classes=by_class,
        expected_cost=None if costs is None else float(costs.mean()),
        warnings=warnings,
    )


def is_mostly_failed(effect: ClassEffect) -> bool:
    return effect.wrong > effect.right and effect.wrong >= _ENOUGH_MISSES


def _missed_classes(task: Task, by_class: Mapping[str, ClassEffect]) -> list[PolicyWarning]:
    """Warn of the worst classes whose answers are mostly wrong, unless the policy names them."""
    named = task.policy.named_classes
    rates = {
        label: each.wrong / each.cases
        for label, each in by_class.items()
        if label not in named and is_mostly_failed(each)
    }
    worst = sorted(rates, key=rates.__getitem__, reverse=True)[:_MOST_CLASSES]
    return [
        PolicyWarning(code="class_missed", message=_advice(task, label, by_class[label]))
        for label in worst
        if rates[label] > _SUGGESTED_MISSES[0]
    ]


def _advice(task: Task, label: str, effect: ClassEffect) -> str:
    """Suggest the lowest of a few rates that helps, and that leaves something worth serving."""
    finding = (
        f"The policy mostly fails {listing([label])}: of {effect.cases:,} such cases, "
        f"{effect.right:,} are answered rightly and {effect.wrong:,} wrongly."
    )
    lowest = _SUGGESTED_MISSES[0]
    count = int((task.calibration.label == task.classes.index(label)).sum())
    advice = (
        f"To certify a miss rate of {lowest:.0%}, give `demur calibrate` data with at least "
        f"{answers_needed(lowest, task.delta)} independent ones; it now has {count}."
    )
    for rate in (rate for rate in _SUGGESTED_MISSES if rate < effect.wrong / effect.cases):
        policy = Policy.model_validate(with_changes(task.policy, {"max_miss": {label: rate}}))
        with suppress(UncertifiableError):
            coverage = resolve(replace(task, policy=policy)).rule.answers(task.calibration).mean()
            advice = f"To miss at most {rate:.0%} of them, it could answer only {coverage:.0%}."
            if coverage >= LEAST_USEFUL_COVERAGE:
                command = shlex.join(["demur", "policy", "--max-miss", f"{label}={rate:g}"])
                return (
                    f"{finding} To miss at most {rate:.0%} of them, and answer {coverage:.0%} of "
                    f"all inputs, run: {command}"
                )
    return f"{finding} {advice}"
