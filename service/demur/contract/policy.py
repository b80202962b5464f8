"""Policies: what the operator asks for, and what the service says that it will do."""

from dataclasses import dataclass
from datetime import UTC, datetime
from numbers import Integral
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from demur.contract.closed import Closed
from demur.contract.promise import Promise
from demur.contract.targets import TARGET_FIELDS, leading_target

DEFAULT_COVERAGE = 0.8
DEFAULT_CONFIDENCE_LEVEL = 0.95
DEFAULT_AUDIT_RATE = 0.05

# Strict, so that `true` is not read as 1.
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store one.
Author = Annotated[str, Field(max_length=200, pattern=NO_NUL)]
Note = Annotated[str, Field(max_length=2000, pattern=NO_NUL)]


def _in_utc(moment: datetime) -> datetime:
    """SQLite keeps no zone, and PostgreSQL answers in its own."""
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("it lies outside the years 1 to 9999") from None


Time = Annotated[datetime, AfterValidator(_in_utc)]


def _is_unset(value: object) -> bool:
    return value is None or value == ()


def _is_off(value: object) -> bool:
    return not value


def _spelt(label: object) -> object:
    """In Python, a class may well be 1 or True."""
    return str(label).lower() if isinstance(label, Integral) else label


_Class = Annotated[str, BeforeValidator(_spelt)]
_Rate = Annotated[_Number, Field(gt=0, lt=1)]
_Cost = Annotated[_Number, Field(ge=0, le=1e15)]


class Costs(Closed):
    """What each outcome costs, in any one unit. A right answer costs nothing."""

    model_config = ConfigDict(frozen=True)

    review: _Cost = Field(description="Of a referral.")
    error: _Cost = Field(description="Of a wrong answer.")
    miss: dict[_Class, _Cost] = Field(
        default={},
        exclude_if=_is_off,
        description="Of a wrong answer on a true case of these classes, in place of `error`.",
    )

    def __hash__(self) -> int:
        return hash((self.review, self.error, frozenset(self.miss.items())))


class Limit(NamedTuple):
    """A rate that a policy promises: of the answers or, with a label, of that class's cases."""

    target: str
    label: str | None
    rate: float


class Policy(Closed):
    """One target, such as `coverage` or `max_error`, and what goes with it."""

    model_config = ConfigDict(frozen=True)

    coverage: _Number | None = Field(
        default=None,
        ge=0,
        le=1,
        exclude_if=_is_unset,
        description="The share to answer. Beside `max_miss`, the most to answer.",
    )
    max_error: _Rate | None = Field(
        default=None,
        exclude_if=_is_unset,
        description="Answer as much as possible while this error rate is certified.",
    )
    threshold: _Number | None = Field(
        default=None, ge=-1, le=1, exclude_if=_is_unset, description="The highest U-Score answered."
    )
    max_miss: dict[_Class, _Rate] | None = Field(
        default=None,
        min_length=1,
        exclude_if=_is_unset,
        description="Answer as much as possible while, for each class named, the share of its "
        "cases that get another answer is certified. It goes with `max_error` or `coverage` too.",
    )
    costs: Costs | None = Field(
        default=None, exclude_if=_is_unset, description="Take the action of least expected cost."
    )
    bound: Literal["band", "sequence"] | None = Field(
        default=None,
        exclude_if=_is_unset,
        description="How `max_error` is certified. `sequence`, the default, holds for a target "
        "chosen beforehand. `band` answers less, and holds for one picked from the curve.",
    )
    confidence_level: _Number | None = Field(
        default=None,
        ge=0.5,
        lt=1,
        exclude_if=_is_unset,
        description=f"Of the bounds; {DEFAULT_CONFIDENCE_LEVEL} if left out.",
    )
    always_review: tuple[str, ...] = Field(
        default=(),
        fail_fast=True,
        exclude_if=_is_unset,
        description="Abstain when one of these is predicted.",
    )
    adaptive: StrictBool = Field(
        default=False,
        exclude_if=_is_off,
        description="With `coverage`: move the threshold to hold it as traffic changes.",
    )
    audit_rate: _Number | None = Field(
        default=None,
        ge=0,
        le=1,
        exclude_if=_is_unset,
        description=f"The share of answers to check. If it is left out, a service takes "
        f"{DEFAULT_AUDIT_RATE} under `max_error` or `max_miss`, and else none.",
    )
    guard: StrictBool = Field(
        default=True,
        exclude_if=bool,
        description="Whether to refer more when labels show that a certified rate is slipping.",
    )

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if leading_target(self._targets()) is None:
            *others, last = TARGET_FIELDS
            message = f"give exactly one of {', '.join(others)} and {last}"
            for name, field in TARGET_FIELDS.items():
                if field.beside:
                    message += f"; {name} may stand beside {' or '.join(field.beside)}"
            raise ValueError(message)
        for name, field in TARGET_FIELDS.items():
            for option in set(field.options) - set(TARGET_FIELDS[self.target].options):
                if getattr(self, option):
                    raise ValueError(f"{option} goes with {name}, and not with {self.target}")
        if self.bound == "band" and self.max_miss:
            raise ValueError("bound: max_miss is always certified in sequence, and not by the band")
        return self

    def __hash__(self) -> int:
        """Pydantic's own fails on a dictionary."""
        return hash((self.target, frozenset(self.limits)))

    @property
    def target(self) -> str:
        """The name of this policy's target or, of two, the one that meets the other too."""
        target = leading_target(self._targets())
        assert target is not None
        return target

    @property
    def limits(self) -> list[Limit]:
        """The rates that this policy promises."""
        limits = []
        for name, field in TARGET_FIELDS.items():
            if field.is_certified and (value := getattr(self, name)) is not None:
                rates = value if isinstance(value, dict) else {None: value}
                limits += [Limit(name, label, rate) for label, rate in rates.items()]
        return limits

    @property
    def named_classes(self) -> set[str]:
        """Those for which a target has a value of their own."""
        settings = (each for name in self._targets() for each in TARGET_FIELDS[name].settings)
        return {
            label for each in settings if each.per_class for label in attrgetter(each.path)(self)
        }

    def completed(self, *, may_audit: bool) -> "Policy":
        """Write out the defaults that a promise rests on, as a service stores and shows them."""
        defaults: dict[str, object] = {}
        if self.max_error and not self.bound:
            defaults["bound"] = "sequence"
        if self.limits and self.audit_rate is None:
            defaults["audit_rate"] = DEFAULT_AUDIT_RATE if may_audit else 0.0
        return self.model_copy(update=defaults)

    def _targets(self) -> set[str]:
        return {name for name in TARGET_FIELDS if getattr(self, name) is not None}


