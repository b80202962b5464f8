"""The routes. Bodies are read by hand, since FastAPI's own reading trusts the Content-Type."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from demur.api import openapi
from demur.api.access import check_admin, check_caller
from demur.api.bodies import Question, parse_object, read_body, read_questions, validate
from demur.api.schemas import ModelReply, PolicyHistory, PolicyReply, PolicyUpdate, Results, Status
from demur.api.service import Service
from demur.decision import Decision, Failure
from demur.errors import DemurError, NotReadyError, PolicyError
from demur.selection.thresholds import candidates

T = TypeVar("T")

_MAX_POLICY_BYTES = 2**20

router = APIRouter(responses=openapi.ERRORS)


@router.post("/predict", response_model=Decision | Results, openapi_extra=openapi.PREDICT)
async def predict(request: Request) -> Response:
    """Answer or abstain. An abstention is a 200 whose `prediction` is null."""
    service = _service(request)
    settings = service.settings
    check_caller(request.headers, settings)
    asked = await read_questions(
        request,
        max_bytes=settings.max_body_bytes,
        max_instances=min(settings.max_instances, settings.max_queue),
    )
    if isinstance(asked, Question):
        [result] = await _while_connected(request, service.answer([asked]))
        if isinstance(result, DemurError):
            raise result
        return _json(result)
    results: list[Decision | Failure] = []
    answers = await _while_connected(request, service.answer(asked))
    for question, result in zip(asked, answers, strict=True):
        if isinstance(result, DemurError):
            service.metrics.errors.labels(result.code).inc()
            results.append(Failure.of(result, question.id))
        else:
            results.append(result)
    return _json(Results(results=results))


@router.get("/policy", openapi_extra=openapi.KEYED)
async def get_policy(request: Request) -> PolicyReply:
    """The policy in force, and what it does on the calibration data."""
    service = _service(request)
    check_caller(request.headers, service.settings)
    return service.current_policy()


@router.put("/policy", openapi_extra=openapi.PUT_POLICY)
async def put_policy(request: Request) -> PolicyReply:
    """Replace the policy, at once and without a restart. Needs the admin key."""
    service = _service(request)
    check_admin(request.headers, service.settings)
    if request.query_params:
        raise PolicyError("this route takes no query; put dry_run and the rest in the body")
    fields = parse_object(await read_body(request, _MAX_POLICY_BYTES))
    return service.change_policy(validate(PolicyUpdate, fields, PolicyError))


@router.get("/policy/history", openapi_extra=openapi.KEYED)
async def get_policy_history(request: Request) -> PolicyHistory:
    """Every change since the service started. Needs the admin key."""
    service = _service(request)
    check_admin(request.headers, service.settings)
    return PolicyHistory(changes=service.history)


@router.get("/model", openapi_extra=openapi.KEYED)
async def get_model(request: Request) -> ModelReply:
    """The classes, the input that the model takes, its device and its risk-coverage curve."""
    service = _service(request)
    check_caller(request.headers, service.settings)
    bundle = service.predictor.bundle
    return ModelReply(
        name=service.name,
        model_version=bundle.version,
        classes=bundle.manifest.classes,
        input=bundle.manifest.input,
        device=service.predictor.model.device.name,
        calibration_size=len(bundle.calibration),
        risk_coverage=candidates(bundle.calibration),
    )


@router.get("/healthz", summary="Liveness")
@router.get("/readyz", summary="Readiness")
async def probe(request: Request) -> Status:
    """200 while requests can be scored. The port opens only once the model is warm."""
    if not _service(request).batcher.alive:
        raise NotReadyError("the batcher has stopped; restart the service")
    return Status()


@router.get("/metrics", response_class=Response)
async def get_metrics(request: Request) -> Response:
    """Metrics in Prometheus's text format."""
    registry = _service(request).metrics.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/", include_in_schema=False)
async def home() -> Response:
    return RedirectResponse("docs")


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _json(reply: BaseModel) -> Response:
    return Response(reply.model_dump_json(), media_type="application/json")


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Do the work, and drop it if the client leaves first."""
    task = asyncio.create_task(work)
    # The body has been read, so the only message left to come is the disconnect.
    left = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, left], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        left.cancel()
