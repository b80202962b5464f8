"""Open a DICOM file within limits. Only its pixels leave this module, and the patient's id.

pydicom is imported when it is needed, since that takes a fifth of a second.
"""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageFile

from demur.base.errors import InputError, TooLargeError
from demur.inputs.image import dicom_display
from demur.inputs.image.dicom_codecs import stored_pixels

# After a preamble, or in a file without one: the first tag of its meta data or of its data set.
_START = re.compile(
    rb".{128}DICM|\x02\0[\0\x01]\0(UL|OB)|\x08\0[\0-\x16]\0([A-Z]{2}|.\0\0\0)", re.S
)
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LAYOUT = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration"),
    *("PhotometricInterpretation", "BitsAllocated", "BitsStored", "PixelRepresentation"),
)
_ID = "PatientID"
_MAX_TAG_BYTES = 2**20  # Parsed, tags take up to a hundred times their size.


def is_dicom(start: bytes) -> bool:
    return _START.match(start) is not None


class DicomImage(ImageFile.ImageFile):
    """As with Pillow's own formats, the size is known before any pixel is decoded."""

    format = "DICOM"
    is_flat = False  # Once loaded: whether it has next to no contrast.

    def _open(self) -> None:
        assert self.fp is not None
        try:
            self._file = file = _read(self.fp, [*_PIXELS, *_LAYOUT, *dicom_display.TAGS, _ID])
            self.patient = _patient(file)
            if not any(name in file for name in _PIXELS) or 0 in (file.Rows, file.Columns):
                raise InputError("image: the DICOM file has no pixels")
            frames = int(file.get("NumberOfFrames") or 1)
            if frames > 1:
                raise InputError(f"image: the DICOM file has {frames:,} frames; send one frame")
            self._size = int(file.Columns), int(file.Rows)
            is_palette = file.PhotometricInterpretation == "PALETTE COLOR"
            self._mode = {1: "RGB" if is_palette else "L", 3: "RGB"}[file.SamplesPerPixel]
        except InputError:
            raise
        except Exception as error:  # pydicom raises many types, and its messages may quote a tag.
            raise InputError("image: the DICOM file is truncated or damaged") from error

    def load(self) -> Any:
        if self.fp:
            pixels, self.is_flat = dicom_display.as_shown(*stored_pixels(self._file), self._file)
            self.im, self.fp = Image.fromarray(pixels).im, None
            del self._file
        return Image.Image.load(self)


def patient_id(path: Path) -> str | None:
    with suppress(Exception), path.open("rb") as file:  # Reading its pixels reports any fault.
        if is_dicom(file.read(132)):
            return _patient(_read(file, [_ID]))
    return None


def _patient(file: Any) -> str | None:
    """From the raw bytes, since pydicom's warning about an ill-formed value may quote it."""
    element = file.get_item(_ID)
    if element is None or not isinstance(element.value, bytes):
        return None
    return element.value.strip(b" \0").decode(errors="backslashreplace") or None


def _read(stream: IO[bytes], tags: Sequence[str]) -> Any:
    """Read these tags, and skip the rest."""
    import pydicom

    stream.seek(0)
    counted = _Counted(stream)
    file = pydicom.dcmread(counted, force=True, specific_tags=list(tags))
    counted.check(sum(len(file[name].value or b"") for name in _PIXELS if name in file))
    return file


class _Counted(io.RawIOBase):
    """Stops pydicom, which has no limits, before it fills the memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._total = self._longest = 0

    def read(self, size: int = -1) -> bytes:
        if size < 0:  # pydicom asks for all the rest only to inflate it.
            raise InputError(
                "image: a DICOM file that is deflated whole is not read; save it plain"
            )
        content = self._stream.read(size)
        self._total += len(content)
        self._longest = max(self._longest, len(content))
        self.check(self._longest)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def check(self, pixel_bytes: int) -> None:
        if self._total - pixel_bytes > _MAX_TAG_BYTES:
            raise TooLargeError("image: the DICOM file has over 1 MB of tags; strip private ones")
