"""Prometheus's gauges, which are read from the monitor when a scrape asks for them."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from demur.contract.policy import Effective
from demur.engine.monitor import Monitor, Scope
from demur.engine.reconciler import Reconciler
from demur.engine.settings import Settings
from demur.engine.shared_memory import WINDOW, SharedMemory

_LATEST = f"of the last {WINDOW} decisions"


class Gauges:
    def __init__(
        self,
        monitor: Monitor,
        reconciler: Reconciler,
        memory: SharedMemory,
        name: str,
        settings: Settings,
    ) -> None:
        self._monitor = monitor
        self._reconciler = reconciler
        self._memory = memory
        self._name = name
        self._settings = settings

    def collect(self) -> Iterator[Metric]:
        state, traffic = self._reconciler.deployment.state, self._monitor.traffic()
        effective, asked, coverage = state.effective, state.policy.coverage, traffic.coverage
        target = effective.expected_coverage if asked is None else asked
        rate = None if coverage is None else 1 - coverage
        for name, text, value in (
            ("coverage", f"Share answered {_LATEST}.", coverage),
            ("abstention_rate", f"Share abstained {_LATEST}.", rate),
            ("coverage_target", "Coverage asked for or expected.", target),
            ("coverage_reachable", "0 if no threshold meets it.", traffic.target_reachable),
            ("threshold", "Highest U-Score answered.", effective.threshold),
            ("error_bound", "Upper bound on error, from calibration.", effective.error_bound),
            ("policy_version", "Version of the policy.", state.version),
            ("drift", f"Distance from calibration {_LATEST}.", traffic.drift),
            ("queue_length", "Inputs admitted and not yet scored.", self._memory.queue_length()),
            ("database_up", "Whether it can be read and written.", self._monitor.is_database_up),
        ):
            yield GaugeMetricFamily(f"demur_{name}", text, _number(value))
        yield from self._backlog_gauges()
        yield from self._audit_gauges()
        yield from self._class_gauges(effective)
        model = {
            "name": self._name,
            "model_version": effective.model_version,
            "device": self._reconciler.deployment.model.device.name,
            "requested_device": self._settings.device,
        }
        yield InfoMetricFamily("demur_model", "The model being served.", model)

    def _backlog_gauges(self) -> Iterator[Metric]:
        backlog, now = self._monitor.backlog, datetime.now(UTC)
        cases = backlog.cases if backlog else None
        age = (now - (backlog.oldest or now)).total_seconds() if backlog else None
        for name, text, value in (
            ("review_backlog", "Referrals and audits that await a label.", cases),
            ("review_backlog_age_seconds", "How long the oldest of them has waited.", age),
            ("keeps_inputs", "Whether cases are kept for review.", self._settings.keep_inputs),
        ):
            yield GaugeMetricFamily(f"demur_{name}", text, _number(value))

    def _audit_gauges(self) -> Iterator[Metric]:
        errors = GaugeMetricFamily(
            "demur_audited_error", "Error of audited answers.", labels=("scope", "estimate")
        )
        counts = GaugeMetricFamily(
            "demur_audits", "Answers drawn for audit.", labels=("scope", "state")
        )
        for scope in get_args(Scope):
            audited = self._monitor.audited(scope)
            estimates = {"point": audited.error, "lower": audited.lower, "upper": audited.upper}
            for estimate, value in estimates.items():
                errors.add_metric((scope, estimate), _number(value))
            for state in ("sampled", "labelled", "pending", "overdue", "assisted"):
                counts.add_metric((scope, state), getattr(audited, state))
        yield from (errors, counts)

    def _class_gauges(self, effective: Effective) -> Iterator[Metric]:
        bounds = GaugeMetricFamily(
            "demur_miss_bound", "Upper bound on a miss rate, from calibration.", labels=("class",)
        )
        misses = GaugeMetricFamily(
            "demur_audited_miss", "Miss rate, from audits.", labels=("class", "estimate")
        )
        shares = GaugeMetricFamily(
            "demur_audited_class_share",
            "Of a true class, from audits.",
            labels=("class", "outcome"),
        )
        by_class = self._monitor.audited_classes()
        # The model's classes alone, since a reviewer may type any label.
        for label, effect in effective.classes.items():
            bounds.add_metric((label,), _number(effect.miss_bound))
            audited = by_class.get(label)
            if audited and audited.shares:
                estimates = {"point": audited.miss, "lower": audited.lower, "upper": audited.upper}
                for estimate, value in estimates.items():
                    misses.add_metric((label, estimate), _number(value))
                for outcome, share in audited.shares.items():
                    shares.add_metric((label, outcome), share)
        yield from (bounds, misses, shares)


def _number(value: float | None) -> float:
    return math.nan if value is None else float(value)
