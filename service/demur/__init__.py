"""Serve a classifier that answers when it is likely to be right and abstains otherwise."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# ONNX Runtime reads this on import, and sends telemetry without it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from demur.base.errors import (
    BundleError,
    DataError,
    DemurError,
    DeviceError,
    InputError,
    PolicyError,
    SettingsError,
)
from demur.client.errors import BatchError, ServiceError
from demur.contract.decision import Decision, Failure
from demur.contract.policy import Policy
from demur.runtime.predictor import Predictor

if TYPE_CHECKING:
    from demur.client.clients import AsyncClient, Client
    from demur.evaluation import evaluate
else:
    # Imported when asked for, so that all else starts without httpx and the readers of files.
    _LATE = {"AsyncClient": "client.clients", "Client": "client.clients", "evaluate": "evaluation"}

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'demur' has no attribute {name!r}")
        return getattr(import_module(f"demur.{_LATE[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AsyncClient",
    "BatchError",
    "BundleError",
    "Client",
    "DataError",
    "Decision",
    "DemurError",
    "DeviceError",
    "Failure",
    "InputError",
    "Policy",
    "PolicyError",
    "Predictor",
    "ServiceError",
    "SettingsError",
    "evaluate",
]
