"""Gather concurrent work into batches, oldest first, without ever waiting for more."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from demur.errors import DemurError, InferenceError, NotReadyError, OverloadedError

Item = TypeVar("Item")
Result = TypeVar("Result")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Job(Generic[Item, Result]):
    item: Item
    future: asyncio.Future[Result | DemurError]


class Batcher(Generic[Item, Result]):
    """Runs `process` on one thread. Whatever arrives during a batch forms the next one."""

    def __init__(
        self,
        process: Callable[[Sequence[Item]], Sequence[Result]],
        *,
        max_batch_size: int,
        capacity: int,
    ) -> None:
        self._process = process
        self._max_batch_size = max_batch_size
        self._capacity = capacity
        self._queue: deque[_Job[Item, Result]] = deque()
        self._has_work = asyncio.Event()
        self.reserved = 0
        self.alive = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with ThreadPoolExecutor(1, thread_name_prefix="inference") as thread:
            self.alive = True
            worker = asyncio.create_task(self._work(thread))
            try:
                yield
            finally:
                worker.cancel()
                await asyncio.wait([worker])

    @contextmanager
    def reserve(self, count: int) -> Iterator[None]:
        """Hold places in the queue. Take them before decoding, so that a refusal is cheap."""
        if self.reserved + count > self._capacity:
            raise OverloadedError(f"the queue of {self._capacity} inputs is full; try again")
        self.reserved += count
        try:
            yield
        finally:
            self.reserved -= count

    async def submit(self, items: Sequence[Item]) -> list[Result | DemurError]:
        """Return each item's result or error. Cancelling this drops the items still queued."""
        if not self.alive:
            raise _stopped()
        loop = asyncio.get_running_loop()
        jobs: list[_Job[Item, Result]] = [_Job(item, loop.create_future()) for item in items]
        self._queue.extend(jobs)
        self._has_work.set()
        try:
            return [await job.future for job in jobs]
        finally:
            for job in jobs:
                job.future.cancel()

    async def _work(self, thread: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        batch: list[_Job[Item, Result]] = []
        try:
            while True:
                batch = await self._next_batch()
                items = [job.item for job in batch]
                results = await loop.run_in_executor(thread, self._process_safely, items)
                for job, result in zip(batch, results, strict=True):
                    if not job.future.done():
                        job.future.set_result(result)
        except Exception:
            logger.exception("The batcher has stopped")
        finally:
            self.alive = False
            for job in (*batch, *self._queue):
                if not job.future.done():
                    job.future.set_result(_stopped())

    async def _next_batch(self) -> list[_Job[Item, Result]]:
        batch: list[_Job[Item, Result]] = []
        while not batch:
            await self._has_work.wait()
            while self._queue and len(batch) < self._max_batch_size:
                job = self._queue.popleft()
                if not job.future.cancelled():
                    batch.append(job)
            if not self._queue:
                self._has_work.clear()
        return batch

    def _process_safely(self, items: Sequence[Item]) -> Sequence[Result | DemurError]:
        """Halve a batch that raises, until only the items that cause it fail."""
        try:
            return self._process(items)
        except Exception:
            if len(items) == 1:
                logger.exception("Inference failed")
                return [InferenceError("the model failed on this input; see the service's log")]
        half = len(items) // 2
        return [*self._process_safely(items[:half]), *self._process_safely(items[half:])]


def _stopped() -> NotReadyError:
    return NotReadyError("the batcher is not running")
