"""The requests and replies of the review loop: logged decisions, their labels, and cases."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from demur.contract.closed import Closed
from demur.contract.decision import Candidate
from demur.contract.policy import NO_NUL, Author, Note, Policy, Time
from demur.inputs import InputSchema, InputWarning, as_category

MAX_ITEMS = 1000  # Of labels in one request, and of decisions in one page.

Source = Literal["review", "complaint"]
# Why a reviewed case has no weight: no answers were audited at the time, cases of that time are
# unlabelled, it lies outside the span that has the weights, or only a complaint gave it a label.
Mark = Literal["no_audits", "backlog", "outside", "complaint"]
CaseState = Literal["pending", "labelled", "expired", "lost", "none"]


class LoggedDecision(BaseModel):
    """A decision as the log keeps it, with its label if one has come."""

    decision_id: str
    id: str | None
    time: Time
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
    guard: int | None = Field(description="The number of the guard's rule, if one made it.")
    repeat_of: str | None = Field(description="The earlier case with this id and this input.")
    label: str | None


class GivenLabel(BaseModel):
    """One entry in a decision's history."""

    label: str | None = Field(description="Null where a label was taken back.")
    reviewer: str | None
    note: str | None
    source: Source
    assisted: bool
    time: Time


class DecisionRecord(LoggedDecision):
    """All that is known of one decision, apart from its input."""

    candidates: list[Candidate] | None = Field(description="Kept for referrals and audits alone.")
    warnings: list[InputWarning] | None = Field(description="Null if they are not on record.")
    policy: Policy | None = Field(description="The one that it was made under.")
    labels: list[GivenLabel] = Field(description="Every label that it has had, oldest first.")


class CurrentLabel(BaseModel):
    label: str | None = Field(description="Null until a person has given one.")
    state: CaseState = Field(description="`none` for a plain answer.")


class StandingLabel(BaseModel):
    """The label that a decision has from `time` on."""

    decision_id: str
    id: str | None
    label: str | None = Field(description="Null where it was taken back, and none is left.")
    reviewer: str | None
    time: Time


class FeedQuery(Closed):
    after: str = Field(default="", pattern="^[0-9]{0,18}$", description="The last reply's `next`.")
    limit: int = Field(default=100, ge=1, le=MAX_ITEMS)


class Feed(BaseModel):
    labels: list[StandingLabel] = Field(description="In the order in which they came to stand.")
    next: str = Field(description="`after` for the next request, even if there are no labels.")


def _as_label(value: object) -> str | None:
    """Null alone takes a label back. An empty cell that was sent on must not."""
    label = as_category(value)
    if label is None and value is not None:
        raise ValueError("it is empty")
    return label


def _as_id(value: object) -> object:
    return str(value) if type(value) is int else value


class Feedback(Closed):
    decision_id: str | None = None
    id: Annotated[
        Annotated[str, Field(min_length=1, max_length=1024)] | None, BeforeValidator(_as_id)
    ] = Field(default=None, description="The caller's id, in place of `decision_id`.")
    label: Annotated[
        Annotated[str, Field(max_length=1024, pattern=NO_NUL)] | None, BeforeValidator(_as_label)
    ] = Field(description="Null takes back the reviewer's own label or, with no name, the last.")
    new_class: StrictBool = Field(default=False, description="Take a label that the model lacks.")
    reviewer: Author | None = None
    note: Note | None = None
    source: Source = Field(default="review", description="A complaint settles no audit.")
    assisted: StrictBool = Field(default=False, description="Whether the model's guess was seen.")
    key: Author | None = Field(default=None, description="A decision takes each key only once.")

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.decision_id is None) == (self.id is None):
            raise ValueError("give either decision_id or id")
        return self


class Feedbacks(Closed):
    """All are stored, or none."""

    items: list[Feedback] = Field(max_length=MAX_ITEMS, fail_fast=True)


class Stored(BaseModel):
    stored: int


class Period(Closed):
    """A time that names no zone is in UTC."""

    since: Time | None = Field(default=None, description="Decisions made at this time or later.")
    until: Time | None = Field(default=None, description="Decisions made before this time.")


class ExportQuery(Period):
    complete: bool = Field(default=False, description="Weigh the newest complete span alone.")


