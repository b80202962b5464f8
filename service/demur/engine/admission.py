"""Refuse work that would wait too long or take too much memory, before any is spent on it."""

import time

from demur.base.errors import OverloadedError
from demur.engine.batcher import Batcher
from demur.engine.settings import Settings
from demur.engine.shared_memory import SharedMemory

# So many requests may wait however long it takes: one caller's pool of threads is no overload.
_BURST = 64
# Once more have come, the limit on waiting holds for all, until this long after the last refusal.
_STRAIN_SECONDS = 1.0


class Admission:
    """Counts the inputs and bytes of the requests in progress."""

    def __init__(self, settings: Settings, batcher: Batcher, memory: SharedMemory) -> None:
        self._memory = memory
        self.settings = settings
        self._batcher = batcher
        self._strained_until = 0.0
        self._requests = 0
        self.inputs = 0
        self.buffered_bytes = 0

    def check(self, inputs: int = 1) -> None:
        """Raise OverloadedError unless there is room."""
        settings = self.settings
        if self.inputs + inputs > settings.max_queue:
            raise OverloadedError(f"the queue of {settings.max_queue} inputs is full; try again")
        tolerable = self._batcher.throughput.items_within(settings.max_wait_seconds)
        if self.inputs < tolerable:
            return
        now = time.monotonic()
        is_strained = now < self._strained_until
        if is_strained or self._requests >= _BURST:
            self._strained_until = now + _STRAIN_SECONDS
            error = OverloadedError(
                f"the queue holds over {settings.max_wait_seconds:g} s of work; try again"
            )
            if not is_strained:  # What looked like a burst was the start of an overload.
                self._batcher.shed(tolerable, error)
            raise error

    def enter(self, inputs: int) -> None:
        """Take a place in the queue, which `leave` must give back."""
        self.check(inputs)
        self._requests += 1
        self.inputs += inputs
        self._memory.set_queue_length(self.inputs)

    def leave(self, inputs: int) -> None:
        self._requests -= 1
        self.inputs -= inputs
        self._memory.set_queue_length(self.inputs)

    def buffer(self, size: int) -> None:
        """Count bytes of a body, which the request must give back when it ends."""
        limit = max(self.settings.max_buffered_bytes, self.settings.max_body_bytes)
        if self.buffered_bytes + size > limit:
            raise OverloadedError(f"requests in progress hold {limit:,} bytes; try again")
        self.buffered_bytes += size
