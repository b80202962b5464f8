"""Resize, then crop the centre, pixel for pixel as torchvision, timm and transformers do."""

from typing import Literal

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]

_MAX_ELONGATION = 32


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
