"""What a kind of input must be able to do, so that no other code needs to know which it is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from demur.base.arrays import Tensors
from demur.inputs.encoded import Batch, Encoded

# One element of a tensor of the Open Inference Protocol, and the datatypes that models advertise.
Element = bytes | str | float | bool | None
ElementType = Literal["BYTES", "FP64"]


@dataclass(frozen=True)
class Preview:
    """An input as a person sees it."""

    picture: str | None = None  # A data URL.
    features: Mapping[str, object] = field(default_factory=dict)


class KeptInput(NamedTuple):
    """An input as it is stored for reviewers, and sent to them."""

    media_type: str
    content: bytes


Box = tuple[float, float, float, float]  # Left, top, right and bottom, as shares of an image.


class Occlusion(NamedTuple):
    """An input without one of its parts: each variant has something else in that place."""

    part: str
    variants: Sequence[Encoded]
    box: Box | None = None
    column: str | None = None  # Of a word.


class InputKind(BaseModel, ABC):
    """A subclass is a kind of input, and an instance of it is one model's schema.

    A *source* is an input as a caller gave it: a path, an image's bytes or a row, say.
    """

    model_config = ConfigDict(frozen=True)

    plural: ClassVar[str]  # What messages call several of them.
    json_field: ClassVar[str]  # The field of a request that holds one.
    # Whether one takes so many bytes that only a few are held in memory, or sent, at a time.
    is_large: ClassVar[bool] = True
    # The tensors of `collate` that are only as wide as their longest row, with 0 for padding.
    ragged_tensors: ClassVar[tuple[str, ...]] = ()
    # Whether two equal inputs are surely one case. Two people may well have equal rows.
    repeats_are_copies: ClassVar[bool]
    # Whether a file of them may hold a quantity to predict, and so be no classification task.
    may_have_continuous_target: ClassVar[bool]

    @abstractmethod
    def encode(self, source: object) -> Encoded:
        """Check a source and make its tensor. Raises InputError."""

    @abstractmethod
    def synthetic(self, random: np.random.Generator) -> Encoded:
        """Make up an input, to warm a model or compare devices with."""

    @property
    def needs_thread(self) -> bool:
        """Whether `encode` and `keep` may take too long for the event loop."""
        return True

    @property
    def suits_gpu(self) -> bool:
        """Whether its models take a few large steps, and not many tiny ones."""
        return True

    def collate(self, inputs: Iterable[Encoded]) -> Tensors:
        """Return what `classifier.onnx` takes for them."""
        return {"input": Batch.of(inputs).tensor}

    def batches(self, inputs: Batch | Sequence[Encoded], most: int) -> Iterator[Sequence[int]]:
        """Group the places of inputs into the batches that run best."""
        places = range(len(inputs))
        return (places[start : start + most] for start in places[::most])

    def exact_digest(self, source: object, encoded: Encoded) -> int:
        """Return the digest that a copy of the source would have, in any file format."""
        return encoded.digest

    @abstractmethod
    def preview(self, source: object) -> Preview:
        """Show a source that `encode` has accepted."""

    # Review.

    @abstractmethod
    def keep(self, source: object) -> KeptInput:
        """Return what a reviewer needs of a source that `encode` has accepted, and no more."""

    @abstractmethod
    def restore(self, kept: KeptInput) -> object:
        """Return the source that was kept."""

    @abstractmethod
    def occlusions(self, source: object) -> Iterator[Occlusion]:
        """Take each part of a source away in turn."""

    @classmethod
    def from_python(cls, source: object) -> object:
        """Return a caller's object as the service would get it from a client."""
        return source

    # Requests in JSON.

    @classmethod
    @abstractmethod
    def is_source(cls, value: object) -> bool:
        """Whether a Python value is one input of this kind."""

    @classmethod
    def is_single(cls, value: object) -> bool:
        """Whether a value is surely one source, and not a stack of them."""
        return cls.is_source(value)

    @classmethod
    @abstractmethod
    def to_json(cls, source: Any) -> object:
        """Return what goes in `json_field`, so that it means what it does in Python."""

    @classmethod
    @abstractmethod
    def from_json(cls, value: Any) -> object:
        """Return the source for what `json_field` held. Raises InputError."""

    @abstractmethod
    def example(self) -> object:
        """Return something for `json_field` that the model takes."""

    @property
    def value_count(self) -> int:
        """The most JSON values, or tensors, that one input is sent as."""
        return 1

    # Requests in the Open Inference Protocol.

    @property
    @abstractmethod
    def tensor_types(self) -> dict[str, ElementType]:
        """The tensors that a caller should send, by name."""

    @abstractmethod
    def match_tensors(self, names: Sequence[str], datatypes: Sequence[str]) -> list[str]:
        """Return the schema's own name for each tensor that was sent. Raises InputError."""

    @abstractmethod
    def from_elements(self, elements: Mapping[str, Element]) -> object:
        """Return the source for one element of each tensor. Raises InputError."""

    # The bundle.

    def files(self) -> dict[str, bytes]:
        """What a bundle must hold for this schema beside its manifest, by file name."""
        return {}

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        """Return the schema, complete with what `files()` gave when the bundle was written."""
        return self
