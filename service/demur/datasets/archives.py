"""Read an .npz archive of images and labels."""

import logging
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from demur.datasets.dataset import Dataset, Part
from demur.errors import DataError, listing
from demur.inputs.cells import as_category

logger = logging.getLogger(__name__)

# (images, labels): MedMNIST's keys, Keras's, and those of an archive that is not split.
_KEYS = {
    "train": [
        ("train_images", "train_labels"),
        ("val_images", "val_labels"),
        ("x_train", "y_train"),
    ],
    "test": [("test_images", "test_labels"), ("x_test", "y_test")],
}
_UNSPLIT_KEYS = [("images", "labels"), ("x", "y"), ("X", "y")]


def read_archive(path: Path, part: Part) -> Dataset:
    images: list[NDArray[Any]] = []
    labels: list[str | None] = []
    try:
        with np.load(path) as archive:
            for image_key, label_key in _choose_keys(path, archive.files, part):
                pixels = _as_images(archive[image_key], f"{path}: {image_key}")
                images.extend(pixels)
                if label_key in archive:
                    labels += _as_labels(archive[label_key], len(pixels), f"{path}: {label_key}")
                else:
                    labels += [None] * len(pixels)
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise DataError(
            f"{path} is not a readable .npz archive of plain (not pickled) arrays"
        ) from error
    return Dataset(path, [str(row + 1) for row in range(len(images))], images, labels)


def _choose_keys(path: Path, present: list[str], part: Part) -> list[tuple[str, str]]:
    if keys := [pair for pair in _KEYS[part] if pair[0] in present]:
        logger.info("Reading %s of %s", " and ".join(images for images, _ in keys), path.name)
        return keys
    if keys := [pair for pair in _UNSPLIT_KEYS if pair[0] in present]:
        return keys[:1]
    raise DataError(
        f"{path} holds {listing(present)}; expected 'images' and 'labels', or "
        f"'{part}_images' and '{part}_labels'"
    )


def _as_images(array: NDArray[Any], where: str) -> NDArray[Any]:
    """Return (n, height, width) or (n, height, width, channels) in whole pixel values."""
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if not array.size or not (array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (1, 3, 4))):
        raise DataError(
            f"{where} has shape {array.shape}; expected (n, height, width), with or without a "
            "last axis of 1, 3 or 4 channels"
        )
    if array.dtype == np.uint8 or (array.dtype == np.uint16 and array.max() > 255):
        return array
    if array.dtype.kind in "biuf" and array.min() >= 0:
        if array.max() <= 1:
            logger.warning("%s: reading values from 0 to 1 as black to white", where)
            return np.asarray(np.rint(array * 255.0), np.uint8)
        if array.max() <= 255 and not (array % 1).any():
            return array.astype(np.uint8)
    raise DataError(f"{where} is {array.dtype} on an unknown scale; save it as uint8, 0 to 255")


def _as_labels(array: NDArray[Any], count: int, where: str) -> list[str | None]:
    if array.shape not in ((count,), (count, 1)):
        raise DataError(f"{where} has shape {array.shape}; expected one label for each of {count}")
    values = array.ravel().tolist()
    return [
        None if value != value else as_category(value.decode() if type(value) is bytes else value)
        for value in values
    ]
