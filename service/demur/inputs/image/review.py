"""An image on its way to a reviewer: stripped for keeping, and covered in parts to explain it."""

import io
import math
from collections.abc import Iterator
from itertools import product

from PIL import Image, ImageStat
from PIL.PngImagePlugin import PngInfo

from demur.inputs.image.decoding import load_pixels, open_image, room_for
from demur.inputs.image.dicom import DicomImage
from demur.inputs.kind import Box, KeptInput
from demur.inputs.table.cells import pseudonym

_PHOTO_SIDE, _SCAN_SIDE = 1280, 2048  # Grey is a third of the size, and its detail often matters.
_LONGEST_SIDE = 4096
_EXACT_BYTES = 2**20  # Up to this many bytes of pixels, size costs too little to trade for detail.
_GRID = 5


def pixels_alone(source: object, bits: int, *, least_side: int, grouped: bool) -> KeptInput:
    """Encode the pixels anew, so that no tag goes with them: tags name patients and places.

    They are shrunk to what a reviewer can use, but not below the `least_side` that the model reads.
    If `grouped`, a DICOM file's patient goes along as a pseudonym, which `group_of` reads.
    """
    opened = open_image(source)
    group = pseudonym(opened.patient) if grouped and isinstance(opened, DicomImage) else None
    is_lossy = opened.format in ("JPEG", "MPO", "HEIF")
    wanted = _SCAN_SIDE if Image.getmodebase(opened.mode) == "L" else _PHOTO_SIDE
    longest = max(wanted, math.ceil(least_side * max(opened.size) / min(opened.size)))
    longest = min(longest, _LONGEST_SIDE)
    opened.draft(None, _within(opened.size, longest))
    with room_for(opened):
        image = load_pixels(opened, bits)
        # Always a copy.
        image = image.resize(_within(image.size, longest), Image.Resampling.HAMMING, reducing_gap=1)
    image.info, content = {}, io.BytesIO()
    if image.width * image.height * len(image.getbands()) > _EXACT_BYTES:
        image.save(content, "JPEG", quality=85, comment=group)
    elif is_lossy:
        image.save(content, "JPEG", quality=95, subsampling="4:4:4")
    else:
        text = PngInfo()
        if group:
            text.add_text("comment", group)
        image.save(content, "PNG", compress_level=1, pnginfo=text)
        return KeptInput("image/png", content.getvalue())
    return KeptInput("image/jpeg", content.getvalue())


def group_of(kept: bytes) -> str | None:
    comment = open_image(kept).info.get("comment")
    return comment.decode() if isinstance(comment, bytes) else comment


def _within(size: tuple[int, int], longest: int) -> tuple[int, int]:
    shrink = min(1, longest / max(size))
    return max(1, round(size[0] * shrink)), max(1, round(size[1] * shrink))


def without_each_region(image: Image.Image) -> Iterator[tuple[str, Box, Image.Image]]:
    """Cover each cell of a grid in turn with the image's median colour."""
    colour = tuple(ImageStat.Stat(image).median)
    for row, column in product(range(_GRID), repeat=2):
        box = column / _GRID, row / _GRID, (column + 1) / _GRID, (row + 1) / _GRID
        left, top, right, bottom = (
            round(at * side) for at, side in zip(box, image.size * 2, strict=True)
        )
        covered = image.copy()
        covered.paste(colour, (left, top, right, bottom))
        yield f"row {row + 1}, column {column + 1}", box, covered
