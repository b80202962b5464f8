"""How a model takes its images: their size, and the ways in which one is sent."""

import base64
import binascii
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from demur.base.errors import InputError
from demur.inputs.encoded import UNUSUAL_VALUE, Encoded, InputWarning
from demur.inputs.image import review
from demur.inputs.image.decoding import (
    ImageSource,
    as_file,
    brightest,
    decode,
    is_flat_scan,
    load_pixels,
    open_image,
    room_for,
)
from demur.inputs.kind import Element, ElementType, InputKind, KeptInput, Occlusion, Preview

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]

_MAX_ELONGATION = 32
_THUMBNAIL = (160, 160)
_TENSOR = "image"
_DATA_URL = re.compile(r"\s*data:[^,]{0,200},", re.IGNORECASE)
_TO_PLAIN_BASE64 = str.maketrans("-_", "+/", " \t\r\n=")


class Framing(BaseModel):
    """How the makers of a wrapped model brought an image to its size."""

    model_config = ConfigDict(frozen=True)

    resize: PositiveInt | tuple[PositiveInt, PositiveInt] = Field(
        description="The shorter side, or the height and width."
    )
    crop: tuple[PositiveInt, PositiveInt] = Field(description="The height and width that are kept.")
    interpolation: Interpolation
    rounds_down: bool = Field(
        default=False, description="Whether half of an odd margin rounds down, and not to even."
    )

    def apply(self, image: Image.Image) -> Image.Image:
        """Resize and crop, pixel for pixel as torchvision, timm and transformers do."""
        height, width = self._resized(image)
        kept_height, kept_width = self.crop
        top, left = self._half(height - kept_height), self._half(width - kept_width)
        right, bottom = left + kept_width, top + kept_height
        resampling = Image.Resampling[self.interpolation.upper()]
        if max(height, width) <= _MAX_ELONGATION * min(height, width):
            return image.resize((width, height), resampling).crop((left, top, right, bottom))
        # A sliver would fill the memory once enlarged, so only the part that is kept is resized.
        across, down = image.width / width, image.height / height
        box = (left * across, top * down, right * across, bottom * down)
        return image.resize((kept_width, kept_height), resampling, box)

    def _resized(self, image: Image.Image) -> tuple[int, int]:
        if isinstance(self.resize, tuple):
            return self.resize
        shorter = min(image.size)
        return self.resize * image.height // shorter, self.resize * image.width // shorter

    def _half(self, margin: int) -> int:
        return margin // 2 if self.rounds_down else round(margin / 2)


