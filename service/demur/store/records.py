"""What the store takes and gives. The HTTP replies are these same models."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from demur.selection.policy import Policy

# SQLite keeps no zone, and PostgreSQL answers in its own.
_Time = Annotated[
    datetime, AfterValidator(lambda t: t.astimezone(UTC) if t.tzinfo else t.replace(tzinfo=UTC))
]


class Effective(BaseModel):
    """What the policy does on the calibration data. Errors are null when nothing is answered."""

    threshold: float
    expected_coverage: float
    expected_error: float | None
    error_bound: float | None = Field(description="Also null under an adaptive policy.")
    certified: bool = Field(description="Whether the threshold was chosen to meet `max_error`.")
    model_version: str


class PolicyState(BaseModel):
    policy: Policy
    version: int
    effective: Effective


class PolicyChange(PolicyState):
    time: _Time
    author: str | None
    note: str | None


class LoggedDecision(BaseModel):
    """A decision as the log keeps it, with its label if one has come."""

    decision_id: str
    id: str | None
    time: _Time
    input_hash: str = Field(description="Equal for inputs that the model cannot tell apart.")
    prediction: str | None
    abstained: bool
    reason: str | None
    best_candidate: str
    u_score: float | None
    mc_variance: float | None
    confidence: float | None
    threshold: float
    audit: bool
    audit_probability: float | None = Field(description="Null unless it was drawn for audit.")
    model_version: str
    policy_version: int
    label: str | None