class Filters(Period):
    id: str | None = Field(default=None, max_length=1024, description="The caller's id.")
    abstained: bool | None = None
    audited: bool | None = None
    labelled: bool | None = None
    after: str = Field(default="", pattern="^[0-9a-f]*$", description="The last page's `next`.")
    limit: int = Field(default=100, ge=1, le=MAX_ITEMS)


class Page(BaseModel):
    decisions: list[LoggedDecision] = Field(description="Oldest first.")
    next: str | None = Field(description="`after` for the next page, or null on the last.")


class Asker(Closed):
    reviewer: Author | None = Field(
        default=None, min_length=1, description="Needless where a signing-in proxy gives the name."
    )


class CaseRequest(Asker):
    skip: str | None = Field(default=None, description="A `decision_id` to leave to others.")
    holding: str | Annotated[list[str], Field(max_length=20)] | None = Field(
        default=None, description="One case or several to hold on to, while asking for one more."
    )

    @property
    def held(self) -> list[str]:
        return [self.holding] if isinstance(self.holding, str) else self.holding or []


class SignedIn(BaseModel):
    reviewer: str | None = Field(description="Null unless a signing-in proxy names reviewers.")


class GuessRequest(Asker):
    decision_id: str


class Guess(BaseModel):
    """What the model made of a case. Whoever has asked for it gives an `assisted` label."""

    candidates: list[Candidate]
    reason: str | None
    warnings: list[InputWarning]


class Case(BaseModel):
    """A referral or an audit. Nothing here tells which, or what the model guessed."""

    decision_id: str
    id: str | None
    time: Time
    assisted: bool = Field(
        default=False,
        exclude_if=lambda assisted: not assisted,
        description="Present once this reviewer has asked for the model's guess.",
    )


class NextCase(BaseModel):
    case: Case | None = Field(description="Null if none is free.")
    classes: list[str] = Field(description="The model's, then others in the order of their adding.")
    remaining: int = Field(description="The cases that await a label, this one included.")
    target: str | None = Field(default=None, description="What the classes are values of.")
    held: list[str] = Field(default=[], description="Those of `holding` that are still theirs.")


class KeptRow(BaseModel):
    features: dict[str, Any]
    cut: list[str] = Field(default=[], description="The columns whose ends were not kept.")


class Part(BaseModel):
    """A column, a word or a region of an input, and how much the model's guess rests on it."""

    part: str
    effect: float = Field(description="How far the best candidate's probability falls without it.")
    box: tuple[float, float, float, float] | None = Field(
        default=None,
        exclude_if=lambda box: box is None,
        description="Of a region: left, top, right and bottom, as shares of the image.",
    )
    column: str | None = Field(
        default=None, exclude_if=lambda column: column is None, description="Of a word."
    )


class Explanation(BaseModel):
    parts: list[Part] = Field(description="Strongest first.")


class ReviewedCase(BaseModel):
    decision_id: str = Field(pattern="^[0-9a-f]+$")  # It becomes a file's name.
    id: str | None
    time: Time
    model_version: str
    best_candidate: str
    label: str
    weight: float | Mark = Field(description="The inputs that it stands for, or why none is known.")


class Span(BaseModel):
    """An unbroken time in which every referral and audit has a label."""

    first: Time
    last: Time
    cases: int


class ReviewedCases(BaseModel):
    """What `demur export` writes, apart from the inputs."""

    input: InputSchema
    cases: list[ReviewedCase] = Field(description="Those with a label and a kept input.")
    span: Span | None = Field(default=None, description="The newest that is a fair sample.")


class InputsRequest(Closed):
    decision_ids: list[str] = Field(max_length=MAX_ITEMS, fail_fast=True)


class PackedInput(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    media_type: str
    content: bytes = Field(description="In URL-safe base64.")


class PackedInputs(BaseModel):
    inputs: list[PackedInput | None] = Field(
        description="For as many of the ids as fit in a reply, in order. Null if none is kept."
    )


class Reviewer(BaseModel):
    reviewer: str
    labels: int
    seconds_per_label: float | None = Field(description="The median, breaks apart.")
    compared: int = Field(description="How often another person has labelled the same case.")
    agreement: float | None = Field(description="The share of those times that they agreed.")


class Confusion(BaseModel):
    """Two classes that different people gave to one case."""

    labels: tuple[str, str]
    cases: int


class Team(BaseModel):
    reviewers: list[Reviewer] = Field(description="Most labels first.")
    confusions: list[Confusion] = Field(description="The ten commonest.")
