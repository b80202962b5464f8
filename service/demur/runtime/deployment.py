"""What is served: a model under a policy. It is swapped whole, so no decision mixes two."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from demur.base.arrays import Flags, Floats, Indices
from demur.contract.decision import Decision
from demur.contract.decision_ids import draws, new_id
from demur.contract.policy import Effective, Policy, PolicyState, PolicyWarning
from demur.contract.promise import Promise
from demur.inputs import InputWarning
from demur.runtime.loader import LoadedModel
from demur.selection.effect import effect_of
from demur.selection.guard import Guard
from demur.selection.guard_state import GuardState
from demur.selection.rule import Reasons, first_reasons, none_holds
from demur.selection.scores import Scores
from demur.selection.targets import Selection, Task, resolve

MAX_CANDIDATES = 5


@dataclass(frozen=True, eq=False)
class Deployment:
    model: LoadedModel
    policy: Policy
    version: int  # Of the policy.
    selection: Selection
    effective: Effective  # On the calibration cases.
    guard: Guard
    # A service sets these three, from its reviewers' labels.
    guard_state: GuardState = field(default_factory=GuardState)
    guard_number: int | None = None  # Of the guard's stored rule, while it holds anything back.
    promise: Promise | None = None

    @classmethod
    def derive(
        cls,
        model: LoadedModel,
        policy: Policy,
        version: int = 1,
        warnings: Iterable[PolicyWarning] = (),
    ) -> Self:
        """Find the policy's rule, which takes long on many cases. Raises PolicyError."""
        task = Task(policy, model.bundle.calibration, model.classes)
        selection = resolve(task)
        effective = effect_of(task, selection, task.calibration, model.version)
        effective.warnings += warnings
        guard = Guard(policy, selection.rule, task.calibration, model.classes)
        return cls(model, policy, version, selection, effective, guard)

    @property
    def audit_rate(self) -> float:
        return self.guard_state.audit_rate(self.policy.audit_rate or 0)

    @property
    def state(self) -> PolicyState:
        """As the service reports it, with the threshold that the next input will meet."""
        threshold = (self.selection.adaptive or self.selection.rule).threshold
        certified = self.effective.certified and not self.guard_state.is_troubled
        effective = self.effective.model_copy(
            update={"threshold": threshold, "certified": certified}
        )
        return PolicyState(
            policy=self.policy, version=self.version, effective=effective, promise=self.promise
        )

    def decide(
        self, scores: Scores, *, may_audit: bool = True, lots: Iterable[float] | None = None
    ) -> "Decided":
        """An answer is audited if its lot, from 0 to 1 and by default random, is under the rate."""
        rule, adaptive, count = self.selection.rule, self.selection.adaptive, len(scores)
        grounds, threshold = rule.grounds(scores), np.full(count, rule.threshold)
        if adaptive:
            threshold = adaptive.advance(scores)
            grounds["uncertain"] = scores.u_score > threshold
        if self.guard_state.ceilings:
            grounds["guarded"] = self.guard_state.refers(scores)
            threshold = np.minimum(threshold, self.guard_state.threshold(scores))
        answered, audit = none_holds(grounds), np.zeros(count, np.bool_)
        audit_rate = self.audit_rate if may_audit else 0
        if audit_rate:
            lots = lots or (draws.random() for _ in range(count))
            audit = answered & (np.fromiter(lots, np.float64, count) < audit_rate)
        return Decided(
            deployment=self,
            scores=scores,
            label=rule.labels(scores),
            answered=answered,
            reason=first_reasons(grounds),
            threshold=threshold,
            audit=audit,
            audit_rate=audit_rate,
        )


@dataclass(frozen=True)
class Decided:
    """The decisions on n inputs. Every array has shape (n,)."""

    deployment: Deployment
    scores: Scores
    label: Indices  # The answer, or what would have been the answer.
    answered: Flags
    reason: Reasons
    threshold: Floats
    audit: Flags
    audit_rate: float  # The chance with which each answer was drawn.

    @cached_property
    def expected_error(self) -> Floats:
        """The chance that each answer is wrong, or 0 for an abstention."""
        scores = self.scores
        if self.label is scores.predicted:
            return np.where(self.answered, scores.u_score, 0)
        doubt = 1 - scores.probabilities[np.arange(len(scores)), self.label]
        doubt = np.where(self.label == scores.predicted, scores.u_score, doubt)
        return np.where(self.answered, doubt, 0)

    @cached_property
    def fixed_threshold_answers(self) -> Flags:
        """What would have been answered, had the policy not been adaptive."""
        selection = self.deployment.selection
        return selection.rule.answers(self.scores) if selection.adaptive else self.answered

    def objects(
        self,
        warnings: Sequence[Sequence[InputWarning]],
        ids: Sequence[str | None],
        details: Sequence[bool],
        service: str = "",
    ) -> list[Decision]:
        """Return an object for each decision. `service` is the name that signs their ids."""
        scores, model = self.scores, self.deployment.model
        classes, probabilities = model.classes, scores.probabilities
        best = np.argsort(-probabilities, kind="stable")[:, :MAX_CANDIDATES]
        shares = probabilities[np.arange(len(best))[:, None], best].tolist()
        ranked, label, reason = best.tolist(), self.label.tolist(), self.reason.tolist()
        u_score, variance = scores.u_score.tolist(), scores.mc_variance.tolist()
        threshold, audit = self.threshold.tolist(), self.audit.tolist()
        decisions = []
        for row in range(len(scores)):
            is_valid = u_score[row] < math.inf
            candidates = [
                {"label": classes[index], "probability": share if is_valid else None}
                for index, share in zip(ranked[row], shares[row], strict=True)
            ]
            fields: dict[str, object] = {
                "id": ids[row],
                "decision_id": new_id(service, is_plain=not (reason[row] or audit[row])),
                "prediction": None if reason[row] else classes[label[row]],
                "abstained": reason[row] is not None,
                "reason": reason[row],
                "u_score": _finite(u_score[row]),
                "mc_variance": _finite(variance[row]),
                "confidence": candidates[0]["probability"],
                "candidates": candidates,
                "threshold": threshold[row],
                "audit": audit[row],
                "warnings": warnings[row],
                "model_version": model.version,
                "policy_version": self.deployment.version,
            }
            if details[row]:
                every = probabilities[row].tolist() if is_valid else [None] * len(classes)
                fields["probabilities"] = dict(zip(classes, every, strict=True))
                fields["instance_weight"] = _finite(float(scores.instance_weight[row]))
            decisions.append(Decision.model_validate(fields))
        return decisions


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
