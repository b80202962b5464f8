"""Keep the inputs of referrals and audits, and of no other decision, within a size limit."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import Counter

from demur.engine.jobs import in_background
from demur.engine.observers.observer import Observation, Observer
from demur.engine.observers.write_behind import WriteBehind
from demur.engine.settings import Settings
from demur.engine.storage import Storage
from demur.inputs.kind import InputKind, KeptInput

_MAX_WAITING_BYTES = 128 * 2**20
_BATCH_BYTES = 2**20
_OVERHEAD_BYTES = 300  # Of each waiting input, in Python's objects.
# Adding up the stored sizes is slow, so it is done once for each such share of the limit.
_UNCOUNTED_SHARE = 0.01


class _Waiting(NamedTuple):
    decision_id: str
    size: int
    kept: Callable[[], KeptInput]


class KeptInputs(WriteBehind[_Waiting], Observer):
    plural = "inputs"

    def __init__(self, settings: Settings, storage: Storage, dropped: Counter) -> None:
        super().__init__(dropped)
        self._limit = settings.max_kept_bytes
        self._storage = storage
        self._waiting_bytes = 0
        self._uncounted_bytes = self._limit  # The limit may be lower than at the last start.

    def observe(self, observation: Observation) -> None:
        schema = observation.decided.deployment.model.schema
        for decision, source in zip(observation.decisions, observation.sources, strict=True):
            if not (decision.abstained or decision.audit):
                continue
            if self._waiting_bytes > _MAX_WAITING_BYTES:
                self._dropped.inc()
                continue
            waiting = _to_wait(decision.decision_id, schema, source)
            self._unwritten.append(waiting)
            self._waiting_bytes += waiting.size

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with in_background(self.keep_writing):
            yield
        await self.close()

    def _next_batch(self) -> list[_Waiting]:
        rows = super()._next_batch()
        fitting = sum(total <= _BATCH_BYTES for total in accumulate(row.size for row in rows))
        return rows[: fitting or 1]

    def _forget(self, rows: list[_Waiting]) -> None:
        super()._forget(rows)
        self._waiting_bytes -= sum(row.size for row in rows)

    async def _write(self, rows: list[_Waiting]) -> None:
        kept = await asyncio.to_thread(lambda: [(row.decision_id, row.kept()) for row in rows])
        await self._storage.call(partial(self._storage.inputs.write, kept))
        self._uncounted_bytes += sum(len(each.content) for _, each in kept)
        if self._uncounted_bytes >= _UNCOUNTED_SHARE * self._limit:
            await self._drop_oldest()
            self._uncounted_bytes = 0

    async def _drop_oldest(self) -> None:
        inputs, call = self._storage.inputs, self._storage.call
        excess = await call(inputs.total_bytes, seconds=60) - self._limit
        while excess > 0 and (sizes := await call(partial(inputs.drop_oldest, excess))):
            excess -= sum(sizes)
            self._dropped.inc(len(sizes))


def _to_wait(id: str, schema: InputKind, source: object) -> _Waiting:
    if isinstance(source, bytes):  # A file, which is too slow to decode on the event loop.
        return _Waiting(id, len(source) + _OVERHEAD_BYTES, partial(schema.keep, source))
    kept = schema.keep(source)
    return _Waiting(id, len(kept.content) + _OVERHEAD_BYTES, lambda: kept)
