"""From a DICOM file's stored values to what a viewer shows, by part 3, C.11 of the standard."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.base.arrays import Floats
from demur.base.errors import InputError

_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
_PALETTE = (
    "{}PaletteColorLookupTableDescriptor",
    "{}PaletteColorLookupTableData",
    "Segmented{}PaletteColorLookupTableData",
)
TAGS = (
    *_GROUPS,
    *("RescaleSlope", "RescaleIntercept", "ModalityLUTSequence", "PresentationLUTShape"),
    *("WindowCenter", "WindowWidth", "VOILUTFunction", "VOILUTSequence"),
    *("PixelPaddingValue", "PixelPaddingRangeLimit"),
    *(name.format(colour) for name, colour in product(_PALETTE, ("Red", "Green", "Blue"))),
)
_STRIP_PIXELS = 250_000
_FEW_LEVELS = 32
_SPECK = 0.001  # Of the pixels.

Pixels = NDArray[np.uint8]


def as_shown(stored: NDArray[Any], is_ycc: bool, file: Any) -> tuple[Pixels, bool]:
    """Return 8-bit grey or RGB, and whether it has next to no contrast."""
    pixels, misses_window = _shown(stored, is_ycc, file)
    step = 1 + min(stored.shape[:2]) // 500
    dark, light = np.quantile(pixels[::step, ::step], [_SPECK, 1 - _SPECK])
    return pixels, misses_window or bool(light - dark < _FEW_LEVELS)


def _shown(stored: NDArray[Any], is_ycc: bool, file: Any) -> tuple[Pixels, bool]:
    from pydicom.pixels import apply_color_lut, convert_color_space

    if file.PhotometricInterpretation == "PALETTE COLOR":
        _check_segments(file)
        colours = apply_color_lut(_all_values(stored)[None], file)[0, :, :3]
        colours = _rounded(colours / _white(colours, 16))
        return _in_strips(colours.__getitem__, stored), False
    if stored.ndim == 2:
        return _grey(stored, file)
    white = _white(stored, file.BitsStored)

    def colour(strip: NDArray[Any]) -> Pixels:
        pixels = strip.astype(np.uint8) if white == 255 else _rounded(strip / white)
        return convert_color_space(pixels, "YBR_FULL", "RGB") if is_ycc else pixels

    return _in_strips(colour, stored), False


def _grey(stored: NDArray[Any], file: Any) -> tuple[Pixels, bool]:
    is_padding = partial(_is_padding, file=file)
    is_real = _in_strips(lambda strip: ~is_padding(strip), stored)
    first = stored.flat[is_real.argmax()]
    low, high = (float(end(stored, where=is_real, initial=first)) for end in (np.min, np.max))
    rescale = partial(_rescaled, tags=_tags(file, "PixelValueTransformationSequence"), file=file)
    used = rescale(np.linspace(low, high, 2**12))
    window = _window(_tags(file, "FrameVOILUTSequence"), used, file)
    is_inverted = (
        file.PhotometricInterpretation == "MONOCHROME1"
        or file.get("PresentationLUTShape") == "INVERSE"
    )

    def show(values: NDArray[Any]) -> Pixels:
        levels = _rounded(window(rescale(values.astype(np.float64))))
        return np.where(is_padding(values), 0, 255 - levels if is_inverted else levels)

    is_flat = np.ptp(_rounded(window(used))) < _FEW_LEVELS
    if stored.itemsize > 2:
        return _in_strips(show, stored), bool(is_flat)
    return _in_strips(show(_all_values(stored)).__getitem__, stored), bool(is_flat)


def _tags(file: Any, macro: str) -> Any:
    """An enhanced file has them in a functional group: the frame's own, or else the shared one."""
    groups = (file.get(name)[0] for name in _GROUPS if file.get(name))
    return next((group.get(macro)[0] for group in groups if group.get(macro)), file)


def _first(tags: Any, name: str, default: float = np.nan) -> float:
    """A tag may be absent, be empty or hold several numbers, and some writers put a comma."""
    value = np.ravel(tags.get(name))[0]
    return default if value in (None, "") else float(str(value).replace(",", "."))


