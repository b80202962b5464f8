"""Start the service: load the model, warm it, and only then open the port."""

import gc
import logging
import socket
import sys
from contextlib import suppress

import uvicorn

from demur.base.errors import SettingsError
from demur.base.machine import is_loopback
from demur.engine.engine import Engine
from demur.engine.settings import Settings
from demur.server.app import App
from demur.server.process.fast_path import FastPathProtocol

logger = logging.getLogger(__name__)

# Kubernetes kills at 30, and the decision log is flushed in between.
_DRAIN_SECONDS = 20


def serve_alone(settings: Settings) -> None:
    check_port(settings)
    server = make_server(Engine(settings))
    with listen(settings.host, settings.port) as listener:
        announce(settings, listener)
        server.run([listener])


def make_server(engine: Engine) -> uvicorn.Server:
    config = uvicorn.Config(
        App(engine),
        http=FastPathProtocol,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        log_config=None,
        log_level="error",  # Its warnings are about clients' malformed requests.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
    )
    config.load()
    _allow_open_files()
    # A full collection walks every object of every library, and shows in the slowest replies.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    return uvicorn.Server(config)


def _allow_open_files() -> None:
    """Under the usual limit of 1,024, connections would leave no file for the database."""
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # macOS may report a limit that it does not grant.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def check_port(settings: Settings) -> None:
    """A start that is bound to fail must not change the policy of the service that has the port."""
    listen(settings.host, settings.port).close()


def listen(host: str, port: int, *, reuse_port: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, reuse_port=reuse_port)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def announce(settings: Settings, listener: socket.socket) -> None:
    if not settings.admin_key and not is_loopback(settings.host):
        logger.warning("DEMUR_ADMIN_KEY is not set, so the policy cannot be changed while running")
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    logger.info("Listening on http://%s:%d", host, listener.getsockname()[1])
