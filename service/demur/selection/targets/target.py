"""What every kind of policy is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from demur.base.errors import PolicyError, listing, suggestion
from demur.contract.policy import DEFAULT_CONFIDENCE_LEVEL, Policy, PolicyWarning
from demur.selection.adaptive import AdaptiveThreshold
from demur.selection.curve import CANDIDATES
from demur.selection.rule import Rule
from demur.selection.scores import Outcomes


@dataclass(frozen=True)
class Task:
    """A policy to meet, and the calibration cases to meet it on."""

    policy: Policy
    calibration: Outcomes
    classes: Sequence[str]

    @property
    def confidence_level(self) -> float:
        return self.policy.confidence_level or DEFAULT_CONFIDENCE_LEVEL

    @property
    def delta(self) -> float:
        """The chance that a certificate may fail."""
        return 1 - self.confidence_level

    @property
    def band_delta(self) -> float:
        """Its share for each bound of the band."""
        return self.delta / CANDIDATES

    @property
    def reviewed(self) -> frozenset[int]:
        """The classes that are never answered."""
        labels = self.policy.always_review
        return frozenset(self.class_index(label, "always_review") for label in labels)

    def class_index(self, label: str, field: str) -> int:
        """Find a class that this field of the policy names. Raises PolicyError."""
        if label not in self.classes:
            hint = suggestion(label, self.classes)
            raise PolicyError(f"{field}: the model has no class {listing([label])}; {hint}")
        return self.classes.index(label)


@dataclass(frozen=True)
class Selection:
    """The rule that meets a policy."""

    rule: Rule
    delta: float  # The chance with which each bound that is shown for the rule may fail.
    is_certified: bool = False
    adaptive: AdaptiveThreshold | None = None  # If there is one, its threshold is the one applied.
    warnings: tuple[PolicyWarning, ...] = ()


Target = Callable[[Task], Selection]
