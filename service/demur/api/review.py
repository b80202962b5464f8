"""The routes of the review loop: list decisions, take labels, and report the live error."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool

from demur.api import openapi
from demur.api.access import check_caller, check_reviewer
from demur.api.bodies import validate
from demur.api.monitor import Quality
from demur.api.routes import read_object, service_of
from demur.api.schemas import NO_NUL
from demur.api.service import Service
from demur.decision_ids import earliest_id, is_id_of
from demur.errors import DatabaseError, InputError, LogOffError, UnknownDecisionError, suggestion
from demur.inputs.cells import as_category
from demur.store.records import LoggedDecision

_MAX_ITEMS = 1000

router = APIRouter(responses=openapi.ERRORS)


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    decision_id: str
    label: Annotated[str, Field(max_length=1024, pattern=NO_NUL), BeforeValidator(as_category)]
    new_class: StrictBool = Field(default=False, description="Take a label that the model lacks.")


class Feedbacks(BaseModel):
    """All are stored, or none."""

    model_config = ConfigDict(extra="forbid")

    items: list[Feedback] = Field(max_length=_MAX_ITEMS)


class Stored(BaseModel):
    stored: int


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    abstained: bool | None = None
    audited: bool | None = None
    labelled: bool | None = None
    after: str = Field(default="", pattern="^[0-9a-f]*$", description="The last page's `next`.")
    limit: int = Field(default=100, ge=1, le=_MAX_ITEMS)


class Page(BaseModel):
    decisions: list[LoggedDecision] = Field(description="Oldest first.")
    next: str | None = Field(description="`after` for the next page, or null on the last.")


def _feedback_schema() -> dict[str, Any]:
    one, several = Feedback.model_json_schema(), Feedbacks.model_json_schema()
    del several["$defs"]
    several["properties"]["items"]["items"] = one
    return {"anyOf": [one, several]}


@router.post("/feedback", openapi_extra=openapi.with_body(_feedback_schema()))
async def post_feedback(request: Request) -> Stored:
    """Give decisions their true labels. A later label corrects an earlier one."""
    service = await _reviewed_service(request)
    document = await read_object(request)
    if "items" in document:
        items = {f"items.{n}.": item for n, item in enumerate(validate(Feedbacks, document).items)}
    else:
        items = {"": validate(Feedback, document)}
    for place, item in items.items():
        _check(item, place, service)
    if labels := {item.decision_id: item.label for item in items.values()}:
        await service.storage.call(partial(service.storage.decisions.label, labels))
    return Stored(stored=len(labels))


@router.get("/decisions", openapi_extra=openapi.with_query(Filters))
async def get_decisions(request: Request) -> Page:
    """The decision log. `audited=true&labelled=false` lists the audits that await a label."""
    service = await _reviewed_service(request)
    filters = validate(Filters, dict(request.query_params))
    await service.log.flush()
    wanted = filters.model_dump(exclude={"after", "limit"})
    after = max(filters.after, earliest_id(service.storage.kept_since()))
    read = partial(service.storage.decisions.page, after, filters.limit + 1, **wanted)
    found = await service.storage.call(read, seconds=30)
    page = found[: filters.limit]
    return Page(decisions=page, next=page[-1].decision_id if len(found) > len(page) else None)


@router.get("/quality", openapi_extra=openapi.KEYED)
async def get_quality(request: Request) -> Quality:
    """How much is answered, how often audited answers are wrong, and whether traffic has moved."""
    service = await service_of(request, check_caller)
    if not service.log.is_stuck:
        with suppress(DatabaseError):
            await service.log.flush()
    return await service.monitor.quality()


async def _reviewed_service(request: Request) -> Service:
    service = await service_of(request, check_reviewer)
    if not service.settings.decision_log:
        raise LogOffError("the decision log is off; start the service without --no-decision-log")
    return service


def _check(item: Feedback, place: str, service: Service) -> None:
    if not is_id_of(service.name, item.decision_id):
        raise UnknownDecisionError(f"{place}decision_id: this service made no such decision")
    if item.decision_id < earliest_id(service.storage.kept_since()):
        days = service.settings.retention_days
        raise UnknownDecisionError(f"{place}decision_id: decisions are kept for {days:g} days")
    if not item.new_class and item.label not in service.predictor.classes:
        hint = suggestion(item.label, service.predictor.classes)
        raise InputError(f"{place}label: not a class; add new_class if that is meant, or {hint}")
