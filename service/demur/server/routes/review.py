"""The routes of the review loop: cases, labels, the decision log and the live error."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from pydantic import BeforeValidator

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
from demur.server.access import (
    check_admin,
    check_caller,
    check_caller_or_reviewer,
    check_reviewer,
    is_reviewer,
    reviewer_name,
)
from demur.server.routing import Served, router_for

reviewer = router_for(check_reviewer)
caller = router_for(check_caller)
admin = router_for(check_admin)
watcher = router_for(check_caller_or_reviewer)
routers = reviewer, caller, admin, watcher

_IMAGE = {"schema": {"type": "string", "format": "binary"}}
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


async def _desk(engine: Served) -> ReviewDesk:
    if not engine.settings.decision_log:
        raise LogOffError("the decision log is off; start the service without --no-decision-log")
    return engine.desk


def _in_its_form(body: dict[str, object]) -> Feedback | Feedbacks:
    """So that a refusal speaks only of the form that was meant."""
    return (Feedbacks if "items" in body else Feedback).model_validate(body)


Desk = Annotated[ReviewDesk, Depends(_desk)]
Labels = Annotated[Feedback | Feedbacks, BeforeValidator(_in_its_form)]


@reviewer.post("/review/next")
async def next_case(desk: Desk, asked: CaseRequest, request: Request) -> NextCase:
    """The oldest referral or audit that nobody holds. It is this reviewer's for five minutes."""
    return await desk.next_case(asked, _named(request, asked.reviewer))


@reviewer.post("/review/guess")
async def get_guess(desk: Desk, asked: GuessRequest, request: Request) -> Guess:
    """The model's guess, without any label. This reviewer's label will then be `assisted`."""
    return await desk.guess(asked.decision_id, _named(request, asked.reviewer))


@reviewer.get("/review/reviewer", dependencies=[Depends(_desk)])
async def get_reviewer(request: Request) -> SignedIn:
    """The name that a signing-in proxy gives."""
    return SignedIn(reviewer=_name(request, None))


@reviewer.post("/feedback")
async def post_feedback(desk: Desk, given: Labels, request: Request) -> Stored:
    """Give decisions their true labels. A later label corrects an earlier one, and both stay."""
    if isinstance(given, Feedbacks):
        items = {f"items.{n}.": item for n, item in enumerate(given.items)}
    else:
        items = {"": given}
    for item in items.values():
        item.reviewer = _name(request, item.reviewer)
    return Stored(stored=await desk.label(items))


@reviewer.get("/labels")
async def get_labels(desk: Desk, query: Annotated[FeedQuery, Query()]) -> Feed:
    """Each label as it comes to stand. A correction comes again, and an undo as a null."""
    return await desk.feed(query)


@reviewer.get("/review/export")
async def get_reviewed_cases(desk: Desk, query: Annotated[ExportQuery, Query()]) -> ReviewedCases:
    """The labelled cases whose inputs are kept, with their weights. `demur export` calls it."""
    return await desk.reviewed(query)


@reviewer.post("/review/inputs")
async def get_inputs(desk: Desk, asked: InputsRequest, response: Response) -> PackedInputs:
    """Many kept inputs at once."""
    response.headers.update(_PRIVATE)
    return await desk.inputs(asked.decision_ids)


@reviewer.get("/decisions")
async def get_decisions(desk: Desk, filters: Annotated[Filters, Query()]) -> Page:
    """The decision log. `audited=true&labelled=false` lists the audits that await a label."""
    return await desk.page(filters)


@reviewer.get("/decisions/{decision_id}")
async def get_decision(desk: Desk, decision_id: str) -> DecisionRecord:
    """One decision, with its policy and every label that it has had."""
    return await desk.record(decision_id)


@caller.get("/decisions/{decision_id}/label")
async def get_label(desk: Desk, decision_id: str) -> CurrentLabel:
    """The person's answer, for the caller who waits for it."""
    return await desk.current_label(decision_id)


@reviewer.get(
    "/decisions/{decision_id}/input",
    response_class=Response,
    responses={200: {"model": KeptRow, "content": {"image/jpeg": _IMAGE, "image/png": _IMAGE}}},
)
async def get_input(desk: Desk, decision_id: str) -> Response:
    """The kept input: `{"features": {...}}`, or an image."""
    kept = await desk.input(decision_id)
    return Response(kept.content, media_type=kept.media_type, headers=_PRIVATE)


@admin.delete(
    "/decisions/{decision_id}/input",
    status_code=HTTPStatus.NO_CONTENT,
    responses={202: {"description": "Its bytes will leave the files once a long read has ended."}},
)
async def delete_input(desk: Desk, decision_id: str) -> Response:
    """Erase a kept input. The decision and its labels stay. Needs the admin key."""
    is_done = await desk.erase_input(decision_id)
    return Response(status_code=HTTPStatus.NO_CONTENT if is_done else HTTPStatus.ACCEPTED)


@reviewer.get("/decisions/{decision_id}/explanation")
async def get_explanation(desk: Desk, decision_id: str) -> Explanation:
    """The columns, words or regions of a kept input that the model's guess rests on."""
    return await desk.explain(decision_id)


@watcher.get("/quality")
async def get_quality(engine: Served, request: Request) -> Quality:
    """Whether the promise holds, how much is answered, and whether traffic has moved."""
    quality = await engine.monitor.quality()
    team = await engine.desk.team() if is_reviewer(request.scope, engine.settings) else None
    return quality.model_copy(update=dict(team)) if team else quality


def _name(request: Request, given: str | None) -> str | None:
    return reviewer_name(request.scope, request.app.engine.settings, given)


def _named(request: Request, given: str | None) -> str:
    if name := _name(request, given):
        return name
    raise InputError("reviewer: a name is needed")
