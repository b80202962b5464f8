"""`POST /predict`, from the request's bytes to the reply's."""

from fastapi import Request, Response
from pydantic import TypeAdapter

from demur.base.errors import DemurError
from demur.contract.decision import Decision, Failure
from demur.contract.prediction import Instance, Instances, RequestOptions, Results
from demur.engine.batcher import DecisionRequest
from demur.engine.engine import Engine
from demur.server.access import check_caller
from demur.server.bodies import json_limits, read_requests
from demur.server.exchange import Exchange
from demur.server.routing import router_for

router = router_for(check_caller)

_decision_json = TypeAdapter(Decision).serializer.to_json

# FastAPI cannot describe a body that has several forms.
_FILE = {"type": "string", "format": "binary"}
_JSON = {"anyOf": [Instance.model_json_schema(), Instances.model_json_schema()]}
_FIELDS = {"image": _FILE, **RequestOptions.model_json_schema()["properties"]}
_FORM = {"type": "object", "properties": _FIELDS, "required": ["image"]}
_FORMS = {"application/json": _JSON, "multipart/form-data": _FORM, "image/*": _FILE}
_DESCRIPTION = {
    "parameters": [
        {"name": "id", "in": "query", "schema": {"type": "string"}},
        {"name": "details", "in": "query", "schema": {"type": "boolean"}},
    ],
    "requestBody": {"required": True, "content": {k: {"schema": v} for k, v in _FORMS.items()}},
}


# Small requests mostly reach `answer` by process/fast_path.py, which says why.
@router.post("/predict", response_model=Decision | Results, openapi_extra=_DESCRIPTION)
async def predict(request: Request) -> Response:
    """Answer or abstain. An abstention is a 200 whose `prediction` is null."""
    engine: Engine = request.app.engine
    engine.admission.check()
    with Exchange(request.scope, request.receive, engine.admission) as exchange:
        body = await exchange.read_body(engine.settings.max_body_bytes)
        content_type = exchange.headers.get(b"content-type", b"")
        reply = await answer(engine, body, content_type, request.scope["query_string"])
    return Response(reply, media_type="application/json")


async def answer(engine: Engine, body: bytes, content_type: bytes, query: bytes) -> bytes:
    """Return the reply's body. A lone input's error is raised, and one of several is listed."""
    asked = await read_requests(body, content_type, query, json_limits(engine))
    if isinstance(asked, DecisionRequest):
        [result] = await engine.decide([asked])
        if isinstance(result, DemurError):
            raise result
        return _decision_json(result)
    results: list[Decision | Failure] = []
    for request, result in zip(asked, await engine.decide(asked), strict=True):
        if isinstance(result, DemurError):
            engine.metrics.errors.labels(result.code).inc()
            results.append(Failure.of(result, request.id))
        else:
            results.append(result)
    return Results(results=results).model_dump_json().encode()
