"""The bodies of requests and replies."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, model_validator

from demur.decision import Decision, ErrorDetail, Failure
from demur.inputs import InputSchema
from demur.predictor import ActivePolicy
from demur.selection.policy import Policy
from demur.selection.thresholds import OperatingPoint

Id = Annotated[str, Field(max_length=1024, coerce_numbers_to_str=True)]


class Options(BaseModel):
    """What may stand beside an input: in JSON, in the query, or as form fields."""

    model_config = ConfigDict(extra="forbid")

    id: Id | None = Field(default=None, description="Returned with the decision.")
    details: bool = Field(default=False, description="Add `probabilities` and `instance_weight`.")


class Instance(Options):
    """One input: `image` or `features`, whichever the model takes."""

    image: str | None = Field(default=None, description="The image file, in base64.")
    features: dict[str, Any] | None = Field(default=None, description="Null is a missing value.")

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.image is None) == (self.features is None):
            raise ValueError("give exactly one of image and features")
        return self


class Instances(BaseModel):
    """Several inputs. Each is checked by itself, so that a bad one fails alone."""

    model_config = ConfigDict(extra="forbid")

    instances: list[Any] = Field(json_schema_extra={"items": Instance.model_json_schema()})
    details: bool = False


class Results(BaseModel):
    results: list[Decision | Failure]


class ErrorReply(BaseModel):
    error: ErrorDetail


class PolicyUpdate(Policy):
    """A policy, which replaces the current one whole, and how to apply it."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"coverage": 0.9}]})

    author: str | None = Field(default=None, max_length=200)
    note: str | None = Field(default=None, max_length=2000)
    expected_version: StrictInt | None = Field(
        default=None, description="Refuse with 409 unless this is the current version."
    )
    dry_run: StrictBool = Field(default=False, description="Show the effect and change nothing.")

    @property
    def policy(self) -> Policy:
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields})


class Effective(BaseModel):
    """What the policy does on the calibration data. Errors are null when nothing is answered."""

    threshold: float
    expected_coverage: float
    expected_error: float | None
    error_bound: float | None
    certified: bool = Field(description="Whether the threshold was chosen to meet `max_error`.")
    model_version: str


class PolicyReply(BaseModel):
    policy: Policy
    version: int
    effective: Effective

    @classmethod
    def of(cls, active: ActivePolicy, model_version: str) -> Self:
        effective = Effective(
            threshold=active.rule.threshold,
            expected_coverage=active.expected.coverage,
            expected_error=active.expected.error,
            error_bound=active.expected.error_bound,
            certified=active.policy.max_error is not None,
            model_version=model_version,
        )
        return cls(policy=active.policy, version=active.version, effective=effective)


class PolicyChange(PolicyReply):
    time: datetime
    author: str | None
    note: str | None


class PolicyHistory(BaseModel):
    changes: list[PolicyChange] = Field(description="Oldest first.")


class ModelReply(BaseModel):
    name: str
    model_version: str
    classes: tuple[str, ...]
    input: InputSchema
    device: Literal["cpu", "cuda"]
    calibration_size: int
    risk_coverage: list[OperatingPoint] = Field(description="On the calibration data.")


class Status(BaseModel):
    status: Literal["ok"] = "ok"
