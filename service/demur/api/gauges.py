"""The queue's length and the latest outcomes, in memory that several workers can share."""

import math
import time
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np

WINDOW = 1000

# A worker's row: its queue's length, then a ring of times, which are negative for abstentions.
_ROW = 1 + WINDOW


class Gauges:
    def __init__(self, memory: Any = None, worker: int = 0) -> None:
        """`memory` is a zeroed buffer of `size(workers)` bytes. Each worker writes its own row."""
        cells = memoryview(bytearray(self.size(1)) if memory is None else memory).cast("B")
        self._rows = np.frombuffer(cells, np.float64).reshape(-1, _ROW)
        self._own = cells.cast("d")[worker * _ROW : (worker + 1) * _ROW]
        self._places: Iterator[int] = cycle(range(1, _ROW))
        self.set_queue_length(0)

    @staticmethod
    def size(workers: int) -> int:
        return workers * _ROW * 8

    def set_queue_length(self, length: int) -> None:
        self._own[0] = length

    def record(self, abstained: bool) -> None:
        self._own[next(self._places)] = -time.monotonic() if abstained else time.monotonic()

    def queue_length(self) -> float:
        return float(self._rows[:, 0].sum())

    def coverage(self) -> float:
        times = self._rows[:, 1:].flatten()
        latest = times[np.argsort(np.abs(times))[-WINDOW:]]
        decisions = np.count_nonzero(latest)
        return int(np.sum(latest > 0)) / decisions if decisions else math.nan