class ImageSchema(InputKind):
    """The upright image, or its centre square, as uint8 (size, size, channels).

    Scaling by mean and deviation happens inside `classifier.onnx`.
    """

    plural = "images"
    json_field = "image"
    repeats_are_copies = True
    may_have_continuous_target = False

    kind: Literal["image"] = "image"
    size: PositiveInt
    channels: Literal[1, 3] = 3
    target: str | None = Field(default=None, description="The label column of an image list.")
    framing: Framing | None = Field(
        default=None, description="A wrapped model's, in place of the centre square."
    )
    whole_image: bool = Field(
        default=False, description="Whether it is squeezed into the square, and not cut."
    )
    bits: int = Field(default=16, description="How many bits of 16 the training images used.")
    grouped: bool = Field(
        default=False, description="Whether a DICOM file's patient is kept, as a pseudonym."
    )

    def encode(self, source: object) -> Encoded:
        if isinstance(source, Mapping):
            raise InputError("this model takes an image, not features")
        image = open_image(source)
        full_size = image.size
        if not self.framing:
            # A JPEG decodes several times faster at a half, a quarter or an eighth of its size.
            image.draft(None, (2 * self.size, 2 * self.size))
        is_draft = image.size != full_size
        with room_for(image):
            warnings = self._warnings(image)
            image = load_pixels(image, self.bits)
            mode = "L" if self.channels == 1 else "RGB"
            if image.mode == "RGB" and mode == "L":
                image = image.convert(mode)
            image = self._frame(image).convert(mode)
        return Encoded(np.atleast_3d(np.asarray(image)), warnings, is_draft)

    def _warnings(self, image: Image.Image) -> tuple[InputWarning, ...]:
        """For 16 bits on another scale than that of training, or a window that misses a scan."""
        peak = brightest(image)
        if peak is not None and peak >= 2**self.bits:
            return (InputWarning(code=UNUSUAL_VALUE, field=self.json_field),)
        if (peak is not None and peak < 2**self.bits // 8) or is_flat_scan(image):
            return (InputWarning(code="low_contrast", field=self.json_field),)
        return ()

    def _frame(self, image: Image.Image) -> Image.Image:
        if self.framing:
            return self.framing.apply(image)
        if self.whole_image:
            return image.resize((self.size, self.size), Image.Resampling.BICUBIC)
        side = min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        box = (left, top, left + side, top + side)
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC, box=box)

    def synthetic(self, random: np.random.Generator) -> Encoded:
        """Blurred patches of colour."""
        return self.encode(random.integers(256, size=(6, 6, 3), dtype=np.uint8))

    def exact_digest(self, source: object, encoded: Encoded) -> int:
        return self.encode(decode(source, self.bits)).digest if encoded.is_draft else encoded.digest

    def preview(self, source: object) -> Preview:
        image, content = decode(source, self.bits), io.BytesIO()
        image.thumbnail(_THUMBNAIL)
        image.save(content, "JPEG", quality=85)
        return Preview(f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}")

    def keep(self, source: object) -> KeptInput:
        side = self.framing.resize if self.framing else self.size
        least_side = int(np.max(side))
        return review.pixels_alone(source, self.bits, least_side=least_side, grouped=self.grouped)

    def restore(self, kept: KeptInput) -> bytes:
        return kept.content

    def occlusions(self, source: object) -> Iterator[Occlusion]:
        for name, box, image in review.without_each_region(decode(source, self.bits)):
            yield Occlusion(name, [self.encode(image)], box)

    @classmethod
    def is_source(cls, value: object) -> bool:
        return isinstance(value, str | os.PathLike | bytes | bytearray | Image.Image | np.ndarray)

    @classmethod
    def is_single(cls, value: object) -> bool:
        if isinstance(value, np.ndarray):
            return value.ndim == 3 and value.shape[2] <= 4
        return cls.is_source(value)

    @classmethod
    def to_json(cls, source: ImageSource) -> str:
        return base64.b64encode(as_file(source)).decode()

    @classmethod
    def from_json(cls, value: str) -> bytes:
        """Take base64 in either alphabet, with or without padding, or as a data URL."""
        prefix = _DATA_URL.match(value)
        plain = value[prefix.end() if prefix else 0 :].translate(_TO_PLAIN_BASE64)
        try:
            return binascii.a2b_base64(plain + "=" * (-len(plain) % 4), strict_mode=True)
        except ValueError as error:
            raise InputError(
                "image: not valid base64; send the file's contents, as no URL or path is opened"
            ) from error

    def example(self) -> str:
        return self.to_json(Image.new("L", (8, 8), "grey"))

    @property
    def tensor_types(self) -> dict[str, ElementType]:
        return {_TENSOR: "BYTES"}

    def match_tensors(self, names: Sequence[str], datatypes: Sequence[str]) -> list[str]:
        if list(zip(names, datatypes, strict=True)) != [(_TENSOR, "BYTES")]:
            raise InputError("inputs: this model takes one, 'image', as BYTES that hold files")
        return [_TENSOR]

    def from_elements(self, elements: Mapping[str, Element]) -> bytes:
        element = elements[_TENSOR]
        if not isinstance(element, bytes):
            return self.from_json(str(element or ""))
        if element.isascii():  # No image is, so a client has sent its base64 in binary.
            with suppress(InputError):
                return self.from_json(element.decode())
        return element
