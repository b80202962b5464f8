"""The calls of the review loop: the decision log, labels, kept inputs and cases."""

import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import httpx

from demur.base.errors import DemurError, InputError
from demur.client.endpoint import Endpoint, Pause, Steps, json_body
from demur.contract.quality import Quality
from demur.contract.review import (
    MAX_ITEMS,
    CaseRequest,
    CaseState,
    CurrentLabel,
    DecisionRecord,
    Explanation,
    Feed,
    Feedback,
    Feedbacks,
    InputsRequest,
    KeptRow,
    LoggedDecision,
    NextCase,
    PackedInputs,
    Page,
    Part,
    ReviewedCases,
    Source,
    Stored,
)
from demur.inputs import plain_value

_POLL_SECONDS = 1

Kept = dict[str, Any] | bytes


def get_decisions(
    endpoint: Endpoint,
    *,
    abstained: bool | None = None,
    audited: bool | None = None,
    labelled: bool | None = None,
    id: str | int | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    after: str | None = None,
    limit: int = 1000,
) -> Steps[list[LoggedDecision]]:
    """The oldest decisions in the log, or those that follow the decision id `after`.

    `id` is the caller's own. A time that names no zone is in UTC.
    """
    filters = {"abstained": abstained, "audited": audited, "labelled": labelled, "id": id}
    found: list[LoggedDecision] = []
    while len(found) < limit:
        count = min(MAX_ITEMS, limit - len(found))
        query = _query(**filters, since=since, until=until, after=after, limit=count)
        page = yield from endpoint.ask("GET", "/decisions", Page, query=query)
        found += page.decisions
        after = page.next
        if after is None:
            break
    return found


def get_decision(endpoint: Endpoint, decision_id: str) -> Steps[DecisionRecord]:
    """One decision, with its policy and every label that it has had."""
    return endpoint.ask("GET", _path(decision_id), DecisionRecord)


def get_label(endpoint: Endpoint, decision_id: str, *, wait: float = 0) -> Steps[str | None]:
    """The person's answer, or None if none has come after `wait` seconds.

    The wait ends early if the case has expired or is lost, as `get_state` tells.
    """
    deadline = time.monotonic() + wait
    while True:
        reply = yield from endpoint.ask("GET", f"{_path(decision_id)}/label", CurrentLabel)
        left = deadline - time.monotonic()
        if reply.state in ("labelled", "expired", "lost") or left <= 0:
            return reply.label
        yield Pause(min(left, _POLL_SECONDS))


def get_state(endpoint: Endpoint, decision_id: str) -> Steps[CaseState]:
    """`pending`, `labelled`, `expired`, `lost`, or `none` for a plain answer."""
    return (yield from endpoint.ask("GET", f"{_path(decision_id)}/label", CurrentLabel)).state


def get_labels(
    endpoint: Endpoint, *, after: str | None = None, limit: int = MAX_ITEMS, wait: float = 0
) -> Steps[Feed]:
    """The labels that have come to stand since `after`, which is the last result's `next`.

    If there are none, this waits up to `wait` seconds for one.
    """
    deadline = time.monotonic() + wait
    while True:
        query = _query(after=after, limit=limit)
        feed = yield from endpoint.ask("GET", "/labels", Feed, query=query)
        left = deadline - time.monotonic()
        if feed.labels or left <= 0:
            return feed
        yield Pause(min(left, _POLL_SECONDS))


def get_input(endpoint: Endpoint, decision_id: str) -> Steps[Kept]:
    """The kept input, as `predict` takes it: a row, or the bytes of an image."""

    def read(reply: httpx.Response) -> Kept:
        return _unpacked(reply.headers.get("content-type", ""), reply.content)

    return endpoint.send("GET", f"{_path(decision_id)}/input", read)


def get_inputs(endpoint: Endpoint, decision_ids: Sequence[str]) -> Steps[list[Kept | None]]:
    """Many kept inputs, in order, with None for each that is not kept."""
    found: list[Kept | None] = []
    while rest := decision_ids[len(found) : len(found) + MAX_ITEMS]:
        body = json_body(InputsRequest, {"decision_ids": rest})
        reply = yield from endpoint.ask("POST", "/review/inputs", PackedInputs, body=body)
        found += [
            _unpacked(each.media_type, each.content) if each else None for each in reply.inputs
        ]
    return found


