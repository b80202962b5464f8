"""The reviewers' side of the service: cases go out, labels come in, and both can be looked up."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from demur.base.errors import DatabaseError, NotKeptError, OtherModelError, UnknownDecisionError
from demur.contract.decision_ids import is_id_of, time_of
from demur.contract.review import (
    CaseRequest,
    CurrentLabel,
    DecisionRecord,
    Explanation,
    ExportQuery,
    Feed,
    Feedback,
    FeedQuery,
    Filters,
    Guess,
    NextCase,
    PackedInput,
    PackedInputs,
    Page,
    ReviewedCase,
    ReviewedCases,
    Span,
    Team,
)
from demur.engine.observers.decision_log import DecisionLog
from demur.engine.reconciler import Reconciler
from demur.engine.settings import Settings
from demur.engine.shared_memory import SharedMemory
from demur.engine.storage import Storage
from demur.inputs.kind import KeptInput
from demur.runtime.explanation import weigh_parts
from demur.runtime.loader import LoadedModel
from demur.selection.reviewed import complete_span, weights
from demur.store.labels import NotWrittenError
from demur.store.team import read_team

# Another worker may still hold a decision this young.
_WRITING_TIME = timedelta(seconds=3)
_LOOK_AGAIN_SECONDS = 0.1
_SEARCH_SECONDS = 30
_GIVE_WAY_SECONDS = 0.05
_REPLY_BYTES = 16 * 2**20


class ReviewDesk:
    def __init__(
        self,
        settings: Settings,
        reconciler: Reconciler,
        storage: Storage,
        log: DecisionLog,
        memory: SharedMemory,
    ) -> None:
        self._settings = settings
        self._reconciler = reconciler
        self._storage = storage
        self._log = log
        self._memory = memory
        self._explaining = asyncio.Lock()
        self._team: Team | None = None
        self._team_due = 0.0

    async def next_case(self, request: CaseRequest, reviewer: str) -> NextCase:
        for decision_id in request.held:
            self._check_id(decision_id, "holding")
        if request.skip:
            self._check_id(request.skip, "skip")
        await self._log.flush_cases()
        storage, model, since = self._storage, self._model, self._storage.retention.kept_since()
        reply = await storage.call(storage.queue.claim, reviewer, request.held, request.skip, since)
        reply.classes = await storage.call(storage.labels.classes, model.classes)
        reply.target = getattr(model.schema, "target", None)
        return reply

    async def guess(self, decision_id: str, reviewer: str) -> Guess:
        record = await self.record(decision_id)
        case = record.repeat_of or decision_id
        await self._storage.call(self._storage.queue.record_asking, case, reviewer)
        return Guess(
            candidates=record.candidates or [], reason=record.reason, warnings=record.warnings or []
        )

    async def label(self, by_place: Mapping[str, Feedback]) -> int:
        """Store all or none. A place is how a message points to its item, such as `items.3.`."""
        for place, item in by_place.items():
            if item.decision_id is not None:
                self._check_id(item.decision_id, f"{place}decision_id")
        await self._log.flush()
        add, classes = self._storage.labels.add, self._model.classes
        # Limited from now too, since another replica's clock may be ahead.
        deadline = datetime.now(UTC) + _WRITING_TIME
        while (now := datetime.now(UTC)) < deadline:
            with suppress(NotWrittenError):
                return await self._storage.call(add, by_place, classes, now - _WRITING_TIME)
            await asyncio.sleep(3 * _LOOK_AGAIN_SECONDS)
        return await self._storage.call(add, by_place, classes, None)

    async def current_label(self, decision_id: str) -> CurrentLabel:
        self._check_id(decision_id)
        await self._log.flush_cases()
        unsettled = datetime.now(UTC) - _WRITING_TIME
        return await self._storage.call(self._storage.labels.current, decision_id, unsettled)

    async def feed(self, query: FeedQuery) -> Feed:
        read, after = self._storage.events.feed, int(query.after or 0)
        return await self._storage.call(read, after, query.limit, seconds=_SEARCH_SECONDS)

    async def team(self) -> Team | None:
        """As last counted, if the database is down or counting is slow."""
        storage, started = self._storage, time.monotonic()
        if storage.is_up and started > self._team_due:
            with suppress(DatabaseError):
                where = storage.database, storage.name
                self._team = await storage.call(read_team, *where, seconds=2)
            took = time.monotonic() - started
            self._team_due = started + 50 * took if took > 0.1 else 0
        return self._team

    async def page(self, filters: Filters) -> Page:
        await self._log.flush()
        read = self._storage.decisions.page
        return await self._storage.call(read, filters, seconds=_SEARCH_SECONDS)

    async def record(self, decision_id: str) -> DecisionRecord:
        self._check_id(decision_id)
        deadline = min(time_of(decision_id), datetime.now(UTC)) + _WRITING_TIME
        read = self._storage.decisions.record
        if record := await self._storage.call(read, decision_id):
            return record
        await self._log.flush()
        while not (record := await self._storage.call(read, decision_id)):
            if datetime.now(UTC) > deadline:
                raise UnknownDecisionError("decision_id: the log no longer has this decision")
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        return record

    async def input(self, decision_id: str) -> KeptInput:
        record = await self.record(decision_id)
        if not (record.abstained or record.audit):
            raise NotKeptError("only the inputs of referrals and audits are kept")
        [kept] = await self._storage.call(self._storage.inputs.read, [decision_id])
        if kept is None:
            raise NotKeptError(
                "the input has expired, or was erased or not kept"
                if self._settings.keep_inputs
                else "the input was not kept; start the service with --keep-inputs"
            )
        return kept

    async def inputs(self, decision_ids: Sequence[str]) -> PackedInputs:
        for decision_id in decision_ids:
            self._check_id(decision_id, "decision_ids")
        read = self._storage.inputs.read
        found = await self._storage.call(read, decision_ids, _REPLY_BYTES, seconds=_SEARCH_SECONDS)
        return PackedInputs(inputs=[kept and PackedInput(**kept._asdict()) for kept in found])

    async def erase_input(self, decision_id: str) -> bool:
        """Return whether its bytes have left the files already."""
        self._check_id(decision_id)
        await self._storage.call(self._storage.inputs.erase, decision_id)
        return await self._storage.clear_journal()

    async def explain(self, decision_id: str) -> Explanation:
        """Outside the batcher and the observers, so that it never counts as traffic."""
        made_by, model = (await self.record(decision_id)).model_version, self._model
        if made_by != model.version:
            raise OtherModelError(f"model {made_by} made this decision, and is no longer served")
        source = model.schema.restore(await self.input(decision_id))
        steps, parts = weigh_parts(model, source), []
        async with self._explaining:
            while part := await asyncio.to_thread(next, steps, None):
                parts.append(part)
                if self._memory.queue_length():
                    await asyncio.sleep(_GIVE_WAY_SECONDS)
        return Explanation(parts=sorted(parts, key=lambda part: -part.effect))

    async def reviewed(self, query: ExportQuery) -> ReviewedCases:
        await self._log.flush()
        return await self._storage.call(self._weigh, query, seconds=_SEARCH_SECONDS)

    @property
    def _model(self) -> LoadedModel:
        return self._reconciler.deployment.model

    def _weigh(self, query: ExportQuery) -> ReviewedCases:
        oldest = self._storage.retention.kept_since()
        since, until = max(oldest, query.since or oldest), query.until or datetime.now(UTC)
        logged = self._storage.cases.between(since, until)
        span = complete_span(logged)
        weighed = zip(logged, weights(logged, span, is_asked_for=query.complete), strict=True)
        reviewed = ReviewedCases(
            input=self._model.schema,
            cases=[
                ReviewedCase(**case._asdict(), time=time_of(case.decision_id), weight=weight)
                for case, weight in weighed
                if case.label is not None and case.has_input
            ],
        )
        if span:
            first, last = (time_of(logged[span[end]].decision_id) for end in (0, -1))
            reviewed.span = Span(first=first, last=last, cases=len(span))
        return reviewed

    def _check_id(self, decision_id: str, field: str = "decision_id") -> None:
        if not is_id_of(self._storage.name, decision_id):
            raise UnknownDecisionError(f"{field}: this service made no such decision")
