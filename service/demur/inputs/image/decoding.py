"""Decode an image, from any source and within a limit on its pixels."""

import io
import os
import re
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from demur.base.errors import InputError, SettingsError, TooLargeError
from demur.inputs.image.dicom import DicomImage, is_dicom

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

# Pillow knows many more formats, some of which run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".heic", ".heif", ".dcm", ".dicom"),
)
_DEFAULT_MAX_PIXELS = 80_000_000
_MANY_PIXELS = 16_000_000
_STRIP_PIXELS = 1_000_000
_ONE_LARGE_IMAGE = threading.RLock()
# Pillow reads only the upper 8 bits of 16-bit colour, so the file goes along in `Image.info`.
_DEEP_COLOUR = "file in 16-bit colour"

_HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
# BMP's own two letters begin too much text to be a sign.
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|II\*\0|MM\0\*", re.DOTALL)
_OTHER_FORMATS = {
    "PDF": (0, b"%PDF"),
    "AVIF": (4, b"ftypavi"),
    "SVG": (0, b"<svg"),
}


def is_image_file(path: Path) -> bool:
    """By its content, or else by its name, so that a damaged image is reported as one."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(132)
            return bool(_SIGNATURE.match(start) or _HEIC.match(start) or is_dicom(start))
    return False


def decode(source: object, bits: int = 16) -> Image.Image:
    """Return the picture upright, as 8-bit grey or RGB, with transparency laid on white.

    Of 16 bits, so many are in use.
    """
    image = open_image(source)
    with room_for(image):
        return load_pixels(image, bits)


def room_for(image: Image.Image) -> AbstractContextManager[object]:
    """Hold this while decoding. Large images take turns, so that threads do not multiply them."""
    is_large = _pixels(image, is_deep=_DEEP_COLOUR in image.info) > _MANY_PIXELS
    return _ONE_LARGE_IMAGE if is_large else nullcontext()


def brightest(image: Image.Image) -> int | None:
    """Of an image in 16 bits that does not say how many it uses. None for others."""
    if _DEEP_COLOUR in image.info:
        _load(image)
        return 256 * max(high for _, high in ImageStat.Stat(image).extrema[:3]) + 255
    if not image.mode.startswith("I;16") or _declared_bits(image):
        return None
    _load(image)
    return int(np.asarray(image).max())


def is_flat_scan(image: Image.Image) -> bool:
    """Whether it is DICOM, and a viewer would show next to nothing."""
    _load(image)
    return isinstance(image, DicomImage) and image.is_flat


def as_file(source: ImageSource | bytearray) -> bytes:
    """Return the content of a file that decodes as the source does."""
    content = _content(source)
    if content is not None:
        return content
    image, written = open_image(source), io.BytesIO()
    # Only the model knows how to scale 16-bit grey.
    is_deep = brightest(image) is not None and not _is_inverted(image)
    # Through an array, to leave every tag behind.
    pixels = Image.fromarray(np.asarray(_upright(image) if is_deep else load_pixels(image)))
    pixels.save(written, "PNG", compress_level=1)
    return written.getvalue()


def load_pixels(image: Image.Image, bits: int = 16) -> Image.Image:
    """Finish what `open_image` began, as `decode` does."""
    _load(image)
    if bits < 16 and _DEEP_COLOUR in image.info:
        image = _with_lower_bits(image, bits)
    try:
        return _to_eight_bits(_upright(image), bits)
    except ValueError as error:
        raise InputError(f"image: its colour mode, {image.mode}, is not read") from error


def _load(image: Image.Image) -> None:
    try:
        image.load()
    except InputError:
        raise
    except Exception as error:  # Decoders raise many types on damaged data.
        raise InputError(f"image: the {image.format} data is truncated or damaged") from error


def _upright(image: Image.Image) -> Image.Image:
    with suppress(Exception):  # A broken EXIF block is no reason to refuse the pixels.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def open_image(source: object) -> Image.Image:
    """Read no more than a file's header."""
    max_pixels()
    content = _content(source)
    if content is not None:
        image = _from_bytes(content)
    elif isinstance(source, np.ndarray):
        image = _from_array(source)
    elif isinstance(source, Image.Image):
        image = source
    else:
        kind = type(source).__name__
        raise InputError(f"image: expected a path, bytes or a PIL image, not {kind}")
    if _pixels(image) > max_pixels():
        raise _too_many_pixels()
    if not _pixels(image):
        raise InputError("image: it has no pixels")
    # The caller's image must not be turned. But a TIFF turns itself, and a copy lacks its tags.
    if image is source and image.format != "TIFF":
        _load(image)
        return image.copy()
    return image


def _pixels(image: Image.Image, *, is_deep: bool = False) -> int:
    """Colour in DICOM or in 16 bits takes so much memory to decode that it counts threefold."""
    is_heavy = is_deep or (image.format == "DICOM" and image.mode == "RGB")
    return image.width * image.height * (3 if is_heavy else 1)


def _content(source: object) -> bytes | None:
    """The file that a source is or names."""
    match source:
        case bytes() | bytearray():
            return bytes(source)
        case str() | os.PathLike():
            return _read_file(source)
        # An image that is not decoded yet cannot have been changed since it was opened.
        case ImageFile(tile=[_, *_], fp=file) if file and not file.closed and not source.tell():
            # Their pixels alone would give another tensor than their files do.
            if source.format in ("JPEG", "MPO") or _is_deep_colour(source):
                file.seek(0)
                return bytes(file.read())
    return None


