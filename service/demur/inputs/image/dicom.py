"""Read a DICOM file as a viewer shows it. Only the pixels leave this module, and the patient's id.

pydicom is imported when it is needed, since that takes a fifth of a second.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.base.errors import InputError

_DEFLATED = b"1.2.840.10008.1.2.1.99"


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def read_dicom(content: bytes, check_size: Callable[[int, int], None]) -> Image.Image:
    """`check_size` gets the width and the height, before any pixel is decoded."""
    import pydicom
    from pydicom.pixels import get_decoder

    if _DEFLATED in content[:1024]:  # Even its header would be inflated with no limit.
        raise InputError("image: a DICOM file that is deflated whole is not read; save it plain")
    try:
        file = pydicom.dcmread(io.BytesIO(content))
        if "PixelData" not in file:
            raise InputError("image: the DICOM file has no pixels")
        frames = int(file.get("NumberOfFrames") or 1)
        if frames > 1:
            raise InputError(f"image: the DICOM file has {frames:,} frames; send one frame")
        check_size(file.Columns, file.Rows)
        syntax = file.file_meta.TransferSyntaxUID
        if not get_decoder(syntax).is_available:
            raise InputError(
                f"image: DICOM in {syntax.name} needs Demur's dicom extra, as in "
                "pip install 'demur[dicom]'"
            )
        return Image.fromarray(_as_shown(file))
    except InputError:
        raise
    except Exception as error:  # pydicom raises many types, and its messages may quote a tag.
        raise InputError(
            "image: the DICOM file is truncated or damaged, or its compression needs Demur's "
            "dicom extra"
        ) from error


def patient_id(path: Path) -> str | None:
    with suppress(Exception), path.open("rb") as file:  # Reading its pixels reports any fault.
        if not is_dicom(file.read(132)):
            return None
        import pydicom

        return str(pydicom.dcmread(path, specific_tags=["PatientID"]).PatientID).strip() or None
    return None


def _as_shown(file: Any) -> NDArray[np.uint8]:
    from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

    stored, photometric = pixel_array(file, index=0), file.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        colours = apply_color_lut(stored, file)[:, :, :3]
        return _scaled(colours, 0, 255 if colours.max() <= 255 else 65_535)
    if stored.ndim == 3:  # pydicom has turned YBR into RGB.
        return _scaled(stored, 0, 2**file.BitsStored - 1)
    # Grey has at most 65,536 values, so transforming those spares a large image's memory.
    low = int(stored.min())
    levels = np.arange(low, int(stored.max()) + 1) if stored.itemsize <= 2 else stored
    grey = _through_window(apply_modality_lut(levels.astype(stored.dtype), file), file)
    if photometric == "MONOCHROME1":
        grey = 255 - grey
    return grey if levels is stored else grey[stored.astype(np.int32) - low]


def _through_window(values: NDArray[Any], file: Any) -> NDArray[np.uint8]:
    """The file's first window or table. Without either, the image's own darkest to its lightest."""
    from pydicom.pixels import apply_voi_lut

    if file.get("VOILUTSequence"):
        bits = file.VOILUTSequence[0].LUTDescriptor[2]
        return _scaled(apply_voi_lut(np.rint(values).astype(np.int64), file), 0, 2**bits - 1)
    if file.get("WindowCenter") is not None and np.ravel(file.get("WindowWidth") or 0)[0] >= 1:
        ends = apply_voi_lut(np.array([-1e12, 1e12]), file)  # Its range of output is its own.
        return _scaled(apply_voi_lut(values, file), ends[0], ends[1])
    return _scaled(values, values.min(), values.max())


def _scaled(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    shares = (values.astype(np.float32) - float(black)) / ((float(white) - float(black)) or 1)
    levels: NDArray[np.uint8] = np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
    return levels
