"""Write a bundle so that it appears whole or not at all."""

import io
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur.base.errors import BundleError
from demur.base.files import atomically, write_durably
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
    derive_version,
    sha256,
)
from demur.selection.scores import Outcomes


def check_destination(folder: Path) -> None:
    """Refuse a place that holds anything, or cannot be written, before any work is spent."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BundleError(f"{folder} already exists and is never overwritten; choose a new --out")
    if os.path.ismount(folder) or folder.resolve() == Path.cwd():
        raise BundleError(f"{folder} is in use and cannot be replaced; name a new folder in it")
    parent = next(path for path in folder.resolve().parents if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise BundleError(f"cannot create {folder}: {parent} is not a writable folder")


def write_bundle(
    bundle: Bundle,
    folder: Path,
    render_report: Callable[[Bundle], str],
    beside: Mapping[str, bytes] | None = None,
) -> Bundle:
    """Store the bundle with its report, and return it with its version.

    Files `beside` it appear with it, but are not in the manifest, and so may be deleted.
    """
    seen = io.BytesIO()
    np.save(seen, bundle.seen)
    files = {
        CLASSIFIER: bundle.classifier,
        U_SCORER: bundle.u_scorer,
        CALIBRATION: _packed(bundle.calibration),
        SEEN: seen.getvalue(),
        **bundle.manifest.input.files(),
    }
    if bundle.quantised:
        files[QUANTISED_CLASSIFIER] = bundle.quantised.classifier
        files[QUANTISED_CALIBRATION] = _packed(bundle.quantised.calibration)
    checksums = {name: sha256(content) for name, content in files.items()}
    document = {
        "format_version": FORMAT_VERSION,
        "model_version": None,
        **bundle.manifest.model_dump(mode="json"),
        "files": checksums,
    }
    bundle = replace(bundle, version=derive_version(document))
    document["model_version"] = bundle.version
    files[REPORT] = render_report(bundle).encode()
    checksums[REPORT] = sha256(files[REPORT])
    files[MANIFEST] = (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode()
    _publish({**files, **(beside or {})}, folder)
    return replace(bundle, report=files[REPORT], files=files)


def _packed(outcomes: Outcomes) -> bytes:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **outcomes.arrays())
    return content.getvalue()


def _publish(files: dict[str, bytes], folder: Path) -> None:
    check_destination(folder)
    try:
        with atomically(folder.resolve()) as draft:
            draft.mkdir()
            for name, content in files.items():
                write_durably(draft / name, content)
    except OSError as error:
        raise BundleError(f"cannot write {folder}: {error.strerror}") from error