def _is_padding(values: NDArray[Any], file: Any) -> NDArray[np.bool_]:
    """What fills the corners round a scan, or is no number."""
    mark = file.get("PixelPaddingValue")
    if not isinstance(mark, int):
        return np.asarray(~np.isfinite(values))
    limit = file.get("PixelPaddingRangeLimit")
    # The cast mends a sign that the writer left out.
    low, high = sorted(np.array([mark, mark if limit is None else limit]).astype(values.dtype))
    return np.asarray((low <= values) & (values <= high))


def _rescaled(values: Floats, tags: Any, file: Any) -> Floats:
    if table := _table(tags.get("ModalityLUTSequence"), file, file.get("PixelRepresentation")):
        entries, first, _ = table
        return _looked_up(values, entries, first)
    return values * (_first(tags, "RescaleSlope", 1) or 1) + _first(tags, "RescaleIntercept", 0)


def _window(tags: Any, used: Floats, file: Any) -> Callable[[Floats], Floats]:
    """To shares of white, by the first table or window, or else by the values `used`."""
    if table := _table(tags.get("VOILUTSequence"), file, used.min() < 0):
        entries, first, bits = table
        white = 2 ** max(bits, int(entries.max()).bit_length()) - 1
        return partial(_looked_up, entries=entries / white, first=first)
    centre, width = _first(tags, "WindowCenter"), _first(tags, "WindowWidth")
    function = tags.get("VOILUTFunction")
    if function not in ("LINEAR_EXACT", "SIGMOID"):
        centre, width = centre - 0.5, width - 1 or 1e-9  # A width of 1 is a threshold.
    if not (width > 0 and np.isfinite(centre)):
        return lambda values: (values - used.min()) / (np.ptp(used) or 1)
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    return lambda values: (values - centre) / width + 0.5


def _table(items: Any, file: Any, is_signed: bool) -> tuple[Floats, int, int] | None:
    """Return the first lookup table's entries, the value at which they begin, and their bits."""
    if not items or items[0].get("LUTData") is None:
        return None
    count, first, bits = items[0].LUTDescriptor
    count, entries = count % 2**16 or 2**16, items[0].LUTData
    if isinstance(entries, bytes):  # Entries of 8 bits take one byte each, or two.
        order = "<" if file.original_encoding[1] else ">"
        entries = np.frombuffer(entries, f"{order}u{2 if len(entries) >= 2 * count else 1}", count)
    if is_signed and first >= 2**15:
        first -= 2**16
    return np.array(entries, np.float64, ndmin=1), first, bits


def _looked_up(values: Floats, entries: Floats, first: int) -> Floats:
    return entries.take(np.rint(values).astype(np.int64) - first, mode="clip")


def _check_segments(file: Any) -> None:
    """A palette may be stored as segments, which pydicom expands without a limit."""
    size = file.RedPaletteColorLookupTableDescriptor[2] // 8
    order = "<" if file.original_encoding[1] else ">"
    for name in (name for name in TAGS if name.startswith("Segmented") and name in file):
        words, at, entries = np.frombuffer(file.get(name), f"{order}u{size}").tolist(), 0, 0
        while at + 1 < len(words):
            kind, length = words[at : at + 2]
            at, entries = at + 2 + (1 if kind else length), entries + length
            if kind > 1 or entries > 2**16:
                raise InputError("image: the DICOM file's palette is too long, or refers to itself")


def _white(colours: NDArray[Any], bits: int) -> int:
    """Colours of 16 bits often use only 8 or 12."""
    if bits == 16:
        bits = next(each for each in (8, 12, 16) if colours.max() < 2**each)
    return int(2**bits - 1)


def _all_values(stored: NDArray[Any]) -> NDArray[Any]:
    """Each value of this type of 8 or 16 bits, at the place that it gives as an index."""
    return np.arange(256 ** min(stored.itemsize, 2)).astype(stored.dtype)


def _rounded(shares: NDArray[Any]) -> Pixels:
    return np.asarray(np.rint(255 * np.nan_to_num(shares).clip(0, 1)), np.uint8)


def _in_strips(function: Callable[[NDArray[Any]], NDArray[Any]], stored: NDArray[Any]) -> Any:
    """Since each step makes a copy, many of them in double precision."""
    rows = max(1, _STRIP_PIXELS // stored.shape[1])
    return np.concatenate(
        [function(stored[top : top + rows]) for top in range(0, len(stored), rows)]
    )
