"""Start the service: load the model, warm it, and only then open the port."""

import logging
import socket

import uvicorn

from demur.api.access import is_loopback
from demur.api.app import create_app
from demur.api.service import Service
from demur.api.settings import Settings
from demur.bundle import default_bundle_path
from demur.errors import SettingsError
from demur.predictor import Predictor
from demur.selection.policy import policy_from_flags

logger = logging.getLogger(__name__)


def load_service(settings: Settings) -> Service:
    path = settings.bundle or default_bundle_path()
    policy = policy_from_flags(settings.coverage, settings.max_error)
    predictor = Predictor(path, policy=policy, device=settings.device)
    predictor.score([predictor.bundle.manifest.input.blank()])
    name, device = settings.name or path.absolute().name, predictor.model.device
    logger.info(
        "Model %s (%s) on %s: %s", name, predictor.model_version, device.name, device.reason
    )
    return Service(predictor, settings, name)


def serve(settings: Settings) -> None:
    app = create_app(load_service(settings))
    if not settings.admin_key and not is_loopback(settings.host):
        logger.warning("DEMUR_ADMIN_KEY is not set, so the policy cannot be changed while running")
    config = uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)
    with _listen(settings.host, settings.port) as listener:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        logger.info("Listening on http://%s:%d", host, listener.getsockname()[1])
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
