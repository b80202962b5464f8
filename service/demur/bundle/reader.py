"""Read a bundle, and refuse one that is not as it was written."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demur.base.arrays import Tensors
from demur.base.errors import BundleError
from demur.bundle.format import (
    CALIBRATION,
    CLASSIFIER,
    FORMAT_VERSION,
    MANIFEST,
    QUANTISED_CALIBRATION,
    QUANTISED_CLASSIFIER,
    REPORT,
    SEEN,
    U_SCORER,
    Bundle,
    Manifest,
    Quantised,
    derive_version,
    sha256,
)
from demur.bundle.upgrade import upgrade
from demur.selection.scores import Outcomes


def default_bundle_path() -> Path:
    """The Fashion-MNIST bundle: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    models = package / "models" if (package / "models").is_dir() else package.parents[1] / "models"
    return models / "fashion-mnist"


def read_bundle(folder: Path) -> Bundle:
    """Verify every file against the manifest. Raises BundleError."""
    if not folder.exists():
        raise BundleError(f"there is no bundle at {folder}: it does not exist")
    if not (folder / MANIFEST).is_file():
        raise BundleError(f"{folder} is not a bundle: give the folder that holds {MANIFEST}")
    return _open(lambda name: _read(folder / name), folder)


def restore_bundle(files: Mapping[str, bytes]) -> Bundle:
    """Return the bundle whose `files` these are."""
    return _open(lambda name: files.get(name, b""), Path())


def _open(read: Callable[[str], bytes], folder: Path) -> Bundle:
    files = {MANIFEST: read(MANIFEST)}
    document = _parse_manifest(files[MANIFEST], folder / MANIFEST)
    for name, checksum in document["files"].items():
        files[name] = read(name)
        if sha256(files[name]) != checksum:
            raise BundleError(f"{folder / name} is truncated or edited: its checksum differs")
    calibration, quantised = _arrays(files[CALIBRATION]), None
    upgrade(document, calibration)
    if QUANTISED_CLASSIFIER in files:
        outcomes = Outcomes(**_arrays(files[QUANTISED_CALIBRATION]))
        quantised = Quantised(files[QUANTISED_CLASSIFIER], outcomes)
    manifest = Manifest.model_validate(document)
    return Bundle(
        manifest=manifest.model_copy(update={"input": manifest.input.with_files(files)}),
        classifier=files[CLASSIFIER],
        u_scorer=files[U_SCORER],
        calibration=Outcomes(**calibration),
        seen=np.load(io.BytesIO(files[SEEN])),
        quantised=quantised,
        version=document["model_version"],
        report=files[REPORT],
        files=files,
    )


def _arrays(content: bytes) -> Tensors:
    with np.load(io.BytesIO(content)) as arrays:
        return dict(arrays)


def _parse_manifest(content: bytes, path: Path) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(content)
        if document["format_version"] > FORMAT_VERSION:
            raise BundleError(
                f"{path} has bundle format {document['format_version']}, newer than the "
                f"{FORMAT_VERSION} that this release reads; upgrade Demur"
            )
        intact = derive_version(document) == document["model_version"]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BundleError(f"{path} is truncated, or is not a Demur manifest") from error
    if not intact:
        raise BundleError(f"{path} was edited: its contents no longer give its model_version")
    return document


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}") from error
