"""Training methods. A new one is a file here and a line in METHODS."""

from demur_training.methods.method import Batch, Method
from demur_training.methods.revar import Revar

METHODS: dict[str, type[Method]] = {
    "revar": Revar,
    "erm": Method,
}

__all__ = ["METHODS", "Batch", "Method"]
