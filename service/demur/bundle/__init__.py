"""A bundle is a folder with two ONNX graphs, calibration outcomes and a manifest."""

from demur.bundle.format import Bundle, Manifest, Quantised
from demur.bundle.reader import default_bundle_path, read_bundle, restore_bundle
from demur.bundle.writer import check_destination, write_bundle

__all__ = [
    "Bundle",
    "Manifest",
    "Quantised",
    "check_destination",
    "default_bundle_path",
    "read_bundle",
    "restore_bundle",
    "write_bundle",
]
