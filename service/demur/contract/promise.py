"""`promise`, in `GET /policy` and `/quality`: whether reviewers' labels bear the targets out."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

PromiseState = Literal["holding", "unwatched", "tightened", "broken"]


class AuditedSpan(BaseModel):
    """A target's rate over the audits since the span before, with its 95% interval."""

    time: datetime = Field(description="Of the span's last decision.")
    audits: int
    audited: float
    lower: float
    upper: float


class PromisedTarget(BaseModel):
    """One rate that the policy names. The figures are null until there are labels for them."""

    target: Literal["max_error", "max_miss"]
    label: str | None = Field(description="The protected class, under `max_miss`.")
    limit: float
    audits: int = Field(description="The recent labelled audits behind the figures.")
    audited: float | None
    lower: float | None = Field(description="Of the 95% interval.")
    upper: float | None
    alarm: bool = Field(default=False, description="Whether the labels contradict the limit.")
    history: list[AuditedSpan] = Field(default=[], description="Oldest first; at most 20.")


class Promise(BaseModel):
    state: PromiseState = Field(
        description="`holding`: recent audits agree. `unwatched`: too few are labelled to tell. "
        "`tightened`: the guard refers more than the certified rule. `broken`: the audits "
        "contradict a target, and the guard is off or cannot help."
    )
    since: datetime = Field(description="When this state began.")
    targets: list[PromisedTarget]
    note: str = Field(description="Why the state is what it is and what to do, for people.")
    reviewers_may_err: bool = Field(
        default=False, description="Whether referring more has failed to lower the audited error."
    )
    held_back: float = Field(
        default=0, description="The share of inputs that the guard refers as `guarded`."
    )
    audit_rate: float = Field(description="In force. The guard raises it as coverage falls.")
    certified_at: datetime = Field(description="When these limits were certified on this model.")
    certified_cases: int = Field(description="On how many calibration cases.")