def delete_input(endpoint: Endpoint, decision_id: str) -> Steps[bool]:
    """Erase a kept input. False while its bytes have yet to leave the database's files."""

    def read(reply: httpx.Response) -> bool:
        if reply.status_code not in (httpx.codes.NO_CONTENT, httpx.codes.ACCEPTED):
            raise ValueError("something else has answered, so the input may still be there")
        return reply.status_code == httpx.codes.NO_CONTENT

    return endpoint.send("DELETE", f"{_path(decision_id)}/input", read)


def get_explanation(endpoint: Endpoint, decision_id: str) -> Steps[list[Part]]:
    """The parts of a kept input that the model's guess rests on, strongest first."""
    return (yield from endpoint.ask("GET", f"{_path(decision_id)}/explanation", Explanation)).parts


def next_case(endpoint: Endpoint, reviewer: str, *, skip: str | None = None) -> Steps[NextCase]:
    """The case that this reviewer holds, or else the oldest that is free."""
    body = json_body(CaseRequest, {"reviewer": reviewer, "skip": skip})
    return endpoint.ask("POST", "/review/next", NextCase, body=body)


def send_feedback(
    endpoint: Endpoint,
    labels: Mapping[Any, object],
    *,
    by: Literal["decision_id", "id"] = "decision_id",
    new_class: bool = False,
    reviewer: str | None = None,
    note: str | None = None,
    assisted: bool = False,
    source: Source = "review",
) -> Steps[int]:
    """Store true labels, by decision id or by your own, and return for how many decisions."""
    if not hasattr(labels, "items"):  # A Series will do, too.
        raise InputError(f"labels is a dictionary of ids and labels, not {type(labels).__name__}")
    shared = {"new_class": new_class, "reviewer": reviewer, "note": note}
    items = [
        {by: plain_value(id), "label": _label(label), "assisted": assisted, "source": source}
        | shared
        for id, label in labels.items()
    ]
    stored = 0
    for start in range(0, len(items), MAX_ITEMS):
        try:
            body = json_body(Feedbacks, {"items": items[start : start + MAX_ITEMS]})
            stored += (yield from endpoint.ask("POST", "/feedback", Stored, body=body)).stored
        except DemurError as error:
            if start:
                error.args = (f"the first {start:,} labels are stored; of the rest, {error}",)
            raise
    return stored


def take_back_label(
    endpoint: Endpoint, decision_id: str, *, reviewer: str | None = None, note: str | None = None
) -> Steps[None]:
    """Undo this reviewer's last label or, with no name, the last of all."""
    fields = {"decision_id": decision_id, "label": None, "reviewer": reviewer, "note": note}
    # The key makes it safe to send again.
    body = json_body(Feedback, fields | {"key": secrets.token_hex(16)})
    yield from endpoint.ask("POST", "/feedback", Stored, body=body)


def get_reviewed_cases(
    endpoint: Endpoint,
    *,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    complete: bool = False,
) -> Steps[ReviewedCases]:
    """The labelled cases whose inputs are kept, with the weights that `demur export` writes."""
    query = _query(since=since, until=until, complete=complete)
    return endpoint.ask("GET", "/review/export", ReviewedCases, query=query)


def get_quality(endpoint: Endpoint) -> Steps[Quality]:
    """Live coverage, the audited error and the reviewers' backlog."""
    return endpoint.ask("GET", "/quality", Quality)


def _unpacked(media_type: str, content: bytes) -> Kept:
    if media_type.startswith("image/"):
        return content
    return KeptRow.model_validate_json(content).features


def _label(value: object) -> object:
    """A data frame's empty cell is refused, since as a null it would take a label back."""
    label = plain_value(value)
    return "" if label is None else label


def _query(**wanted: object) -> dict[str, object]:
    return {name: plain_value(value) for name, value in wanted.items() if value is not None}


def _path(decision_id: str) -> str:
    if not (isinstance(decision_id, str) and decision_id.isascii() and decision_id.isalnum()):
        raise InputError("that is no decision_id; for one of your own ids, use get_decisions(id=)")
    return f"/decisions/{decision_id}"
