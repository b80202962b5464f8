"""Assemble the FastAPI application, and give every error the same shape."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from demur.api.metrics import TimeRequests
from demur.api.openapi import SECURITY_SCHEMES
from demur.api.routes import router
from demur.api.service import Service
from demur.errors import DemurError

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_CLIENT_CLOSED_REQUEST = 499


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = SECURITY_SCHEMES
        return schema


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with service.batcher.running():
            yield

    def refuse(status: int, code: str, message: str, headers: Mapping[str, str] | None) -> Response:
        service.metrics.errors.labels(code).inc()
        return JSONResponse({"error": {"code": code, "message": message}}, status, headers)

    async def on_error(_: Request, error: Exception) -> Response:
        match error:
            case DemurError():
                return refuse(error.status, error.code, str(error), _HEADERS.get(error.status))
            case HTTPException():
                status = HTTPStatus(error.status_code)
                message = f"{status.phrase}; /docs lists the routes"
                return refuse(status, status.name.lower(), message, error.headers)
            case ClientDisconnect():
                return Response(status_code=_CLIENT_CLOSED_REQUEST)
        return refuse(500, DemurError.code, "the service failed; its log has the cause", None)

    app = _App(
        title="Demur",
        summary="Answers when it is likely to be right, and abstains otherwise.",
        version=version("demur"),
        lifespan=lifespan,
        redoc_url=None,
        exception_handlers=dict.fromkeys(
            (DemurError, HTTPException, ClientDisconnect, Exception), on_error
        ),
    )
    app.state.service = service
    app.include_router(router)
    app.add_middleware(TimeRequests, metrics=service.metrics)
    return app
