"""Run the guard on the stored labels, and put its rule in force.

Any process may take the next look at the evidence. The store accepts one result for each turn, and
every process serves what is stored, so all agree.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from demur.base.errors import DatabaseError
from demur.contract.policy import PolicyChange
from demur.contract.promise import Promise
from demur.engine.settings import Settings
from demur.engine.storage import Storage
from demur.runtime.deployment import Deployment
from demur.selection.guard_evidence import Evidence
from demur.selection.guard_report import audited_target, note
from demur.selection.guard_state import GuardState
from demur.store.guard import Guards, Progress, Standing

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_REST = 5  # Times the CPU time of a look, so that most of it is left to the requests.
_TRAFFIC_SECONDS = 3  # Between looks while decisions come but no labels.
_IDLE_SECONDS = 60  # Since audits fall due, and labels expire, with time alone.
_LOOK_SECONDS = 30


class GuardKeeper:
    """Holds the deployment in force: the certified one, under the guard's stored state."""

    deployment: Deployment
    _certified: Deployment
    _stored: PolicyChange

    def __init__(self, settings: Settings, storage: Storage) -> None:
        self._storage = storage
        self._guards = Guards(storage.database, storage.name)
        self._time_to_audit = timedelta(hours=settings.audit_due_hours)
        self._standing, _ = self._guards.poll(None)
        self._looked_at, self._look_took = -float("inf"), 0.0
        self._own: dict[str, GuardState] = {}  # The state last in force, by its model's version.
        self._lock = asyncio.Lock()

    def serve(self, certified: Deployment, stored: PolicyChange) -> None:
        """Take up a new model or policy. What was held back stays so, until the next look."""
        self._certified, self._stored = certified, stored
        self._put_in_force()

    async def follow(self) -> None:
        while True:
            await self.catch_up()
            await asyncio.sleep(_POLL_SECONDS)

    async def clear(self, model_version: str) -> None:
        """Before a reload: recent cases bear this model out, so no doubt is to carry over."""
        async with self._lock:
            while True:
                last, _ = await self._storage.call(self._guards.poll, None)
                if last is None:
                    return
                standing = last.model_copy(update={"turn": last.turn + 1, "cleared": model_version})
                if await self._storage.call(self._guards.save, standing):
                    self._standing = standing
                    return

    async def catch_up(self) -> None:
        """Take up the stored state, and look at the evidence if that is due."""
        if not self._certified.policy.limits:
            return
        with suppress(DatabaseError):
            async with self._lock:
                progress = await self._poll()
                if self._is_due(progress):
                    present = self._certified, self._stored, self._standing, progress
                    await self._storage.call(self._look, *present, seconds=_LOOK_SECONDS)
                    await self._poll()

    async def _poll(self) -> Progress:
        standing, progress = await self._storage.call(self._guards.poll, self._standing)
        if standing is not self._standing:
            self._standing, self._looked_at = standing, time.monotonic()
            self._put_in_force()
        return progress

    def _is_due(self, progress: Progress) -> bool:
        certified, last = self._certified, self._standing
        if certified.model.version != self._stored.effective.model_version:
            return False  # The replicas that have the model in force speak for the service.
        if last is None or last.policy_version != certified.version:
            return last is None or last.policy_version < certified.version
        pause = _IDLE_SECONDS
        if progress.event != last.progress.event:
            pause = 0
        elif progress.decision_id != last.progress.decision_id:
            pause = _TRAFFIC_SECONDS
        return time.monotonic() - self._looked_at >= max(pause, _REST * self._look_took)

    def _look(
        self, certified: Deployment, stored: PolicyChange, last: Standing | None, progress: Progress
    ) -> None:
        model, now, started = certified.model, datetime.now(UTC), time.thread_time()
        evidence = self._guards.evidence(
            model.versions_with_its_scores,
            model.classes,
            certified.selection.rule,
            now - self._time_to_audit,
            with_probabilities=bool(certified.policy.max_miss),
        )
        guard = certified.guard.review(evidence, _carried_over(last, certified))
        promise = _promise(certified, stored, guard, last, evidence)
        self._look_took = time.thread_time() - started
        has_changed = guard.state != (last.guard.state if last else "unwatched")
        is_new_rule = has_changed or guard.ceilings != (last.guard.ceilings if last else {})
        standing = Standing(
            turn=last.turn + 1 if last else 1,
            progress=progress,
            model_version=model.version,
            policy_version=certified.version,
            guard=guard,
            number=(last.number if last else 0) + is_new_rule,
            promise=promise,
            cleared=last.cleared if last and last.model_version == model.version else None,
        )
        change = None
        if has_changed:
            state = replace(certified, guard_state=guard, promise=promise).state
            words = f"The promise is {guard.state}. {promise.note}"
            change = PolicyChange(**dict(state), time=now, author="guard", note=words)
        if self._guards.save(standing, is_new_rule=is_new_rule, change=change) and change:
            level = logging.WARNING if guard.is_troubled else logging.INFO
            logger.log(level, "%s", change.note, extra={"promise_state": guard.state})

    def _put_in_force(self) -> None:
        certified, last = self._certified, self._standing
        if not certified.policy.limits:
            self.deployment = certified
            return
        in_force = certified.model.version, certified.version
        if last and (last.model_version, last.policy_version) == in_force:
            guard, promise = last.guard, last.promise
        else:
            guard = self._own_trouble() or _carried_over(last, certified)
            promise = _promise(certified, self._stored, guard, last, None)
        self._own = {certified.model.version: guard}
        is_stored = last and guard.ceilings and guard.ceilings == last.guard.ceilings
        number = last.number if last and is_stored else None
        self.deployment = replace(
            certified, guard_state=guard, guard_number=number, promise=promise
        )

    def _own_trouble(self) -> GuardState | None:
        """On a replica that awaits a new model, that one's state says nothing for the old one."""
        version, last = self._certified.model.version, self._standing
        own = self._own.get(version)
        if own and own.is_troubled and last and last.model_version != version:
            return self._certified.guard.under_this_policy(own)
        return None


def _carried_over(last: Standing | None, certified: Deployment) -> GuardState:
    guard, version = certified.guard, certified.model.version
    if last and last.model_version == version:
        return guard.under_this_policy(last.guard)
    if last and last.cleared != version:
        return guard.inherit(last.guard, time.time())
    return guard.under_this_policy(GuardState())


def _promise(
    certified: Deployment,
    stored: PolicyChange,
    guard: GuardState,
    last: Standing | None,
    evidence: Evidence | None,
) -> Promise:
    policy, since, certified_at = certified.policy, datetime.now(UTC), stored.time
    if last and last.guard.state == guard.state:
        since = last.promise.since
    if last and (last.model_version, last.guard.limits) == (certified.model.version, guard.limits):
        certified_at = last.promise.certified_at
    return Promise(
        state=guard.state,
        since=since,
        targets=[audited_target(stance, evidence) for stance in guard.stances],
        note=note(guard, policy, evidence),
        reviewers_may_err=any(stance.reviewers_may_err for stance in guard.stances),
        held_back=guard.held_back,
        audit_rate=guard.audit_rate(policy.audit_rate or 0),
        certified_at=certified_at,
        certified_cases=len(certified.model.bundle.calibration),
    )
