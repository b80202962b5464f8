"""The routes under `/v2`."""

import re
from collections.abc import Mapping
from typing import cast

from fastapi import Request, Response
from starlette.types import Scope

from demur.base.errors import UnknownModelError
from demur.contract import open_inference as messages
from demur.contract.decision import Decision
from demur.engine.engine import Engine
from demur.server.access import check_caller
from demur.server.bodies import json_limits
from demur.server.exchange import Exchange
from demur.server.open_inference.inputs import read_tensors, split_body
from demur.server.open_inference.outputs import OUTPUTS, render, wanted_outputs
from demur.server.routing import Served, current_engine, router_for

_PREFIX = "/v2"
_PATH = {"in": "path", "required": True, "schema": {"type": "string"}}
_JSON = {"application/json": {"schema": {"$ref": "#/components/schemas/InferenceRequest"}}}

probe = router_for(None, error_reply=messages.ProtocolError)
caller = router_for(check_caller, error_reply=messages.ProtocolError)
routers = caller, probe


def is_protocol_request(scope: Scope) -> bool:
    path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
    return f"{path}/".startswith(f"{_PREFIX}/")


@caller.get(_PREFIX)
async def server_metadata(request: Request) -> messages.ServerMetadata:
    return messages.ServerMetadata(version=request.app.version)


@probe.get(f"{_PREFIX}/health/live")
async def server_live(request: Request) -> messages.ServerLive:
    request.app.engine.check_alive()
    return messages.ServerLive()


@probe.get(f"{_PREFIX}/health/ready")
async def server_ready(request: Request) -> messages.ServerReady:
    request.app.engine.check_alive()
    return messages.ServerReady()


async def model_ready(request: Request) -> messages.ModelReady:
    engine: Engine = request.app.engine
    _check_model(request, engine)
    engine.check_alive()
    return messages.ModelReady(name=engine.name)


async def model_metadata(engine: Served, request: Request) -> messages.ModelMetadata:
    """The tensors that the model takes and gives. Its name is the service's."""
    _check_model(request, engine)
    return messages.ModelMetadata(
        name=engine.name,
        versions=[engine.deployment.model.version],
        inputs=_described(engine.deployment.model.schema.tensor_types),
        outputs=_described(OUTPUTS),
    )


async def infer(request: Request) -> Response:
    """Answer or abstain, as `POST /predict` does. One bad element fails the whole request."""
    engine = await current_engine(request)  # As a dependency it would take longer.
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


def _described(types: Mapping[str, messages.Datatype]) -> list[messages.TensorMetadata]:
    return [messages.TensorMetadata(name=name, datatype=types[name], shape=[-1]) for name in types]


def _check_model(request: Request, engine: Engine) -> None:
    """The messages name neither, since a probe needs no key."""
    if request.path_params["name"] != engine.name:
        raise UnknownModelError("no model has this name; use the `name` from GET /model")
    if request.path_params.get("version") not in (None, engine.deployment.model.version):
        raise UnknownModelError(
            "the model has no such version; leave it out, or take it from the model's metadata"
        )


def _add_model_routes(path: str) -> None:
    named = {"parameters": [{"name": name, **_PATH} for name in re.findall("{(.+?)}", path)]}
    with_body = named | {"requestBody": {"required": True, "content": _JSON}}
    reply = messages.InferenceResponse
    probe.get(f"{path}/ready", openapi_extra=named)(model_ready)
    caller.get(path, openapi_extra=named)(model_metadata)
    caller.post(f"{path}/infer", openapi_extra=with_body, response_model=reply)(infer)


_add_model_routes(_PREFIX + "/models/{name}")
_add_model_routes(_PREFIX + "/models/{name}/versions/{version}")
