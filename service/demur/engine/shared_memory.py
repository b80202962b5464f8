"""What workers tell each other without a message: the policy's version, queues, recent traffic."""

from typing import Any

import numpy as np

WINDOW = 1000  # Of recent decisions.
RECENT_DECISION = np.dtype(
    [
        ("time", "f8"),  # Monotonic, or 0 in a place that is still empty.
        ("u_score", "f8"),  # Infinity if invalid, as in Scores.
        ("expected_error", "f8"),
        ("unfamiliar", "?"),
        ("answered", "?"),
        ("fixed_threshold_answers", "?"),
        ("warnings", "S485"),  # As many as fit.
    ]
)

# The policy's version comes first, and then a row for each worker, which it alone writes: the
# length of its queue, its count of decisions, and its window.
_ROW = np.dtype([("queue", "f8"), ("decisions", "f8"), ("window", RECENT_DECISION, WINDOW)])


class SharedMemory:
    """One worker's view of the memory. A service with no workers has one to itself."""

    def __init__(self, memory: Any = None, worker: int = 0) -> None:
        """`memory` is a zeroed buffer of `size(workers)` bytes."""
        shared = memoryview(bytearray(self.size(1)) if memory is None else memory).cast("B")
        # Each request uses these two, and a memoryview is quicker than an array.
        self._cells = shared.cast("d")
        self._own = shared[self.size(worker) :].cast("d")
        self._rows = np.frombuffer(shared, _ROW, offset=self.size(0))
        self.windows = self._rows["window"]
        self.own_window = self.windows[worker]
        self.set_queue_length(0)

    @staticmethod
    def size(workers: int) -> int:
        return 8 + workers * _ROW.itemsize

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
        return float(self._rows["queue"].sum())

    def count_decision(self, count: int = 1) -> None:
        self._own[1] += count

    def decision_count(self) -> float:
        """Of all workers together, since the service started."""
        return float(self._rows["decisions"].sum())
