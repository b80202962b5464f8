"""What workers tell each other without a message: the policy's version, queues, recent traffic."""

from typing import Any

import numpy as np

WINDOW = 1000  # Of recent decisions.
WINDOW_FIELDS = 6

# All are float64. The policy's version comes first, and then a row for each worker, which it alone
# writes: the length of its queue, its count of decisions, and its window.
_ROW = 2 + WINDOW * WINDOW_FIELDS


class SharedMemory:
    """One worker's view of the memory. A service with no workers has one to itself."""

    def __init__(self, memory: Any = None, worker: int = 0) -> None:
        """`memory` is a zeroed buffer of `size(workers)` bytes."""
        shared = memoryview(bytearray(self.size(1)) if memory is None else memory).cast("B")
        self._cells = shared.cast("d")
        self._own = self._cells[1 + worker * _ROW :]
        self._rows = np.frombuffer(shared, np.float64)[1:].reshape(-1, _ROW)
        self.own_window = self._rows[worker, 2:].reshape(WINDOW, WINDOW_FIELDS)
        self.windows = self._rows[:, 2:]
        self.set_queue_length(0)

    @staticmethod
    def size(workers: int) -> int:
        return (1 + workers * _ROW) * 8

    @property
    def policy_version(self) -> float:
        """The last that a worker stored. It spares the others the wait for their next poll."""
        return self._cells[0]

    def announce(self, policy_version: int) -> None:
        self._cells[0] = max(self._cells[0], policy_version)

    def set_queue_length(self, length: int) -> None:
        self._own[0] = length

    def queue_length(self) -> float:
        """Of all workers together."""
        return float(self._rows[:, 0].sum())

    def count_decision(self, count: int = 1) -> None:
        self._own[1] += count

    def decision_count(self) -> float:
        """Of all workers together, since the service started."""
        return float(self._rows[:, 1].sum())