DEFAULT_POLICY = Policy(coverage=DEFAULT_COVERAGE)


class PolicyUpdate(Policy):
    """A policy, which replaces the current one whole, and how to apply it."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"coverage": 0.9}]})

    author: Author | None = None
    note: Note | None = None
    expected_version: StrictInt | None = Field(
        default=None, description="Refuse with 409 unless this is the current version."
    )
    dry_run: StrictBool = Field(default=False, description="Show the effect and change nothing.")

    @property
    def policy(self) -> Policy:
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields})


class Reload(Closed):
    """How to load the bundle again."""

    policy: Policy | None = Field(
        default=None, exclude_if=_is_unset, description="Applied with the model, or not at all."
    )
    author: Author | None = None
    note: Note | None = None
    dry_run: StrictBool = Field(default=False, description="Try the bundle and change nothing.")


class ClassEffect(BaseModel):
    """What became of the cases that truly belong to one class."""

    cases: int
    right: int
    wrong: int
    referred: int
    miss: float | None = Field(description="`wrong` over `cases`, or null if there are none.")
    miss_bound: float | None = Field(description="Also null under an adaptive policy.")


class PolicyWarning(BaseModel):
    """Something that the policy does, and that its author may not want."""

    code: str = Field(
        description="Such as `class_missed`, `target_unreachable` or `target_dropped`. Accept new "
        "values."
    )
    message: str


class Effective(BaseModel):
    """What the policy does on the calibration data. Errors are null when nothing is answered."""

    threshold: float
    expected_coverage: float
    expected_error: float | None
    error_bound: float | None = Field(description="Also null under an adaptive policy.")
    certified: bool = Field(
        description="Whether it meets `max_error` or `max_miss`, and the promise is neither "
        "`tightened` nor `broken`."
    )
    model_version: str
    classes: dict[str, ClassEffect] = Field(default={}, description="By true class.")
    expected_cost: float | None = Field(default=None, description="For one input, under `costs`.")
    warnings: list[PolicyWarning] = []


class PolicyState(BaseModel):
    policy: Policy
    version: int
    effective: Effective
    promise: Promise | None = Field(
        default=None, description="Null if the policy names no rate, or is not yet in force."
    )


class PolicyChange(PolicyState):
    time: Time
    author: str | None
    note: str | None


class PolicyHistory(BaseModel):
    changes: list[PolicyChange] = Field(description="Oldest first.")


@dataclass(frozen=True, slots=True)
class OperatingPoint:
    """What a threshold does on labelled data. The errors are None when nothing is answered."""

    threshold: float
    coverage: float
    error: float | None
    error_bound: float | None
