"""Assemble the FastAPI application, and give every error the same shape."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from demur.base.errors import DemurError, OverloadedError
from demur.contract.open_inference import InferenceRequest
from demur.engine.engine import Engine
from demur.server.console import routes as console
from demur.server.open_inference import routes as open_inference
from demur.server.routes import health, model, predict, review

_RETRY_AFTER_SECONDS = 1
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": str(_RETRY_AFTER_SECONDS)},
}
CLIENT_CLOSED_REQUEST = 499


class Backoff:
    """Slows a connection that ignores `Retry-After`, or refusing it would take the cores."""

    def __init__(self) -> None:
        self._due: OrderedDict[object, float] = OrderedDict()  # By connection, soonest first.

    async def hold(self, client: tuple[str, int] | None) -> None:
        """Before a refusal: wait out what is left of the pause that the last one asked for."""
        now = time.monotonic()
        while self._due and next(iter(self._due.values())) < now:
            self._due.popitem(last=False)
        due = self._due.pop(client, None)
        if due is not None:
            await asyncio.sleep(due - now)
        if client:
            self._due[client] = time.monotonic() + _RETRY_AFTER_SECONDS


class App(FastAPI):
    def __init__(self, engine: Engine) -> None:
        async def on_error(request: Request, error: Exception) -> Response:
            as_text = open_inference.is_protocol_request(request.scope)
            return await self.refuse(error, request.client, as_text=as_text)

        super().__init__(
            title="Demur",
            summary="Answers when it is likely to be right, and abstains otherwise.",
            version=version("demur"),
            lifespan=lambda _: engine.running(),
            docs_url=None,  # FastAPI's own page loads its script from the internet.
            redoc_url=None,
            exception_handlers=dict.fromkeys(
                (DemurError, HTTPException, ClientDisconnect, Exception), on_error
            ),
        )
        self.engine = engine
        self._backoff = Backoff()
        # Routes are tried in order, so those that take traffic come first.
        self.include_router(predict.router)
        for router in open_inference.routers:
            self.include_router(router, tags=["Open Inference Protocol"])
        for router in (*model.routers, *review.routers, health.router, console.router):
            self.include_router(router)

    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        components = schema["components"]
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        # Its route reads the body itself, since tensors may follow the JSON.
        inference = InferenceRequest.model_json_schema(ref_template="#/components/schemas/{model}")
        components["schemas"] |= inference.pop("$defs") | {"InferenceRequest": inference}
        # Anyone may read the schema, and an example has the columns and real categories.
        if not self.engine.settings.api_key:
            kind = self.engine.deployment.model.schema
            forms = schema["paths"]["/predict"]["post"]["requestBody"]["content"]
            forms["application/json"]["example"] = {kind.json_field: kind.example()}
        return schema

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_and_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                seconds = time.perf_counter() - started
                self.engine.metrics.time_request(route, message["status"], seconds)
            await send(message)

        await super().__call__(scope, receive, send_and_time)

    async def refuse(
        self, error: Exception, client: tuple[str, int] | None, *, as_text: bool = False
    ) -> Response:
        """Return the refusal, once a caller that has ignored `Retry-After` has waited for it."""
        if isinstance(error, OverloadedError):
            await self._backoff.hold(client)
        return self.refusal(error, as_text=as_text)

    def refusal(self, error: Exception, *, as_text: bool = False) -> Response:
        """The Open Inference Protocol wants its errors `as_text`, with no code."""

        def reply(
            status: int, code: str, message: str, headers: Mapping[str, str] | None = None
        ) -> Response:
            self.engine.metrics.errors.labels(code).inc()
            detail = message if as_text else {"code": code, "message": message}
            return JSONResponse({"error": detail}, status, headers)

        match error:
            case DemurError():
                return reply(error.status, error.code, str(error), _HEADERS.get(error.status))
            case HTTPException():
                status = HTTPStatus(error.status_code)
                message = f"{status.phrase}; /docs lists the routes"
                return reply(status, status.name.lower(), message, error.headers)
            case ClientDisconnect():
                return Response(status_code=CLIENT_CLOSED_REQUEST)
        return reply(500, DemurError.code, "the service failed; its log has the cause")
