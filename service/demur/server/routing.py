"""Routers whose routes check the caller's key, and only then read a body, within the limits."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.types import Message, Scope

from demur.base.errors import DemurError, InputError, describe_problems
from demur.contract.decision import ErrorReply
from demur.engine.engine import Engine
from demur.engine.settings import Settings
from demur.server.bodies import json_limits, parse_object
from demur.server.exchange import Exchange

_MAX_DOCUMENT_BYTES = 2**20
# The empty requirement says that a key may not be needed.
_KEYED: dict[str, Any] = {"security": [{"key": []}, {}]}


async def current_engine(request: Request) -> Engine:
    """Return the engine, under every policy that has been acknowledged."""
    engine: Engine = request.app.engine
    if engine.reconciler.is_behind:
        await engine.reconciler.refresh()
    return engine


Served = Annotated[Engine, Depends(current_engine)]


def router_for(
    check: Callable[[Scope, Settings], None] | None,
    *,
    invalid: type[DemurError] = InputError,
    error_reply: type[BaseModel] = ErrorReply,
) -> APIRouter:
    """`invalid` is raised for a body or a query that does not fit the route's model."""

    class Route(APIRoute):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            if check:
                self.openapi_extra = _KEYED | (self.openapi_extra or {})

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def handle_checked(request: Request) -> Response:
                engine: Engine = request.app.engine
                if check:
                    check(request.scope, engine.settings)
                if self.body_field:
                    request = await _as_json(request, engine)
                try:
                    return await handle(request)
                except RequestValidationError as error:
                    # The first part of a location is `body` or `query`.
                    found = [each | {"loc": each["loc"][1:] or ["body"]} for each in error.errors()]
                    raise invalid(describe_problems(found)) from None

            return handle_checked

    responses: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": error_reply, "description": "The request is refused."},
        "5XX": {"model": error_reply, "description": "Overloaded, not ready, or failed."},
    }
    return APIRouter(route_class=Route, responses=responses)


async def _as_json(request: Request, engine: Engine) -> Request:
    """FastAPI would read a body of any size, and trust the Content-Type that `curl -d` sends."""
    with Exchange(request.scope, request.receive, engine.admission, is_privileged=True) as exchange:
        body = (await exchange.read_body(_MAX_DOCUMENT_BYTES)).strip()
    if body in (b"", b"null"):
        body = b""  # FastAPI then knows whether the route needs one.
    else:
        parse_object(body, json_limits(engine))

    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
    return Request({**request.scope, "headers": headers}, replay)
