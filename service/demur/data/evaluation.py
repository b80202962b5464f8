"""The figures that `demur evaluate` and the report give for a model on labelled data."""

import operator
from dataclasses import asdict
from typing import Self

from pydantic import BaseModel, Field

from demur.base.errors import PolicyError
from demur.bundle import Bundle
from demur.contract.comparison import Difference
from demur.contract.policy import DEFAULT_POLICY, ClassEffect, Policy, PolicyWarning
from demur.data.slices import Slice
from demur.selection.curve import measure, threshold_for
from demur.selection.effect import effect_of
from demur.selection.quality import auarc, augrc, ece
from demur.selection.rule import Rule
from demur.selection.scores import Outcomes
from demur.selection.starting import starting_policy
from demur.selection.targets import Task, resolve
from demur.selection.verdicts import Verdict, verdicts

_TARGET_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5, 0.25)


class PolicyResult(BaseModel):
    """What a coverage target does. The threshold comes from the bundle, the rest from the data."""

    target_coverage: float
    threshold: float
    coverage: float
    error: float | None
    error_bound: float | None


class Evaluation(BaseModel):
    """Every rate is a fraction."""

    model_version: str
    n: int
    accuracy: float
    auarc: float
    augrc: float
    ece: float
    u_score_ece: float
    auarc_by_score: dict[str, float | None]  # Null for a score that the model lacks.
    operating_points: list[PolicyResult]
    # What one policy does. Its rule comes from the bundle's calibration cases.
    policy: Policy
    coverage: float
    error: float | None
    error_bound: float | None
    cost: float | None  # Of one case, under `costs`.
    classes: dict[str, ClassEffect]
    warnings: list[PolicyWarning]
    targets: list[Verdict]  # Whether these cases bear out what the policy asks for.
    slices: list[Slice] = Field(default=[], exclude_if=operator.not_)
    # With another model.
    comparison: dict[str, Difference] = Field(default={}, exclude_if=operator.not_)
    verdict: str = Field(default="", exclude_if=operator.not_)

    @classmethod
    def of(cls, bundle: Bundle, outcomes: Outcomes, policy: Policy | None = DEFAULT_POLICY) -> Self:
        """None stands for the starting policy. Raises PolicyError for one that cannot be met."""
        policy, notes = (policy, []) if policy else cls.default_policy(bundle)
        task, wrong = Task(policy, bundle.calibration, bundle.manifest.classes), outcomes.wrong
        selection = resolve(task)
        effect = effect_of(task, selection, outcomes, bundle.version)
        return cls(
            model_version=bundle.version,
            n=len(outcomes),
            accuracy=float(1 - wrong.mean()),
            auarc=auarc(outcomes.u_score, wrong),
            augrc=augrc(outcomes.u_score, wrong),
            ece=ece(outcomes.confidence, ~wrong),
            u_score_ece=ece(outcomes.u_score, wrong),
            auarc_by_score={
                name: None if score is None else auarc(score, wrong)
                for name, score in outcomes.rankings.items()
            },
            operating_points=[_try_coverage(c, bundle, outcomes) for c in _TARGET_COVERAGES],
            policy=policy,
            coverage=effect.expected_coverage,
            error=effect.expected_error,
            error_bound=effect.error_bound,
            cost=effect.expected_cost,
            classes=effect.classes,
            warnings=notes + effect.warnings,
            targets=verdicts(task, selection.rule, outcomes),
        )

    @staticmethod
    def default_policy(bundle: Bundle) -> tuple[Policy, list[PolicyWarning]]:
        """The starting policy or, where there is none, the coverage that would have been it."""
        try:
            start = starting_policy(bundle.calibration, bundle.manifest.classes)
        except PolicyError as error:
            message = f"This model is served only under a policy that you give. {error}"
            return DEFAULT_POLICY, [PolicyWarning(code="policy_needed", message=message)]
        notes = [PolicyWarning(code="class_protected", message=start.note)] if start.note else []
        return start.policy, notes

    def most_missed(self, count: int) -> list[str]:
        """Return the classes with the highest miss rates, highest first."""
        rates = {label: each.miss for label, each in self.classes.items() if each.miss is not None}
        return sorted(rates, key=rates.__getitem__, reverse=True)[:count]


def _try_coverage(target: float, bundle: Bundle, outcomes: Outcomes) -> PolicyResult:
    point = measure(Rule(threshold_for(target, bundle.calibration)), outcomes)
    return PolicyResult(target_coverage=target, **asdict(point))
