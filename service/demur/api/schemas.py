"""The bodies of requests and replies."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from demur.decision import Decision, ErrorDetail, Failure
from demur.inputs import InputSchema
from demur.inputs.cells import as_category
from demur.selection.policy import Policy
from demur.selection.thresholds import OperatingPoint
from demur.store.records import LoggedDecision, PolicyChange

NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store one.
MAX_ITEMS = 1000  # Of labels in one request, and of decisions in one page.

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

    author: str | None = Field(default=None, max_length=200, pattern=NO_NUL)
    note: str | None = Field(default=None, max_length=2000, pattern=NO_NUL)
    expected_version: StrictInt | None = Field(
        default=None, description="Refuse with 409 unless this is the current version."
    )
    dry_run: StrictBool = Field(default=False, description="Show the effect and change nothing.")

    @property
    def policy(self) -> Policy:
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields})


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


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    decision_id: str
    label: Annotated[str, Field(max_length=1024, pattern=NO_NUL), BeforeValidator(as_category)]
    new_class: StrictBool = Field(default=False, description="Take a label that the model lacks.")


class Feedbacks(BaseModel):
    """All are stored, or none."""

    model_config = ConfigDict(extra="forbid")

    items: list[Feedback] = Field(max_length=MAX_ITEMS)


class Stored(BaseModel):
    stored: int


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    abstained: bool | None = None
    audited: bool | None = None
    labelled: bool | None = None
    after: str = Field(default="", pattern="^[0-9a-f]*$", description="The last page's `next`.")
    limit: int = Field(default=100, ge=1, le=MAX_ITEMS)


class Page(BaseModel):
    decisions: list[LoggedDecision] = Field(description="Oldest first.")
    next: str | None = Field(description="`after` for the next page, or null on the last.")


class Status(BaseModel):
    status: Literal["ok"] = "ok"
