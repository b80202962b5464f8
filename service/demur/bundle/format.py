"""The bundle format: its files, what they hold, and the model's version."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from demur.base.arrays import Digests
from demur.inputs import InputSchema
from demur.selection.scores import Outcomes

FORMAT_VERSION = 4

MANIFEST = "manifest.json"
CLASSIFIER = "classifier.onnx"
U_SCORER = "u_scorer.onnx"
CALIBRATION = "calibration.npz"
SEEN = "seen.npy"
REPORT = "report.html"
QUANTISED_CLASSIFIER = "classifier-int8.onnx"
QUANTISED_CALIBRATION = "calibration-int8.npz"


class DataSummary(BaseModel):
    """A data set that went into the bundle."""

    model_config = ConfigDict(frozen=True)

    name: str
    rows: int
    fingerprint: str = Field(description="SHA-256 over the encoded inputs and their labels.")


class Manifest(BaseModel):
    """What the model is. On disk it also has `format_version`, `model_version` and `files`."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...] = Field(min_length=2)
    input: InputSchema
    data: dict[str, DataSummary] = Field(
        description="By role, such as `training` or `calibration`."
    )
    settings: dict[str, JsonValue] = Field(description="How it was trained. Serving ignores it.")
    warnings: dict[str, dict[str, float]] = Field(
        default={}, description="The share of calibration cases that got each, by field and code."
    )


@dataclass(frozen=True)
class Quantised:
    """The classifier in 8 bits, for a CPU. Rounding moves scores, so it is calibrated by itself."""

    classifier: bytes
    calibration: Outcomes


@dataclass(frozen=True)
class Bundle:
    """A bundle's contents, in memory."""

    manifest: Manifest
    classifier: bytes
    u_scorer: bytes
    calibration: Outcomes
    seen: Digests  # Of the inputs that the model was fitted on.
    quantised: Quantised | None = None
    # These are set once the bundle is stored.
    version: str = ""
    report: bytes = b""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # With the manifest.

    @property
    def on_cpu(self) -> "Bundle":
        """With the 8-bit classifier and its calibration in place of the others, if it has them."""
        return replace(self, **vars(self.quantised), quantised=None) if self.quantised else self


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def derive_version(document: Mapping[str, Any]) -> str:
    """Hash a manifest as stored, and with it the files that it lists.

    The report is left out because it states the version.
    """
    files = {name: digest for name, digest in document["files"].items() if name != REPORT}
    content = {**document, "files": files, "model_version": None}
    return sha256(json.dumps(content, sort_keys=True).encode())[:12]
