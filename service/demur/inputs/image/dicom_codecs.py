"""A DICOM file's stored values. What is compressed is decoded only at the size that the tags give.

imagecodecs decodes it, since it reads every kind of JPEG and none of its decoders is under the GPL.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.base.errors import InputError

_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_MAX_TILES = 4096


def stored_pixels(file: Any) -> tuple[NDArray[Any], bool]:
    """Return (rows, columns) or (rows, columns, 3) values, and whether colours are YCbCr."""
    from pydicom import encaps, pixels, uid

    if not file.file_meta.get("TransferSyntaxUID"):
        is_implicit, _ = file.original_encoding
        plain = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        file.file_meta.TransferSyntaxUID = plain
    syntax = file.file_meta.TransferSyntaxUID
    is_ycc = file.PhotometricInterpretation in ("YBR_FULL", "YBR_FULL_422")
    if syntax in uid.UncompressedTransferSyntaxes:
        return pixels.pixel_array(file, index=0, raw=True), is_ycc

    if syntax in uid.RLETransferSyntaxes:
        decode = _run_lengths
    elif syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        decode = _jpeg
    elif syntax in uid.JPEG2000TransferSyntaxes:
        decode = _jpeg_2000
    else:
        raise InputError("image: this DICOM compression is not read; use a kind of JPEG, or RLE")
    frame = encaps.get_frame(file.PixelData, 0, number_of_frames=1)
    values, bits, is_ycc = decode(frame, file, is_ycc)
    if values.shape != _shape(file):
        raise _unlike_its_tags()
    # Most formats do not know of a sign, and bits above those that are stored may hold anything.
    values = values.view(f"{'ui'[file.PixelRepresentation]}{values.itemsize}")
    spare = max(0, 8 * values.itemsize - bits)
    values <<= spare
    values >>= spare
    return values, is_ycc


def _run_lengths(frame: bytes, file: Any, is_ycc: bool) -> tuple[NDArray[Any], int, bool]:
    """Each byte of each sample is a segment of its own, the most significant first."""
    import imagecodecs

    size, area = np.dtype(f"u{file.BitsAllocated // 8}").itemsize, file.Rows * file.Columns
    count, *starts = struct.unpack_from("<16I", frame)
    if count != size * file.SamplesPerPixel or size > 4:
        raise _unlike_its_tags()
    planes = np.empty((area, count), np.uint8)
    for plane, start, end in zip(planes.T, starts, [*starts[1:count], None], strict=False):
        # Some writers pad a segment.
        segment = imagecodecs.packbits_decode(frame[start:end], out=area + 256)
        plane[:] = np.frombuffer(segment, np.uint8, area)
    values = planes.view(f">u{size}").astype(f"u{size}")
    return values.reshape(_shape(file)), file.BitsStored, is_ycc


def _jpeg(frame: bytes, file: Any, is_ycc: bool) -> tuple[NDArray[Any], int, bool]:
    """Lossy, lossless or JPEG-LS. Where its own headers name the colours, they count."""
    import imagecodecs

    at = 2
    while frame[at + 1] not in _FRAME_MARKERS:
        if frame[at] != 0xFF or frame[at + 1] < 0xC0 or 0xD0 <= frame[at + 1] <= 0xDA:
            raise _unlike_its_tags()
        is_ycc = is_ycc or frame.startswith(b"JFIF", at + 4)
        is_filling = frame[at + 1] == 0xFF
        at += 1 if is_filling else 2 + int.from_bytes(frame[at + 2 : at + 4])
    start, marker, _, bits, *shape = struct.unpack_from(">BBHBHHB", frame, at)
    if start != 0xFF or shape != [file.Rows, file.Columns, file.SamplesPerPixel]:
        raise _unlike_its_tags()
    if frame.find(b"\xff\xd9", at) < 0:  # The decoder would make up the rest.
        raise InputError("image: the DICOM file's compressed pixels are truncated")
    is_ycc = is_ycc and frame[at + 10 : at + 17 : 3].upper() != b"RGB"
    if marker == 0xF7:
        return imagecodecs.jpegls_decode(frame), bits, is_ycc
    space = "RGB" if file.SamplesPerPixel == 3 else None  # The same twice, so that none converts.
    values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    return values, min(bits, file.BitsStored), is_ycc


def _jpeg_2000(frame: bytes, file: Any, is_ycc: bool) -> tuple[NDArray[Any], int, bool]:
    """High-throughput too."""
    import imagecodecs

    stream = frame[frame.index(_JPEG_2000_START) :]  # Some writers put it in a container.
    right, bottom, left, top, across, down, *_, samples, depth = struct.unpack_from(
        ">8IHB", stream, 8
    )
    if (bottom - top, right - left, samples) != (file.Rows, file.Columns, file.SamplesPerPixel):
        raise _unlike_its_tags()
    if -(-right // across) * -(-bottom // down) > _MAX_TILES:  # Each takes memory of its own.
        raise InputError(f"image: the DICOM file has over {_MAX_TILES:,} tiles")
    return imagecodecs.jpeg2k_decode(stream, planar=False, numthreads=1), depth % 128 + 1, is_ycc


def _shape(file: Any) -> tuple[int, ...]:
    return (file.Rows, file.Columns, 3) if file.SamplesPerPixel == 3 else (file.Rows, file.Columns)


def _unlike_its_tags() -> InputError:
    return InputError("image: the DICOM file's compressed pixels are not what its tags describe")
