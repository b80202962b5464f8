"""The routes under `/v2`."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from fastapi import APIRouter, Request, Response
from starlette.types import Scope

from demur.base.errors import UnknownModelError
from demur.contract import open_inference as messages
from demur.contract.decision import Decision
from demur.engine.engine import Engine
from demur.server import openapi
from demur.server.access import check_caller, engine_for
from demur.server.bodies import json_limits
from demur.server.exchange import Exchange
from demur.server.open_inference.inputs import input_metadata, read_tensors, split_body
from demur.server.open_inference.outputs import output_metadata, render, wanted_outputs

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

router = APIRouter(
    prefix="/v2",
    tags=["Open Inference Protocol"],
    responses={
        status: reply | {"model": messages.ProtocolError}
        for status, reply in openapi.ERRORS.items()
    },
)


def is_protocol_request(scope: Scope) -> bool:
    path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
    return f"{path}/".startswith(f"{router.prefix}/")


def _model_route(
    method: str, suffix: str, described: dict[str, Any], **options: Any
) -> Callable[[Endpoint], Endpoint]:
    """Add a route both with and without the model's version."""
    paths = {"/models/{name}": ["name"], "/models/{name}/versions/{version}": ["name", "version"]}

    def add(endpoint: Endpoint) -> Endpoint:
        for path, names in paths.items():
            extra = described | openapi.with_path(names)
            router.add_api_route(
                path + suffix, endpoint, methods=[method], openapi_extra=extra, **options
            )
        return endpoint

    return add


@router.get("")
async def server_metadata(request: Request) -> messages.ServerMetadata:
    return messages.ServerMetadata(version=request.app.version)


@router.get("/health/live")
async def server_live(request: Request) -> messages.ServerLive:
    request.app.engine.check_alive()
    return messages.ServerLive()


@router.get("/health/ready")
async def server_ready(request: Request) -> messages.ServerReady:
    request.app.engine.check_alive()
    return messages.ServerReady()


@_model_route("GET", "/ready", {})
async def model_ready(request: Request) -> messages.ModelReady:
    engine: Engine = request.app.engine
    _check_model(request, engine)
    engine.check_alive()
    return messages.ModelReady(name=engine.name)


@_model_route("GET", "", openapi.KEYED)
async def model_metadata(request: Request) -> messages.ModelMetadata:
    """The tensors that the model takes and gives. Its name is the service's."""
    engine = await engine_for(request, check_caller)
    _check_model(request, engine)
    return messages.ModelMetadata(
        name=engine.name,
        versions=[engine.deployment.model.version],
        inputs=input_metadata(engine.deployment.model.schema),
        outputs=output_metadata(),
    )


@_model_route(
    "POST",
    "/infer",
    openapi.with_body(openapi.inlined(messages.InferenceRequest)),
    response_model=messages.InferenceResponse,
)
async def infer(request: Request) -> Response:
    """Answer or abstain, as `POST /predict` does. One bad element fails the whole request."""
    engine = await engine_for(request, check_caller)
    _check_model(request, engine)
    engine.admission.check()
    with Exchange(request.scope, request.receive, engine.admission) as exchange:
        body = await exchange.read_compressed_body(engine.settings.max_body_bytes)
        _check_model(request, engine)  # It may have been reloaded while the body came.
        limits, schema = json_limits(engine), engine.deployment.model.schema
        json_length = request.headers.get(messages.JSON_LENGTH_HEADER)
        asked, binary = split_body(body, json_length, schema, limits)
        wanted = wanted_outputs(asked)
        requests = read_tensors(asked, binary, schema, limits)
        decisions = await engine.decide(requests, all_or_none=True)
    return render(engine, asked.id, wanted, cast(list[Decision], decisions))


def _check_model(request: Request, engine: Engine) -> None:
    """The messages name neither, since a probe needs no key."""
    if request.path_params["name"] != engine.name:
        raise UnknownModelError("no model has this name; use the `name` from GET /model")
    if request.path_params.get("version") not in (None, engine.deployment.model.version):
        raise UnknownModelError(
            "the model has no such version; leave it out, or take it from the model's metadata"
        )
