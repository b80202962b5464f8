"""The reviewers' side of the service: cases go out, labels come in, and both can be looked up."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar

from demur.base.errors import (
    InputError,
    NotKeptError,
    OtherModelError,
    UnknownDecisionError,
    suggestion,
)
from demur.contract.decision_ids import earliest_id, is_id_of, time_of
from demur.contract.review import (
    CaseRequest,
    DecisionRecord,
    Explanation,
    Feedback,
    Filters,
    NextCase,
    Page,
    Period,
    ReviewedCase,
    ReviewedCases,
)
from demur.engine.observers.decision_log import DecisionLog
from demur.engine.observers.kept_inputs import KeptInputs
from demur.engine.reconciler import Reconciler
from demur.engine.settings import Settings
from demur.engine.storage import Storage
from demur.inputs.kind import KeptInput
from demur.runtime.explanation import weigh_parts

Found = TypeVar("Found")

# Another worker may still hold a decision or an input this young.
_WRITING_TIME = timedelta(seconds=3)
_SEARCH_SECONDS = 30
_GIVE_WAY_SECONDS = 0.05


class ReviewDesk:
    def __init__(
        self,
        settings: Settings,
        reconciler: Reconciler,
        storage: Storage,
        log: DecisionLog,
        kept_inputs: KeptInputs,
        is_busy: Callable[[], bool],
    ) -> None:
        """`is_busy` tells whether callers are waiting for the model."""
        self._settings = settings
        self._reconciler = reconciler
        self._storage = storage
        self._log = log
        self._kept_inputs = kept_inputs
        self._is_busy = is_busy
        self._explaining = asyncio.Lock()

    async def next_case(self, request: CaseRequest) -> NextCase:
        for field in ("skip", "holding"):
            if (decision_id := getattr(request, field)) and not self._is_ours(decision_id):
                raise UnknownDecisionError(f"{field}: this service made no such decision")
        await self._flush()
        cases, since = self._storage.cases, self._kept_since()
        settled = datetime.now(UTC) - _WRITING_TIME * self._settings.keep_inputs
        return NextCase(
            case=await self._storage.call(partial(cases.claim, request, since, settled)),
            classes=await self._classes(),
            remaining=(await self._search(partial(cases.backlog, since))).cases,
        )

    async def label(self, by_place: Mapping[str, Feedback]) -> None:
        """Store all or none. A place is how a message points to its item, such as `items.3.`."""
        classes = await self._classes()
        for place, item in by_place.items():
            self._check_id(item.decision_id, place)
            if item.label is not None and not item.new_class and item.label not in classes:
                hint = suggestion(item.label, classes)
                raise InputError(
                    f"{place}label: not a class; add new_class if that is meant, or {hint}"
                )
        items, models_own = list(by_place.values()), self._reconciler.deployment.model.classes
        await self._storage.call(partial(self._storage.labels.add, items, models_own))

    async def current_label(self, decision_id: str) -> str | None:
        self._check_id(decision_id)
        return await self._storage.call(partial(self._storage.labels.current, decision_id))

    async def page(self, filters: Filters) -> Page:
        await self._log.flush()
        wider = {"since": self._kept_since(filters), "limit": filters.limit + 1}
        found = await self._search(
            partial(self._storage.decisions.page, filters.model_copy(update=wider))
        )
        page = found[: filters.limit]
        return Page(decisions=page, next=page[-1].decision_id if len(found) > len(page) else None)

    async def record(self, decision_id: str) -> DecisionRecord:
        self._check_id(decision_id)
        await self._log.flush()
        record = await self._once_written(self._storage.decisions.record, decision_id)
        if record is None:
            raise UnknownDecisionError("decision_id: the log has lost this decision")
        return record

    async def input(self, decision_id: str) -> KeptInput:
        record = await self.record(decision_id)
        if not (record.abstained or record.audit):
            raise NotKeptError("only the inputs of referrals and audits are kept")
        await self._kept_inputs.flush()
        kept = await self._once_written(self._storage.inputs.read, decision_id)
        if kept is None:
            raise NotKeptError(
                "the input was erased, or not kept"
                if self._settings.keep_inputs
                else "the input was not kept; start the service with --keep-inputs"
            )
        return kept

    async def erase_input(self, decision_id: str) -> None:
        self._check_id(decision_id)
        await self._storage.call(partial(self._storage.inputs.erase, decision_id))

    async def explain(self, decision_id: str) -> Explanation:
        """Outside the batcher and the observers, so that it never counts as traffic."""
        made_by = (await self.record(decision_id)).model_version
        model = self._reconciler.deployment.model
        if made_by != model.version:
            raise OtherModelError(f"model {made_by} made this decision, and is no longer served")
        source = model.schema.restore(await self.input(decision_id))
        steps, parts = weigh_parts(model, source), []
        async with self._explaining:
            while part := await asyncio.to_thread(next, steps, None):
                parts.append(part)
                if self._is_busy():
                    await asyncio.sleep(_GIVE_WAY_SECONDS)
        return Explanation(parts=sorted(parts, key=lambda part: -part.effect))

    async def reviewed(self, period: Period) -> ReviewedCases:
        await self._flush()
        within = self._kept_since(period), period.until or datetime.now(UTC)
        cases = [
            ReviewedCase(decision_id=case.decision_id, label=case.label, weight=weight)
            for each in await self._search(partial(self._storage.cases.reviewed, *within))
            for case, weight in zip(each.cases, each.weights(), strict=True)
        ]
        return ReviewedCases(input=self._reconciler.deployment.model.schema, cases=cases)

    async def _classes(self) -> list[str]:
        added = await self._storage.call(self._storage.labels.new_classes)
        return list(dict.fromkeys([*self._reconciler.deployment.model.classes, *added]))

    async def _flush(self) -> None:
        await self._log.flush()
        await self._kept_inputs.flush()

    async def _search(self, work: Callable[[], Found]) -> Found:
        return await self._storage.call(work, _SEARCH_SECONDS)

    async def _once_written(
        self, read: Callable[[str], Found | None], decision_id: str
    ) -> Found | None:
        # Also from now, since another replica's clock may be ahead.
        deadline = min(time_of(decision_id), datetime.now(UTC)) + _WRITING_TIME
        while True:
            found = await self._storage.call(partial(read, decision_id))
            if found is not None or datetime.now(UTC) > deadline:
                return found
            await asyncio.sleep(0.1)

    def _kept_since(self, period: Period | None = None) -> datetime:
        oldest = self._storage.retention.kept_since()
        return max(oldest, period.since) if period and period.since else oldest

    def _is_ours(self, decision_id: str) -> bool:
        return is_id_of(self._storage.decisions.name, decision_id)

    def _check_id(self, decision_id: str, place: str = "") -> None:
        if not self._is_ours(decision_id):
            raise UnknownDecisionError(f"{place}decision_id: this service made no such decision")
        if decision_id < earliest_id(self._kept_since()):
            days = self._settings.retention_days
            raise UnknownDecisionError(f"{place}decision_id: decisions are kept for {days:g} days")
