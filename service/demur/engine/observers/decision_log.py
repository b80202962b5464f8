"""Log every decision. Under --keep-inputs, a case is stored with its input before the reply."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from anyio import CapacityLimiter, to_thread
from pydantic_core import to_json

from demur.base.errors import DatabaseError, DemurError
from demur.base.machine import usable_cpus
from demur.contract.decision_ids import repeat_key
from demur.engine.jobs import in_background
from demur.engine.observers.metrics import Metrics
from demur.engine.observers.observer import Observation, Observer
from demur.engine.observers.write_behind import WriteBehind
from demur.engine.settings import Settings
from demur.engine.storage import Storage
from demur.inputs.kind import InputKind, KeptInput
from demur.store.cases import NewCase
from demur.store.decisions import DecisionRow
from demur.store.tables import storable

logger = logging.getLogger(__name__)

_MAX_WAITING_BYTES = 128 * 2**20  # Of inputs, while the database is down.
_WARNING_SECONDS = 60
_BATCHES_A_COMMIT = 3
_QUIET_SECONDS = 0.002
_GATHERING_SECONDS = 0.05


class DecisionLog(Observer):
    def __init__(self, settings: Settings, storage: Storage, metrics: Metrics) -> None:
        self._settings = settings
        self._storage = storage
        self._metrics = metrics
        self._answers = WriteBehind("answers", self._write_answers, metrics.dropped.inc)
        self._cases = WriteBehind(
            "cases", self._write_cases, self._drop_cases, lambda case: case.input_bytes
        )
        self._uncounted_losses = 0  # Until the database can count them.
        self._unconfirmed: dict[str, bool] = {}  # The cases of waiting replies: are they queued?
        self._storing: set[asyncio.Task[None]] = set()
        self._batches = 0
        self._gathering: asyncio.Task[None] | None = None
        self._encoders = CapacityLimiter(usable_cpus())
        self._warned_at = -float("inf")

    @property
    def is_stuck(self) -> bool:
        return self._answers.is_stuck or self._cases.is_stuck

    def observe(self, observation: Observation) -> asyncio.Future[None] | None:
        self._batches += 1
        answers, cases = [], {}
        for place, decision in enumerate(observation.decisions):
            row = self._row(observation, place)
            if row.candidates is None:
                answers.append(row)
            else:
                digest = observation.encoded[place].digest
                key = repeat_key(decision.id, digest).hex() if decision.id else None
                cases[place] = NewCase(row, key, None)
        limit = self._settings.max_unwritten_decisions
        self._answers.add(answers, limit)
        if not (cases and self._settings.keep_inputs):
            self._cases.add(list(cases.values()), limit)
            return None
        task = asyncio.create_task(self._store(observation, cases))
        self._storing.add(task)
        task.add_done_callback(self._storing.discard)
        return task

    async def flush(self) -> None:
        """Write what this worker holds. Raises DatabaseError."""
        await self._cases.flush()
        await self._answers.flush()

    async def flush_cases(self) -> None:
        await self._cases.flush()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with in_background(self._cases.keep_writing, self._answers.keep_writing):
                yield
                await asyncio.gather(*self._storing)
        finally:
            await self._cases.close()
            await self._answers.close()

    def _row(self, observation: Observation, place: int) -> DecisionRow:
        decision, decided = observation.decisions[place], observation.decided
        candidates = probabilities = None
        if decision.abstained or decision.audit:
            candidates = to_json(decision.candidates).decode()
            probabilities = decided.scores.probabilities[place].astype("<f4").tobytes()
        return DecisionRow(
            self._storage.name,
            decision.decision_id,
            decision.id and storable(decision.id),
            f"{observation.encoded[place].digest:016x}",
            decision.candidates[0].label,
            decision.reason,
            decision.u_score,
            decision.mc_variance,
            decision.confidence,
            decision.threshold,
            decided.audit_rate if decision.audit else None,
            decision.model_version,
            decision.policy_version,
            decision.prediction,
            to_json(decision.warnings).decode() if decision.warnings else "[]",
            candidates,
            decided.deployment.guard_number,
            probabilities,
        )

    async def _store(self, observation: Observation, cases: dict[int, NewCase]) -> None:
        """Commit the cases with whatever others have come, and tell the callers how that went."""
        schema = observation.decided.deployment.model.schema
        whole = [
            case._replace(input=await self._keep(schema, observation.sources[place]))
            for place, case in cases.items()
        ]
        self._unconfirmed |= {case.row.decision_id: False for case in whole}
        if self._cases.is_stuck:  # Nobody waits for a database that is known to be down.
            if self._cases.waiting_bytes > _MAX_WAITING_BYTES:
                whole = [case._replace(input=None) for case in whole]
            self._cases.add(whole, self._settings.max_unwritten_decisions)
        else:
            self._cases.add(whole)
            if len(observation.decisions) > 1 or len(self._storing) > 1:
                self._gathering = self._gathering or asyncio.create_task(self._gather())
                await self._gathering
            with suppress(DatabaseError):
                await self._cases.flush(unless_stuck=True)
        for place, case in cases.items():
            queued = self._unconfirmed.pop(case.row.decision_id)
            decision = observation.decisions[place]
            observation.decisions[place] = decision.model_copy(update={"queued": queued})

    async def _gather(self) -> None:
        """A commit costs as much as a batch, so under load let a few batches share one."""
        started, first = time.monotonic(), self._batches
        while self._batches < first + _BATCHES_A_COMMIT:
            seen = self._batches
            await asyncio.sleep(_QUIET_SECONDS)
            if self._batches == seen or time.monotonic() > started + _GATHERING_SECONDS:
                break
        self._gathering = None

    async def _keep(self, schema: InputKind, source: object) -> KeptInput | None:
        try:
            if schema.needs_thread:
                return await to_thread.run_sync(schema.keep, source, limiter=self._encoders)
            return schema.keep(source)
        except Exception as error:  # The case is still logged, as lost.
            reason = error if isinstance(error, DemurError) else type(error).__name__
            logger.error("An input cannot be kept: %s", reason)
            return None

    async def _write_answers(self, rows: Sequence[DecisionRow]) -> None:
        if not await self._storage.call(self._storage.decisions.add_answers, rows):
            self._metrics.dropped.inc(len(rows))

    async def _write_cases(self, cases: Sequence[NewCase]) -> None:
        storage, losses = self._storage, self._uncounted_losses
        are_told = any(case.row.decision_id not in self._unconfirmed for case in cases)
        is_late = are_told or self._cases.is_stuck
        since = storage.retention.kept_since()
        lost = await storage.call(storage.cases.add, cases, since, losses, is_late)
        self._uncounted_losses -= losses
        for case in cases:
            if (id := case.row.decision_id) in self._unconfirmed:
                self._unconfirmed[id] = id not in lost
        if lost:
            self._metrics.dropped_inputs.inc(len(lost))
            if time.monotonic() > self._warned_at + _WARNING_SECONDS:
                self._warned_at = time.monotonic()
                logger.error(
                    "Cases are lost, since there is no room for them: kept inputs have reached "
                    "DEMUR_MAX_KEPT_BYTES, or the disk is full"
                )

    def _drop_cases(self, count: int) -> None:
        self._metrics.dropped.inc(count)
        self._uncounted_losses += count
