"""The reply of `GET /quality`: the promise, traffic, audits and the reviewers' backlog."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, Field

from demur.contract.promise import Promise
from demur.contract.review import Confusion, Reviewer


@dataclass(frozen=True)
class AuditedError:
    """The error and its 95% interval are null, for unknown, until an audit is labelled."""

    error: float | None
    lower: float | None
    upper: float | None
    sampled: int
    labelled: int
    pending: int
    # Pending, and late or passed over. The interval allows for any label that they may get.
    overdue: int = 0
    assisted: int = 0  # Labelled by someone who had seen the model's guess.


class RisenWarning(BaseModel):
    """A warning that recent inputs get more often than the calibration cases did."""

    field: str
    code: str
    share: float = Field(description="Of the recent inputs.")


class Traffic(BaseModel):
    """The last 1,000 decisions. A figure is null until there are enough of them."""

    decisions: int
    coverage: float | None
    fixed_threshold_coverage: float | None = Field(description="Had the policy not been adaptive.")
    target_reachable: bool = Field(
        description="False when an adaptive policy's abstentions are used up by other reasons."
    )
    expected_error: float | None = Field(description="The answers' mean chance of being wrong.")
    decisions_per_day: float | None = Field(
        default=None, description="Over the last day, or since the service started."
    )
    under_earlier_policy: int = Field(default=0, description="How many of the decisions.")
    unfamiliar: float | None = Field(default=None, description="Their share of the inputs.")
    drift: float | None = Field(description="Of the U-Scores from calibration, from 0 to 1.")
    has_drifted: bool | None = Field(default=None, description="Whether that is beyond chance.")
    risen_warnings: list[RisenWarning] = Field(default=[], description="Commonest first.")


class AuditedClass(BaseModel):
    """One true class, as labels show it. The three counts are of labels, and the rest estimates."""

    right: int = Field(description="Among audited answers.")
    wrong: int = Field(description="Among audited answers.")
    referred: int = Field(description="Referrals that a person has labelled.")
    shares: dict[str, float] | None = Field(
        description="Of all its inputs: `right`, `wrong` and `referred`. The estimates are null "
        "until both audits and referrals have labels."
    )
    miss: float | None = Field(description="The share answered with another label.")
    lower: float | None = Field(description="Of the miss rate's 95% interval.")
    upper: float | None


class Audits(BaseModel):
    model_version: str
    policy_version: int | None = Field(description="Null for all of the model's together.")
    audited: AuditedError


class Backlog(BaseModel):
    """The referrals and audits that await a reviewer."""

    cases: int
    oldest: datetime | None = Field(description="When the one that has waited longest was made.")
    expired: int = Field(default=0, description="Cases that got no label in time, ever.")
    lost: int = Field(default=0, description="Cases that could not be stored, ever.")
    is_full: bool = Field(default=False, description="Whether kept inputs are at 95% of the limit.")


class Quality(BaseModel):
    promise: Promise | None = Field(default=None, description="Null if the policy names no rate.")
    traffic: Traffic
    audited: AuditedError = Field(description="Under the model and the policy in force.")
    audited_last_day: AuditedError = Field(description="Those of them from the last 24 hours.")
    classes: dict[str, AuditedClass] = Field(default={}, description="`audited`, by true class.")
    history: list[Audits] = Field(description="For every model, and each of its policies.")
    backlog: Backlog | None = Field(default=None, description="Null until it has been counted.")
    counted_at: datetime | None = Field(
        description="Of the audits. Null until they have been counted under the policy in force."
    )
    reviewers: list[Reviewer] | None = Field(default=None, description="With the review key.")
    confusions: list[Confusion] | None = Field(default=None, description="With the review key.")
