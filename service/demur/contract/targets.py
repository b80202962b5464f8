"""How each kind of policy is shown to people. The command's flags and the console follow it."""

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Setting:
    """One number that an operator types, or one for each class that they name."""

    path: str  # Its place in a policy, such as `costs.review`.
    flag: str
    label: str
    is_share: bool = False  # From 0 to 1, and shown as a percentage.
    per_class: bool = False


@dataclass(frozen=True)
class TargetField:
    """Describes a field of `Policy` that is a target."""

    title: str
    about: str  # What it does, for somebody who is choosing among the kinds.
    # `{path}` is that value of the policy and `{path:%}` a percentage. Values by class are listed,
    # and a part in square brackets is left out if it has none. A target that stands beside another
    # leaves such parts to the other, unless they are about its own values.
    wording: str
    settings: tuple[Setting, ...]
    wording_beside: str | None = None  # Where it means something else beside another target.
    options: tuple[str, ...] = ()  # Fields that mean nothing without this target.
    beside: tuple[str, ...] = ()  # Targets of which it can meet one together with its own.
    gives_way: bool = False  # Whether, standing alone, it is replaced by any that is added.
    is_certified: bool = False  # Whether its values are limits on rates, which are promised.
    sets_coverage: bool = False  # Whether its value says outright how much is answered.
    when_picked: dict[str, str] = field(default_factory=dict)  # For a value read off the curve.
    # For a target that only sets a U-Score threshold, and so is a place on the risk-coverage curve:
    # the figure of that place which its one setting takes.
    on_curve: Literal["coverage", "error_bound", "threshold"] | None = None


_CERTIFIED = "[, certified with {confidence_level:%} confidence]"

TARGET_FIELDS = {
    "coverage": TargetField(
        title="Coverage target",
        about="Answers the surest inputs and refers the rest. It promises nothing about error.",
        wording="answer {coverage:%} of inputs",
        settings=(Setting("coverage", "--coverage", "Share of inputs to answer", is_share=True),),
        wording_beside="answer at most {coverage:%} of inputs",
        options=("adaptive",),
        gives_way=True,
        sets_coverage=True,
        on_curve="coverage",
    ),
    "max_error": TargetField(
        title="Certified error",
        about="Answers as much as it can while the share of wrong answers stays within a limit.",
        wording="keep error at or below {max_error:%}" + _CERTIFIED,
        settings=(Setting("max_error", "--max-error", "Highest error to certify", is_share=True),),
        options=("bound",),
        is_certified=True,
        when_picked={"bound": "band"},
        on_curve="error_bound",
    ),
    "threshold": TargetField(
        title="Threshold",
        about="Answers an input whose U-Score, its chance of being wrong, is within a limit.",
        wording="answer U-Scores up to {threshold}",
        settings=(Setting("threshold", "--threshold", "Highest U-Score to answer"),),
        sets_coverage=True,
        on_curve="threshold",
    ),
    "max_miss": TargetField(
        title="Certified miss rate",
        about="Protects the classes that you name. A miss is a true case of one that gets another "
        "answer; a referral is no miss. The certificate holds for limits chosen beforehand, not "
        "for the best of many tries. You may add an error limit or a ceiling on coverage.",
        wording="keep the miss rate at or below {max_miss:%}" + _CERTIFIED,
        settings=(
            Setting(
                "max_miss",
                "--max-miss",
                "Highest miss rate to certify",
                is_share=True,
                per_class=True,
            ),
        ),
        options=("bound",),
        beside=("max_error", "coverage"),
        is_certified=True,
    ),
    "costs": TargetField(
        title="Costs",
        about="Answers or refers, whichever is expected to cost less. Use any one unit. A miss is "
        "a wrong answer on a true case of a class, and its cost replaces that of a wrong answer.",
        wording="take the cheapest action, where a review costs {costs.review} and a wrong answer "
        "{costs.error}[, but a miss costs {costs.miss}]",
        settings=(
            Setting("costs.review", "--review-cost", "Cost of a review"),
            Setting("costs.error", "--error-cost", "Cost of a wrong answer"),
            Setting("costs.miss", "--miss-cost", "Cost of a miss", per_class=True),
        ),
    ),
}


def leading_target(names: Set[str]) -> str | None:
    """Return the one of these targets that meets them all, or None if they cannot go together."""
    if len(names) > 2:
        return None
    return next((name for name in names if names <= {name, *TARGET_FIELDS[name].beside}), None)
