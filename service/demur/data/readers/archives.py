"""Read an .npz archive of images and labels."""

import logging
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from demur.base.errors import DataError, listing
from demur.data.dataset import Dataset, OnDemand, Part, chained
from demur.data.disk_array import DiskArray
from demur.inputs import ImageSchema
from demur.inputs.table.cells import as_category

logger = logging.getLogger(__name__)

Pixels = NDArray[Any]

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
_DAMAGE = (ValueError, TypeError, KeyError, EOFError, RuntimeError, BadZipFile, zlib.error)


def read_archive(path: Path, part: Part) -> Dataset:
    parts: list[OnDemand] = []
    labels: list[str | None] = []
    try:
        with np.load(path) as archive:
            for image_key, label_key in _choose_keys(path, archive.files, part):
                with archive.zip.open(f"{image_key}.npy") as member:
                    parts.append(_unpack(member, f"{path}: {image_key}"))
                count = len(parts[-1])
                if label_key in archive:
                    labels += _as_labels(archive[label_key], count, f"{path}: {label_key}")
                else:
                    labels += [None] * count
    except OSError as error:
        raise DataError(f"cannot unpack {path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise DataError(
            f"{path} is not a readable .npz archive of plain (not pickled) arrays"
        ) from error
    ids = [str(row + 1) for row in range(len(labels))]
    return Dataset(path, ImageSchema, ids, chained(parts), labels)


def has_test_part(path: Path) -> bool:
    with np.load(path) as archive:
        return any(images in archive.files for images, _ in _KEYS["test"])


def _choose_keys(path: Path, present: list[str], part: Part) -> list[tuple[str, str]]:
    keys = [pair for pair in _KEYS[part] if pair[0] in present]
    keys = keys or [pair for pair in _UNSPLIT_KEYS if pair[0] in present][:1]
    if keys:
        logger.info("Reading %s of %s", " and ".join(images for images, _ in keys), path.name)
        return keys
    raise DataError(
        f"{path} holds {listing(present)}; expected 'images' and 'labels', or "
        f"'{part}_images' and '{part}_labels'"
    )


def _unpack(member: IO[bytes], where: str) -> OnDemand:
    """Copy the images to disk one by one, to be fetched from there."""
    stored: DiskArray | None = None
    lowest, highest, whole = math.inf, -math.inf, True
    for image in _images(member, where):
        stored = stored or DiskArray(image)
        stored.append(image)
        lowest, highest = np.minimum(lowest, image.min()), np.maximum(highest, image.max())
        whole = whole and (image.dtype.kind != "f" or np.array_equal(image, np.rint(image)))
    assert stored is not None

    def fetch(place: int) -> Pixels:
        pixels: Pixels = stored[np.array([place])][0]
        return pixels

    if image.dtype == np.uint8 or (image.dtype == np.uint16 and highest > 255):
        return OnDemand(len(stored), fetch)
    if 0 <= lowest <= highest <= 1:
        logger.warning("%s: reading values from 0 to 1 as black to white", where)
        return OnDemand(len(stored), lambda place: np.rint(fetch(place) * 255.0).astype(np.uint8))
    if 0 <= lowest <= highest <= 255 and whole:
        return OnDemand(len(stored), lambda place: fetch(place).astype(np.uint8))
    raise DataError(f"{where} is {image.dtype} on an unknown scale; save it as uint8, 0 to 255")


def _images(member: IO[bytes], where: str) -> Iterator[Pixels]:
    """Yield each as (height, width) or (height, width, channels), in the machine's byte order."""
    is_first_version = npy.read_magic(member) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(member)
    if dtype.kind not in "biuf":
        raise ValueError("not an array of numbers")
    channels_last = len(shape) == 3 or (len(shape) == 4 and shape[3] in (1, 3, 4))
    if not all(shape) or not (channels_last or (len(shape) == 4 and shape[1] in (1, 3))):
        raise DataError(
            f"{where} has shape {shape}; expected (n, height, width), with or without a last "
            "axis of 1, 3 or 4 channels"
        )
    size = math.prod(shape[1:]) * dtype.itemsize
    images = (np.frombuffer(member.read(size), dtype).reshape(shape[1:]) for _ in range(shape[0]))
    if by_column:  # No image is in one piece, so all must be read at once.
        images = (i for i in np.frombuffer(member.read(), dtype).reshape(shape, order="F"))
    for image in images:
        native = image.astype(dtype.newbyteorder("="), copy=False)
        yield native if channels_last else native.transpose(1, 2, 0)


def _as_labels(array: NDArray[Any], count: int, where: str) -> list[str | None]:
    if array.shape not in ((count,), (count, 1)):
        raise DataError(f"{where} has shape {array.shape}; expected one label for each of {count}")
    values = array.ravel().tolist()
    return [
        None if value != value else as_category(value.decode() if type(value) is bytes else value)
        for value in values
    ]
