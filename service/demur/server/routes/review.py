"""The routes of the review loop: cases, labels, the decision log and the live error."""

from collections.abc import Callable
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from starlette.types import Scope

from demur.base.errors import InputError, LogOffError
from demur.contract.quality import Quality
from demur.contract.review import (
    CaseRequest,
    CurrentLabel,
    DecisionRecord,
    Explanation,
    ExportQuery,
    Feed,
    Feedback,
    Feedbacks,
    FeedQuery,
    Filters,
    Guess,
    GuessRequest,
    InputsRequest,
    KeptRow,
    NextCase,
    PackedInputs,
    Page,
    ReviewedCases,
    SignedIn,
    Stored,
)
from demur.engine.review_desk import ReviewDesk
from demur.engine.settings import Settings
from demur.server import openapi
from demur.server.access import (
    check_admin,
    check_caller,
    check_reviewer,
    engine_for,
    is_reviewer,
    reviewer_name,
)
from demur.server.bodies import read_object, validate

router = APIRouter(responses=openapi.ERRORS)

_FEEDBACK_SCHEMA = {"anyOf": [openapi.inlined(Feedback), openapi.inlined(Feedbacks)]}
_IMAGE = {"schema": {"type": "string", "format": "binary"}}
_INPUT_TYPES = {
    "application/json": {"schema": openapi.inlined(KeptRow)},
    "image/jpeg": _IMAGE,
    "image/png": _IMAGE,
}
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@router.post("/review/next", openapi_extra=openapi.with_body(openapi.inlined(CaseRequest)))
async def next_case(request: Request) -> NextCase:
    """The oldest referral or audit that nobody holds. It is this reviewer's for five minutes."""
    desk, asked = await _desk(request), validate(CaseRequest, await read_object(request))
    return await desk.next_case(asked, _named(request, asked.reviewer))


@router.post("/review/guess", openapi_extra=openapi.with_body(openapi.inlined(GuessRequest)))
async def get_guess(request: Request) -> Guess:
    """The model's guess, without any label. This reviewer's label will then be `assisted`."""
    desk, asked = await _desk(request), validate(GuessRequest, await read_object(request))
    return await desk.guess(asked.decision_id, _named(request, asked.reviewer))


@router.get("/review/reviewer", openapi_extra=openapi.KEYED)
async def get_reviewer(request: Request) -> SignedIn:
    """The name that a signing-in proxy gives."""
    await _desk(request)
    return SignedIn(reviewer=_name(request, None))


@router.post("/feedback", openapi_extra=openapi.with_body(_FEEDBACK_SCHEMA))
async def post_feedback(request: Request) -> Stored:
    """Give decisions their true labels. A later label corrects an earlier one, and both stay."""
    desk, document = await _desk(request), await read_object(request)
    if "items" in document:
        items = {f"items.{n}.": item for n, item in enumerate(validate(Feedbacks, document).items)}
    else:
        items = {"": validate(Feedback, document)}
    for item in items.values():
        item.reviewer = _name(request, item.reviewer)
    return Stored(stored=await desk.label(items))


@router.get("/labels", openapi_extra=openapi.with_query(FeedQuery))
async def get_labels(request: Request) -> Feed:
    """Each label as it comes to stand. A correction comes again, and an undo as a null."""
    desk = await _desk(request)
    return await desk.feed(validate(FeedQuery, dict(request.query_params)))


@router.get("/review/export", openapi_extra=openapi.with_query(ExportQuery))
async def get_reviewed_cases(request: Request) -> ReviewedCases:
    """The labelled cases whose inputs are kept, with their weights. `demur export` calls it."""
    desk = await _desk(request)
    return await desk.reviewed(validate(ExportQuery, dict(request.query_params)))


@router.post("/review/inputs", openapi_extra=openapi.with_body(openapi.inlined(InputsRequest)))
async def get_inputs(request: Request, response: Response) -> PackedInputs:
    """Many kept inputs at once."""
    desk, asked = await _desk(request), validate(InputsRequest, await read_object(request))
    response.headers.update(_PRIVATE)
    return await desk.inputs(asked.decision_ids)


@router.get("/decisions", openapi_extra=openapi.with_query(Filters))
async def get_decisions(request: Request) -> Page:
    """The decision log. `audited=true&labelled=false` lists the audits that await a label."""
    desk = await _desk(request)
    return await desk.page(validate(Filters, dict(request.query_params)))


@router.get("/decisions/{decision_id}", openapi_extra=openapi.KEYED)
async def get_decision(request: Request, decision_id: str) -> DecisionRecord:
    """One decision, with its policy and every label that it has had."""
    return await (await _desk(request)).record(decision_id)


@router.get("/decisions/{decision_id}/label", openapi_extra=openapi.KEYED)
async def get_label(request: Request, decision_id: str) -> CurrentLabel:
    """The person's answer, for the caller who waits for it."""
    desk = await _desk(request, check_caller)
    return await desk.current_label(decision_id)


@router.get(
    "/decisions/{decision_id}/input",
    response_class=Response,
    responses={200: {"content": _INPUT_TYPES}},
    openapi_extra=openapi.KEYED,
)
async def get_input(request: Request, decision_id: str) -> Response:
    """The kept input: `{"features": {...}}`, or an image."""
    kept = await (await _desk(request)).input(decision_id)
    return Response(kept.content, media_type=kept.media_type, headers=_PRIVATE)


@router.delete(
    "/decisions/{decision_id}/input",
    status_code=HTTPStatus.NO_CONTENT,
    responses={202: {"description": "Its bytes will leave the files once a long read has ended."}},
    openapi_extra=openapi.KEYED,
)
async def delete_input(request: Request, decision_id: str) -> Response:
    """Erase a kept input. The decision and its labels stay. Needs the admin key."""
    is_done = await (await _desk(request, check_admin)).erase_input(decision_id)
    return Response(status_code=HTTPStatus.NO_CONTENT if is_done else HTTPStatus.ACCEPTED)


@router.get("/decisions/{decision_id}/explanation", openapi_extra=openapi.KEYED)
async def get_explanation(request: Request, decision_id: str) -> Explanation:
    """The columns, words or regions of a kept input that the model's guess rests on."""
    return await (await _desk(request)).explain(decision_id)


@router.get("/quality", openapi_extra=openapi.KEYED)
async def get_quality(request: Request) -> Quality:
    """How much is answered, how often audited answers are wrong, and whether traffic has moved."""
    sees_people = is_reviewer(request.scope, request.app.engine.settings)
    engine = await engine_for(request, None if sees_people else check_caller)
    quality = await engine.monitor.quality()
    team = await engine.desk.team() if sees_people else None
    return quality.model_copy(update=dict(team)) if team else quality


def _name(request: Request, given: str | None) -> str | None:
    return reviewer_name(request.scope, request.app.engine.settings, given)


def _named(request: Request, given: str | None) -> str:
    if name := _name(request, given):
        return name
    raise InputError("reviewer: a name is needed")


async def _desk(
    request: Request, check: Callable[[Scope, Settings], None] = check_reviewer
) -> ReviewDesk:
    engine = await engine_for(request, check)
    if not engine.settings.decision_log:
        raise LogOffError("the decision log is off; start the service without --no-decision-log")
    return engine.desk
