"""The result for one input, the same in Python, on the command line and over HTTP."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from demur.base.errors import DemurError
from demur.inputs import InputWarning


class Candidate(BaseModel):
    """A class and its calibrated probability."""

    model_config = ConfigDict(frozen=True)

    label: str
    probability: float | None


def _is_none(value: object) -> bool:
    return value is None


class Decision(BaseModel):
    """An answer or an abstention, with the scores behind it. A non-finite score is null."""

    model_config = ConfigDict(frozen=True)

    id: str | None = Field(description="The caller's id for the input.")
    decision_id: str
    prediction: str | None = Field(
        description="The label, or null on abstention. Under `costs`, not always the likeliest."
    )
    abstained: bool
    reason: str | None = Field(
        description="Null on an answer, else `invalid_score`, `always_review`, `unfamiliar`, "
        "`possible_miss`, `uncertain` or `guarded`. Accept new values."
    )
    u_score: float | None = Field(description="The probability that the best candidate is wrong.")
    mc_variance: float | None = Field(
        description="The variance of the class probabilities under dropout, summed over classes."
    )
    confidence: float | None = Field(description="The best candidate's probability.")
    candidates: list[Candidate] = Field(description="At most five classes, best first.")
    threshold: float = Field(description="The highest U-Score that the policy answers.")
    audit: bool = Field(default=False, description="Whether this answer was drawn for checking.")
    queued: bool | None = Field(
        default=None,
        description="Under --keep-inputs, for a referral or an audit: whether it is safely stored.",
    )
    warnings: list[InputWarning]
    model_version: str
    policy_version: int
    probabilities: dict[str, float | None] | None = Field(
        default=None, exclude_if=_is_none, description="With `details`: every class."
    )
    instance_weight: float | None = Field(
        default=None, exclude_if=_is_none, description="With `details`: ReVaR's raw weight g(x)."
    )


class ErrorDetail(BaseModel):
    """A stable code, and a message that names the field and the cause."""

    code: str
    message: str


class Failure(BaseModel):
    """Stands in the place of a decision when one input of several is bad."""

    id: str | None
    error: ErrorDetail

    @classmethod
    def of(cls, error: DemurError, id: str | None) -> Self:
        return cls(id=id, error=ErrorDetail(code=error.code, message=str(error)))


class ErrorReply(BaseModel):
    error: ErrorDetail
