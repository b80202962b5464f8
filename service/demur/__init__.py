"""Serve a classifier that answers when it is likely to be right and abstains otherwise."""

import os

# ONNX Runtime reads this on import, and sends telemetry without it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from demur.decision import Decision
from demur.errors import BundleError, DataError, DemurError, DeviceError, InputError, PolicyError
from demur.predictor import Predictor
from demur.selection.policy import Policy

__all__ = [
    "BundleError",
    "DataError",
    "Decision",
    "DemurError",
    "DeviceError",
    "InputError",
    "Policy",
    "PolicyError",
    "Predictor",
]
