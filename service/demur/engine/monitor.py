"""How the service is doing, as `GET /quality` and the gauges of `/metrics` tell it."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np

from demur.base.arrays import Flags, Floats
from demur.base.errors import DatabaseError
from demur.contract.quality import AuditedClass, AuditedError, Audits, Backlog, Quality, Traffic
from demur.engine.observers.decision_log import DecisionLog
from demur.engine.observers.recent import RecentWindow, count_warnings
from demur.engine.reconciler import Reconciler
from demur.engine.settings import Settings
from demur.engine.storage import Storage
from demur.runtime.deployment import Deployment
from demur.selection.audits import AuditCount, audited_classes, audited_error
from demur.selection.drift import drift, is_beyond_chance, risen_warnings, unfamiliar_last

# Fewer decisions often show a drift of 0.1 by chance alone.
_DRIFT_DECISIONS = 200
_COUNTING_SECONDS = 60
_QUICK_COUNT_SECONDS = 1
_PATIENCE_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 300
_DAY = timedelta(days=1)

# A month of right answers would hide a day of wrong ones, so the last day is also counted alone.
Scope = Literal["day", "policy", "model"]


class Monitor:
    """Sums up recent traffic and the audits in the store."""

    def __init__(
        self,
        settings: Settings,
        reconciler: Reconciler,
        storage: Storage,
        recent: RecentWindow,
        log: DecisionLog,
    ) -> None:
        # Without the decision log no audit is added here, and old ones only expire.
        self._shortest_pause = 1 if settings.decision_log else _LONGEST_PAUSE_SECONDS
        self._time_to_audit = timedelta(hours=settings.audit_due_hours)
        self._reconciler = reconciler
        self._storage = storage
        self._recent = recent
        self._log = log
        self._counts: list[AuditCount] = []
        self._last_day: list[AuditCount] = []
        self._classes: dict[str, AuditedClass] = {}
        self._counted_version: int | None = None  # Of the policy.
        self._counted_at: datetime | None = None
        self._count_took = 0.0
        self.backlog: Backlog | None = None  # As last counted.

    @property
    def is_database_up(self) -> bool:
        """Whether it can be read and written."""
        return self._storage.is_up and not self._log.is_stuck

    def traffic(self) -> Traffic:
        recent, deployment = self._recent.read(), self._reconciler.deployment
        adaptive, bundle = deployment.selection.adaptive, deployment.model.bundle
        of_this_model = recent[recent.time >= self._reconciler.model_since].view(np.recarray)
        count, calibration = len(of_this_model), bundle.calibration
        distance = has_drifted = None
        if count >= _DRIFT_DECISIONS:
            distance = drift(
                unfamiliar_last(of_this_model.u_score, of_this_model.unfamiliar),
                unfamiliar_last(calibration.u_score, calibration.unfamiliar),
            )
            has_drifted = is_beyond_chance(distance, count, len(calibration))
        warnings, usual = count_warnings(of_this_model), bundle.manifest.warnings
        return Traffic(
            decisions=len(recent.time),
            coverage=_mean(recent.answered),
            fixed_threshold_coverage=_mean(recent.fixed_threshold_answers),
            target_reachable=adaptive is None or adaptive.is_reachable,
            expected_error=_mean(recent.expected_error[recent.answered]),
            decisions_per_day=self._recent.decisions_per_day(),
            under_earlier_policy=int((recent.time < self._reconciler.policy_since).sum()),
            unfamiliar=_mean(recent.unfamiliar),
            drift=distance,
            has_drifted=has_drifted,
            risen_warnings=risen_warnings(warnings, count, usual, len(calibration)),
        )

    def audited(self, scope: Scope) -> AuditedError:
        """As last counted, so that `/metrics` never waits for the database."""
        deployment = self._reconciler.deployment
        counts = self._last_day if scope == "day" else self._counts
        counts = [each for each in counts if each.model_version == deployment.model.version]
        if scope != "model":
            counts = [each for each in counts if each.policy_version == deployment.version]
        return audited_error(counts)

    def audited_classes(self) -> dict[str, AuditedClass]:
        """Under the policy in force, as last counted."""
        return self._classes if self._is_counted else {}

    @property
    def _is_counted(self) -> bool:
        return self._counted_version == self._reconciler.deployment.version

    async def quality(self) -> Quality:
        """With the audits counted afresh, if that is quick."""
        # The console asks every few seconds, so a large log is counted only in the background.
        if self._storage.is_up and self._count_took < _QUICK_COUNT_SECONDS:
            with suppress(DatabaseError, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    if not self._log.is_stuck:
                        await self._log.flush()
                    await self._count()
        groups: dict[tuple[str, int | None], list[AuditCount]] = defaultdict(list)
        for count in self._counts:
            for policy_version in (None, count.policy_version):
                groups[count.model_version, policy_version].append(count)
        history = [
            Audits(model_version=model, policy_version=policy, audited=audited_error(counts))
            for (model, policy), counts in groups.items()
        ]
        return Quality(
            promise=self._reconciler.deployment.state.promise,
            traffic=self.traffic(),
            audited=self.audited("policy"),
            audited_last_day=self.audited("day"),
            classes=self.audited_classes(),
            history=history,
            backlog=self.backlog,
            counted_at=self._counted_at if self._is_counted else None,
        )

    async def keep_counting(self) -> None:
        due = 0.0
        while True:
            started = time.monotonic()
            with suppress(DatabaseError):
                if started < due and self._is_counted:
                    await self._count_backlog()
                else:
                    await self._count()
                    # However large the log, counting takes a small share of the database's time.
                    due = started + min(50 * self._count_took, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(self._shortest_pause)

    async def _count(self) -> None:
        deployment, now = self._reconciler.deployment, datetime.now(UTC)
        await self._count_backlog()
        seconds = 3 * _COUNTING_SECONDS  # It makes three counts.
        counted = await self._storage.call(self._read, deployment, now, seconds=seconds)
        self._counts, self._last_day, self._classes = counted
        self._counted_version = deployment.version
        self._counted_at, self._count_took = now, (datetime.now(UTC) - now).total_seconds()

    async def _count_backlog(self) -> None:
        count, since = self._storage.cases.backlog, self._storage.retention.kept_since()
        self.backlog = await self._storage.call(count, since, seconds=_COUNTING_SECONDS)

    def _read(
        self, deployment: Deployment, now: datetime
    ) -> tuple[list[AuditCount], list[AuditCount], dict[str, AuditedClass]]:
        """Return the counts of all audits and of the last day's, and this policy's classes."""
        log, model, policy = self._storage.audits, deployment.model.version, deployment.version
        # An outcome may fall due after its input has expired.
        since = self._storage.retention.kept_since() - self._time_to_audit
        counts = log.counts(since, now - self._time_to_audit)
        last_day = log.counts(max(since, now - _DAY), now - self._time_to_audit)

        in_force = [c for c in counts if (c.model_version, c.policy_version) == (model, policy)]
        audited = audited_error(in_force)
        # The guard changes the audit rate, so the policy's own does not say what audits stand for.
        answers = sum(each.sampled / each.probability for each in in_force)
        chance = audited.labelled / answers if answers else 0
        # Referrals are slow to count, and of no use without audits.
        referrals = log.referral_count(since, model, policy) if chance else 0
        labels = log.label_counts(since, model, policy)
        return counts, last_day, audited_classes(labels, chance, referrals, audited.overdue)


def _mean(values: Flags | Floats) -> float | None:
    return float(values.mean()) if len(values) else None
