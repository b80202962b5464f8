"""Assemble the FastAPI application, and give every error the same shape."""

import logging
import time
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
from demur.engine.engine import Engine
from demur.server.backoff import RETRY_AFTER_SECONDS, Backoff
from demur.server.console import routes as console
from demur.server.open_inference import routes as open_inference
from demur.server.openapi import SECURITY_SCHEMES
from demur.server.routes import health, model, predict, review

logger = logging.getLogger(__name__)

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}
CLIENT_CLOSED_REQUEST = 499


class App(FastAPI):
    def __init__(self, engine: Engine) -> None:
        async def on_error(request: Request, error: Exception) -> Response:
            if isinstance(error, OverloadedError):
                await self._backoff.hold(request.scope)
            return self.refusal(error, as_text=open_inference.is_protocol_request(request.scope))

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
        for routes in (console, predict, model, health, review, open_inference):
            self.include_router(routes.router)

    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = SECURITY_SCHEMES
        kind, forms = (
            self.engine.deployment.model.schema,
            schema["paths"]["/predict"]["post"]["requestBody"],
        )
        forms["content"]["application/json"]["example"] = {kind.json_field: kind.example()}
        return schema

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        # FastAPI's routing and middleware take longer than a small model does.
        if scope.get("path") == "/predict" and scope.get("method") == "POST":
            status = await self._predict(scope, receive, send)
            self.engine.metrics.time_request("/predict", status, time.perf_counter() - started)
            return

        async def send_and_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                seconds = time.perf_counter() - started
                self.engine.metrics.time_request(route, message["status"], seconds)
            await send(message)

        await super().__call__(scope, receive, send_and_time)

    async def _predict(self, scope: Scope, receive: Receive, send: Send) -> int:
        try:
            body = await predict.answer_request(self.engine, scope, receive)
        except Exception as error:
            refusal = await self.refuse_prediction(error, scope)
            await refusal(scope, receive, send)
            return refusal.status_code
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        return 200

    async def refuse_prediction(self, error: Exception, scope: Scope) -> Response:
        if isinstance(error, OverloadedError):
            await self._backoff.hold(scope)
        elif not isinstance(error, DemurError | ClientDisconnect):
            logger.error("A request failed", exc_info=error)
        return self.refusal(error)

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
