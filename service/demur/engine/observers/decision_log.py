"""Log every decision."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from prometheus_client import Counter

from demur.engine.jobs import in_background
from demur.engine.observers.observer import Observation, Observer
from demur.engine.observers.write_behind import WriteBehind
from demur.engine.settings import Settings
from demur.engine.storage import Storage
from demur.store.decisions import DecisionRow


class DecisionLog(WriteBehind[DecisionRow], Observer):
    plural = "decisions"

    def __init__(self, settings: Settings, storage: Storage, dropped: Counter) -> None:
        super().__init__(dropped)
        self._settings = settings
        self._storage = storage

    def observe(self, observation: Observation) -> None:
        audit_rate = observation.decided.audit_rate
        for decision, encoded in zip(observation.decisions, observation.encoded, strict=True):
            if len(self._unwritten) < self._settings.max_unwritten_decisions:
                row = self._storage.decisions.row(decision, encoded.digest, audit_rate)
                self._unwritten.append(row)
            else:
                self._dropped.inc()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with in_background(self.keep_writing):
            yield
        await self.close()

    async def _write(self, rows: list[DecisionRow]) -> None:
        await self._storage.call(partial(self._storage.decisions.write, rows))
