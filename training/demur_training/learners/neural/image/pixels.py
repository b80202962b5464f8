"""What all image networks share: the size of the data, scaling, augmentation and novelty."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from demur.base.errors import InputError
from demur.data import Dataset
from demur.inputs.image.decoding import brightest, load_pixels, open_image
from demur_training.data.predictions import FAMILIAR_IMAGES, Familiarity, View

_SAMPLE = 100


@dataclass(frozen=True)
class Survey:
    side: int  # The median of the shorter sides.
    grey: bool
    bits: int  # Those that 16-bit grey uses: 8, 10, 12, 14 or all.


def survey(dataset: Dataset) -> Survey:
    """Look at images spread evenly through the data."""
    sides, grey, peaks = [], True, []
    for source in dataset.inputs[:: max(1, len(dataset) // _SAMPLE)]:
        with suppress(InputError):  # Encoding reports these.
            opened = open_image(source)
            peaks.append(brightest(opened) or 0)
            image = load_pixels(opened)
            sides.append(min(image.size))
            grey = grey and (image.mode == "L" or not np.ptp(np.asarray(image), axis=2).any())
    peak = max(peaks, default=0) or 2**16 - 1
    bits = next(bits for bits in range(8, 17, 2) if peak < 2**bits)
    return Survey(round(statistics.median(sides or [0])), grey, bits)


def image_familiarity(early: int, late: int) -> Familiarity:
    """For features that begin with `early` ones of a shallow layer and end with `late` deep ones.

    The deep ones notice other things. The shallow ones notice blur, noise and blank frames.
    """
    deep, shallow = View(start=-late), View(stop=early, importance=0.4)
    return replace(FAMILIAR_IMAGES, views=(deep, shallow) if early else (deep,))


class Normalise(nn.Module):
    """uint8 (n, size, size, channels) -> standardised float (n, channels, size, size)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean)[:, None, None])
        self.register_buffer("deviation", 255 * torch.tensor(deviation)[:, None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        # With channels last, ONNX Runtime would work through three values at a time.
        return (pixels.float().permute(0, 3, 1, 2) - self.mean) / self.deviation


class RandomShift(nn.Module):
    """In training, move each image by a few pixels. No mirroring: it changes digits and text."""

    def forward(self, pixels: Tensor) -> Tensor:
        if not self.training:
            return pixels
        count, size = pixels.shape[:2]
        reach = max(1, size // 20)
        shifts = torch.randint(-reach, reach + 1, (2, count, 1), device=pixels.device)
        rows, columns = (torch.arange(size, device=pixels.device) + shifts).clamp(0, size - 1)
        images = torch.arange(count, device=pixels.device)
        return pixels[images[:, None, None], rows[:, :, None], columns[:, None, :]]
