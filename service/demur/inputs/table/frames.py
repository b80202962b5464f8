"""DataFrames, read through what pandas and Polars share, so that neither is imported."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np


class Frame(Protocol):
    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> tuple[int, int]: ...


class FrameColumn(NamedTuple):
    name: str
    values: list[Any]
    is_categorical: bool


def is_frame(value: object) -> TypeGuard[Frame]:
    libraries = filter(None, map(sys.modules.get, ("pandas", "polars")))
    return any(isinstance(value, library.DataFrame) for library in libraries)


def frame_columns(frame: Any) -> Iterator[FrameColumn]:
    columns = frame.items() if hasattr(frame, "items") else frame.to_dict().items()
    for name, series in columns:
        dtype, values = str(series.dtype).lower(), series.to_list()
        if dtype in ("float32", "float[pyarrow]"):  # So that its 0.1 is not 0.10000000149.
            values = [np.float32(value) if type(value) is float else value for value in values]
        yield FrameColumn(str(name), values, dtype.startswith(("categor", "enum")))
