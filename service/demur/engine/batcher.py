"""Gather concurrent requests into batches, in turn, without ever waiting for more."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from demur.base.errors import DemurError, NotReadyError
from demur.inputs import Encoded
from demur.runtime.deployment import Deployment
from demur.runtime.model import MAX_BATCH_SIZE, Model
from demur.selection.scores import Scores

logger = logging.getLogger(__name__)

# A longer batch gains no throughput, and delays those at its head.
_BATCH_SECONDS = 0.1
# Work this short is done on the event loop: a thread would spend longer waiting for the GIL.
_INLINE_SECONDS = 0.01
_QUIET_TURNS = 2
_DECAY = 0.8  # The weight that earlier batches keep in the throughput.


class Throughput:
    """How fast the model is, from which batch sizes and waits in the queue are judged."""

    def __init__(self) -> None:
        self._seconds = self._items = 0.0
        # Until a batch has been timed, assume a model as slow as a ResNet on a CPU.
        self.seconds_per_item = 0.02

    def record(self, items: int, seconds: float) -> None:
        self._seconds = _DECAY * self._seconds + seconds
        self._items = _DECAY * self._items + items
        self.seconds_per_item = self._seconds / self._items

    def items_within(self, seconds: float) -> int:
        """At least one, however slow the model."""
        return max(1, int(seconds / self.seconds_per_item))


@dataclass(slots=True)
class DecisionRequest:
    """One input to decide on."""

    source: object  # The input, or the InputError that says why it could not be read.
    id: str | None = None
    details: bool = False


@dataclass(slots=True)
class Job:
    """One request's inputs. Cancelling the future drops those that are still queued."""

    deployment: Deployment  # The one in force when they were encoded.
    requests: Sequence[DecisionRequest]
    inputs: Sequence[Encoded]  # One for each request.
    all_or_none: bool
    future: asyncio.Future[Any]
    taken: int = 0  # How many have gone into batches.
    # Rows of those batches, which are copied out only if a batch cannot be passed on whole.
    parts: list[tuple[Scores, slice]] = field(default_factory=list)
    failed: list[int] = field(default_factory=list)  # The places of inputs that broke the model.


class Batcher:
    """Runs one batch at a time. Whatever arrives meanwhile forms the next one."""

    def __init__(
        self, conclude: Callable[[list[Job]], Awaitable[None]], on_batch: Callable[[int], None]
    ) -> None:
        """`conclude` must settle the futures of the jobs that a batch has finished."""
        self._conclude = conclude
        self._on_batch = on_batch
        self._queue: deque[Job] = deque()
        self._has_work = asyncio.Event()
        self.throughput = Throughput()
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

    def submit(self, job: Job) -> None:
        if not self.alive:
            raise _stopped()
        self._queue.append(job)
        self._has_work.set()

    def shed(self, keep: int, error: DemurError) -> None:
        """Fail the jobs that have `keep` inputs or more ahead of them."""
        for job in self._queue:
            if job.future.done():
                continue
            if keep <= 0:
                job.future.set_exception(copy(error))
            keep -= len(job.inputs) - job.taken

    async def _work(self, thread: ThreadPoolExecutor) -> None:
        shares: list[tuple[Job, range]] = []
        try:
            while await self._has_work.wait():
                await self._let_arrivals_in()
                if shares := self._next_batch():
                    await self._run(shares, thread)
                    # A long request goes behind those that came meanwhile, so all share the model.
                    self._queue.extend(job for job, _ in shares if job.taken < len(job.inputs))
                    finished = [job for job, _ in shares if job.taken == len(job.inputs)]
                    await self._conclude(finished)
                if not self._queue:
                    self._has_work.clear()
        except Exception:
            logger.exception("The batcher has stopped")
        finally:
            self.alive = False
            for job in (*(job for job, _ in shares), *self._queue):
                if not job.future.done():
                    job.future.set_exception(_stopped())

    async def _let_arrivals_in(self) -> None:
        """Requests that are already at the socket need a turn or two of the loop to get here.

        This also keeps inline batches from starving the loop.
        """
        quiet_turns = 0
        while quiet_turns < _QUIET_TURNS:
            waiting = len(self._queue)
            await asyncio.sleep(0)
            if waiting >= self._room():
                return
            quiet_turns = quiet_turns + 1 if len(self._queue) == waiting else 0

    def _room(self) -> int:
        return min(MAX_BATCH_SIZE, self.throughput.items_within(_BATCH_SECONDS))

    def _next_batch(self) -> list[tuple[Job, range]]:
        """Return jobs of one deployment, each with the places of its inputs in the batch."""
        room = self._room()
        shares: list[tuple[Job, range]] = []
        while self._queue and room:
            if shares and self._queue[0].deployment is not shares[0][0].deployment:
                break
            job = self._queue.popleft()
            if not job.future.done():
                places = range(job.taken, min(job.taken + room, len(job.inputs)))
                shares.append((job, places))
                job.taken, room = places.stop, room - len(places)
        return shares

    async def _run(self, shares: list[tuple[Job, range]], thread: ThreadPoolExecutor) -> None:
        """Score a batch, and give each job its part."""
        model = shares[0][0].deployment.model
        batch = [job.inputs[place] for job, places in shares for place in places]
        self._on_batch(len(batch))
        started, loop = time.perf_counter(), asyncio.get_running_loop()
        is_short = len(batch) * self.throughput.seconds_per_item < _INLINE_SECONDS
        # While a GPU works, the event loop can read the next requests.
        if is_short and model.device.name == "cpu":
            scores = _attempt(model, batch)
        else:
            scores = await loop.run_in_executor(thread, _attempt, model, batch)
        self.throughput.record(len(batch), time.perf_counter() - started)
        if scores is None:
            await loop.run_in_executor(thread, _run_singly, shares)
            return
        if len(scores) != len(batch):
            raise RuntimeError(f"{len(batch)} inputs gave {len(scores)} results")
        start = 0
        for job, places in shares:
            job.parts.append((scores, slice(start, start + len(places))))
            start += len(places)


def scores_of(jobs: Sequence[Job]) -> Scores:
    """Return the scores of the jobs' inputs that did not fail, of which there must be some."""
    parts = [part for job in jobs for part in job.parts]
    first = parts[0][0]
    is_one_batch = all(scores is first for scores, _ in parts)
    if is_one_batch and sum(rows.stop - rows.start for _, rows in parts) == len(first):
        return first
    return Scores.join([scores.select(rows) for scores, rows in parts])


def _attempt(model: Model, batch: Sequence[Encoded]) -> Scores | None:
    try:
        return model.score(batch)
    except Exception:
        logger.exception("Inference failed")
        return None


def _run_singly(shares: Sequence[tuple[Job, range]]) -> None:
    """For a batch that has failed, so that only the inputs that caused it do."""
    for job, places in shares:
        for place in places:
            scores = _attempt(job.deployment.model, [job.inputs[place]])
            if scores is None:
                job.failed.append(place)
            else:
                job.parts.append((scores, slice(0, 1)))


def _stopped() -> NotReadyError:
    return NotReadyError("the batcher is not running")
