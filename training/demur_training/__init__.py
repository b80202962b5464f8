"""Train a classifier or wrap one, and export it with a U-Scorer as a bundle that `demur` serves."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demur_training.calibration import calibrate
    from demur_training.pipeline import train, wrap

__all__ = ["calibrate", "train", "wrap"]

# Or torch compiles some GPU kernels as it meets their shapes, and fails where there is no gcc.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")


def __getattr__(name: str) -> object:
    """Load torch only now: it takes many seconds, and reports and recalibration do without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "calibration" if name == "calibrate" else "pipeline"
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