def _read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"image: cannot read the file: {error.strerror}") from error
    except ValueError as error:
        raise InputError("image: its path holds a NUL character") from error


def _from_bytes(data: bytes) -> Image.Image:
    if not data:
        raise InputError("image: it is empty")
    if is_dicom(data):
        return DicomImage(io.BytesIO(data))
    try:
        image = Image.open(io.BytesIO(data), formats=_heif() if _HEIC.match(data) else FORMATS)
    except Image.DecompressionBombError as error:
        raise _too_many_pixels() from error
    except UnidentifiedImageError as error:
        cause = "not a readable image"
        for name, (offset, signature) in _OTHER_FORMATS.items():
            if data.startswith(signature, offset):
                cause = f"{name} is not read"
        formats = ", ".join([*FORMATS, "HEIC", "DICOM"])
        raise InputError(f"image: {cause}; the formats read are {formats}") from error
    except Exception as error:
        raise InputError("image: its header is truncated or damaged") from error
    image.info.pop(_DEEP_COLOUR, None)  # A PNG may put any key there.
    if _is_deep_colour(image):
        image.info[_DEEP_COLOUR] = data
    return image


@cache
def _heif() -> tuple[str]:
    import pi_heif  # Here, since most services never meet one.

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return ("HEIF",)


def _from_array(pixels: NDArray[Any]) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    grey = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
    colour = pixels.ndim == 3 and pixels.shape[2] in (3, 4) and pixels.dtype == np.uint8
    if not (grey or colour):
        raise InputError(
            "image: an array must be uint8 with shape (height, width) or (height, width, "
            f"channels), not {pixels.dtype} with shape {pixels.shape}"
        )
    return Image.fromarray(pixels)


def _to_eight_bits(image: Image.Image, bits: int) -> Image.Image:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which turns an X-ray white.
        levels = _levels(_declared_bits(image) or bits)
        return Image.fromarray((255 - levels if _is_inverted(image) else levels)[np.asarray(image)])
    if image.mode in ("I", "F"):
        raise InputError("image: signed and 32-bit pixels have no known scale; save 8 or 16 bits")
    if image.has_transparency_data:
        return _on_white(image)
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _levels(bits: int) -> NDArray[np.uint8]:
    """For each value of 16 bits, of which so many are in use, the value in 8."""
    return np.asarray(np.rint(np.minimum(np.arange(2**16) / (2**bits - 1), 1) * 255), np.uint8)


def _is_deep_colour(image: ImageFile) -> bool:
    """Before it is decoded."""
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and _tiff_bits(image) == 16
    return any(tile.args in ("RGB;16B", "RGBA;16B") for tile in image.tile)


def _with_lower_bits(image: Image.Image, bits: int) -> Image.Image:
    """Decode 16-bit colour again, and scale it as grey is scaled."""
    import imagecodecs

    if _pixels(image, is_deep=True) > max_pixels():
        raise _too_many_pixels()
    content, is_tiff = image.info[_DEEP_COLOUR], image.format == "TIFF"
    # Once decoded, a TIFF has lost the tag that turns it.
    tags = (Image.open(io.BytesIO(content)) if is_tiff else image).getexif()
    try:
        values = imagecodecs.tiff_decode(content) if is_tiff else imagecodecs.png_decode(content)
        if tags.get(ExifTags.Base.PlanarConfiguration) == 2:
            values = np.moveaxis(values, 0, -1)
        scaled = Image.fromarray(_levels(bits)[values[:, :, :3]])
        if image.mode == "RGBA":
            scaled.putalpha(Image.fromarray(_levels(bits)[values[:, :, 3]]))
    except Exception as error:  # As in `_load`.
        raise InputError(f"image: the {image.format} data is truncated or damaged") from error
    scaled.getexif()[ExifTags.Base.Orientation] = tags.get(ExifTags.Base.Orientation, 1)
    return scaled


def _on_white(image: Image.Image) -> Image.Image:
    """A strip at a time, since each step makes a copy."""
    flat, rows = Image.new("RGB", image.size), max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height))).convert("RGBA")
        flat.paste(Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip), (0, top))
    return flat


def _tiff_bits(image: Image.Image) -> int:
    return int(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0])


def _declared_bits(image: Image.Image) -> int | None:
    return _tiff_bits(image) if _tiff_bits(image) < 16 else None


def _is_inverted(image: Image.Image) -> bool:
    """In such a TIFF, zero is white. Pillow allows for that only up to 8 bits."""
    return bool(getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0)


@cache
def max_pixels() -> int:
    """Read from the environment here, so that one limit holds for every command and for Python."""
    text = os.environ.get("DEMUR_MAX_PIXELS") or str(_DEFAULT_MAX_PIXELS)
    if not text.isdecimal() or not int(text):
        raise SettingsError("DEMUR_MAX_PIXELS must be a whole number above 0")
    if Image.MAX_IMAGE_PIXELS:  # Pillow's own guard must not come first.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, int(text))
    return int(text)


def _too_many_pixels() -> TooLargeError:
    return TooLargeError(f"image: it has more than {max_pixels():,} pixels (DEMUR_MAX_PIXELS)")
