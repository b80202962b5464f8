"""Inputs that have been checked and encoded, one at a time or together."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from demur.base.arrays import Flags, Indices

OUT_OF_RANGE = "out_of_range"
EMPTY_TEXT = "empty_text"
UNUSUAL_VALUE = "unusual_value"


class InputWarning(BaseModel):
    """Something about one field that the model did not see in training."""

    model_config = ConfigDict(frozen=True)

    code: str = Field(description="Such as `unseen_category` or `out_of_range`. Accept new values.")
    field: str


class Text(NamedTuple):
    """As much of a row's text as the model reads."""

    letters: str
    tokens: Indices  # (max_tokens,): the encoder's ids plus 1, filled up with zeros.
    max_characters: int

    def tobytes(self) -> bytes:
        """Bundles and logs store digests of these bytes, so they may not change."""
        points = np.frombuffer(
            self.letters.ljust(self.max_characters, "\0").encode("utf-32-le"), "<u4"
        )
        return np.concatenate([self.tokens, points]).astype(np.float32).tobytes()


class Encoded(NamedTuple):
    """One checked input, ready to join a batch."""

    tensor: NDArray[Any]
    warnings: tuple[InputWarning, ...] = ()
    is_draft: bool = False  # Whether it is from a JPEG decoded at a reduced size.
    text: Text | None = None

    @property
    def digest(self) -> int:
        """64 bits that are equal for inputs that the model cannot tell apart."""
        content = self.tensor.tobytes() + (self.text.tobytes() if self.text else b"")
        return int.from_bytes(hashlib.sha256(content).digest()[:8])


@dataclass(frozen=True, slots=True)
class Batch:
    """Any number of checked inputs, in one tensor."""

    tensor: NDArray[Any]
    warnings: Sequence[tuple[InputWarning, ...]]
    texts: Sequence[Text | None]

    @classmethod
    def of(cls, inputs: "Iterable[Encoded]") -> "Batch":
        if isinstance(inputs, Batch):
            return inputs
        inputs = list(inputs)
        tensor = np.array([each.tensor for each in inputs])
        return cls(tensor, [each.warnings for each in inputs], [each.text for each in inputs])

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[Encoded]:
        for tensor, warnings, text in zip(self.tensor, self.warnings, self.texts, strict=True):
            yield Encoded(tensor, warnings, text=text)

    def take(self, places: Sequence[int] | Indices) -> "Batch":
        if isinstance(places, range):
            part = slice(places.start, places.stop, places.step)
            return Batch(self.tensor[part], self.warnings[part], self.texts[part])
        warnings, texts = [self.warnings[at] for at in places], [self.texts[at] for at in places]
        return Batch(self.tensor[np.asarray(places, np.int64)], warnings, texts)

    @property
    def out_of_range(self) -> Flags:
        """Whether a warning alone makes each unfamiliar."""
        flags = np.zeros(len(self), bool)
        for place, warnings in enumerate(self.warnings):
            if warnings:
                flags[place] = any(each.code in (OUT_OF_RANGE, EMPTY_TEXT) for each in warnings)
        return flags
