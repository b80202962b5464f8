"""Prometheus's gauges, which are read from the monitor when a scrape asks for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from demur.contract.policy import Effective
from demur.contract.promise import Promise, PromiseState
from demur.contract.quality import Backlog
from demur.engine.monitor import Monitor, Scope
from demur.engine.reconciler import Reconciler
from demur.engine.settings import Settings
from demur.engine.shared_memory import WINDOW, SharedMemory

_LATEST = f"of the last {WINDOW} decisions"

_Samples = dict[tuple[str, ...], float | None]  # By the values of their labels. None is unknown.


@dataclass(eq=False)
class Gauges:
    monitor: Monitor
    reconciler: Reconciler
    memory: SharedMemory
    name: str
    settings: Settings

    def collect(self) -> Iterator[Metric]:
        state, traffic = self.reconciler.deployment.state, self.monitor.traffic()
        effective, policy, coverage = state.effective, state.policy, traffic.coverage
        # Beside `max_miss`, a coverage is only a ceiling.
        is_asked = policy.coverage is not None and not policy.max_miss
        target = policy.coverage if is_asked else effective.expected_coverage
        rate = None if coverage is None else 1 - coverage
        # A count, since anyone may read the metrics, and a field's name may be private.
        risen = len({each.field for each in traffic.risen_warnings})
        yield from _plain(
            ("coverage", f"Share answered {_LATEST}.", coverage),
            ("abstention_rate", f"Share abstained {_LATEST}.", rate),
            ("coverage_target", "Coverage asked for or expected.", target),
            ("coverage_reachable", "0 if no threshold meets it.", traffic.target_reachable),
            ("threshold", "Highest U-Score answered.", effective.threshold),
            ("error_bound", "Upper bound on error, from calibration.", effective.error_bound),
            ("policy_version", "Version of the policy.", state.version),
            ("drift", f"Distance from calibration {_LATEST}.", traffic.drift),
            ("has_drifted", "Whether that is beyond chance.", traffic.has_drifted),
            ("risen_warnings", "Fields whose warnings have risen.", risen),
            ("queue_length", "Inputs admitted and not yet scored.", self.memory.queue_length()),
            ("database_up", "Whether it can be read and written.", self.monitor.is_database_up),
            ("keeps_inputs", "Whether cases are kept for review.", self.settings.keep_inputs),
        )
        yield from _promise_gauges(state.promise)
        yield from _backlog_gauges(self.monitor.backlog)
        yield from self._audit_gauges()
        yield from self._class_gauges(effective)
        model = {
            "name": self.name,
            "model_version": effective.model_version,
            "device": self.reconciler.deployment.model.device.name,
            "requested_device": self.settings.device,
        }
        yield InfoMetricFamily("demur_model", "The model being served.", model)

    def _audit_gauges(self) -> Iterator[Metric]:
        errors: _Samples = {}
        counts: _Samples = {}
        for scope in get_args(Scope):
            audited = self.monitor.audited(scope)
            errors |= _estimates((scope,), audited.error, audited.lower, audited.upper)
            for state in ("sampled", "labelled", "pending", "overdue", "assisted"):
                counts[scope, state] = getattr(audited, state)
        yield _gauge("audited_error", "Error of audited answers.", ("scope", "estimate"), errors)
        yield _gauge("audits", "Answers drawn for audit.", ("scope", "state"), counts)

    def _class_gauges(self, effective: Effective) -> Iterator[Metric]:
        bounds: _Samples = {}
        misses: _Samples = {}
        shares: _Samples = {}
        by_class = self.monitor.audited_classes()
        # The model's classes alone, since a reviewer may type any label.
        for label, effect in effective.classes.items():
            bounds[label,] = effect.miss_bound
            audited = by_class.get(label)
            if audited and audited.shares:
                misses |= _estimates((label,), audited.miss, audited.lower, audited.upper)
                shares |= {(label, outcome): share for outcome, share in audited.shares.items()}
        yield _gauge("miss_bound", "Bound on a miss rate, from calibration.", ("class",), bounds)
        yield _gauge("audited_miss", "Miss rate, from audits.", ("class", "estimate"), misses)
        yield _gauge("audited_class_share", "Of a true class.", ("class", "outcome"), shares)


def _promise_gauges(promise: Promise | None) -> Iterator[Metric]:
    in_force = promise.state if promise else None
    states: _Samples = {(state,): state == in_force for state in get_args(PromiseState)}
    yield _gauge("promise_state", "1 for the state in force.", ("state",), states)
    if not promise:
        return
    yield from _plain(
        ("promise_held_back", "Share of inputs that the guard refers.", promise.held_back),
        ("audit_rate", "Share of answers drawn for audit.", promise.audit_rate),
        ("certified_cases", "Cases behind the certificate.", promise.certified_cases),
        ("certified_timestamp_seconds", "When it was made.", promise.certified_at.timestamp()),
    )
    limits: _Samples = {}
    alarms: _Samples = {}
    rates: _Samples = {}
    for each in promise.targets:
        key = each.target, each.label or ""
        limits[key], alarms[key] = each.limit, each.alarm
        rates |= _estimates(key, each.audited, each.lower, each.upper)
    labels = "target", "class"
    yield _gauge("promise_limit", "The rate that the policy names.", labels, limits)
    yield _gauge("promise_alarm", "Whether labels contradict the limit.", labels, alarms)
    yield _gauge("promise_audited", "That rate, from recent labels.", (*labels, "estimate"), rates)


def _backlog_gauges(backlog: Backlog | None) -> Iterator[Metric]:
    cases = age = expired = lost = is_full = None
    if backlog:
        now = datetime.now(UTC)
        cases, age = backlog.cases, (now - (backlog.oldest or now)).total_seconds()
        expired, lost, is_full = backlog.expired, backlog.lost, backlog.is_full
    return _plain(
        ("review_backlog", "Referrals and audits that await a label.", cases),
        ("review_backlog_age_seconds", "How long the oldest of them has waited.", age),
        ("cases_expired", "Cases that got no label in time.", expired),
        ("cases_lost", "Cases that could not be stored.", lost),
        ("kept_inputs_full", "Whether kept inputs have all but used up their room.", is_full),
    )


def _estimates(
    key: tuple[str, ...], point: float | None, lower: float | None, upper: float | None
) -> _Samples:
    return {(*key, "point"): point, (*key, "lower"): lower, (*key, "upper"): upper}


def _plain(*gauges: tuple[str, str, float | None]) -> Iterator[Metric]:
    return (_gauge(name, text, (), {(): value}) for name, text, value in gauges)


def _gauge(name: str, text: str, labels: tuple[str, ...], samples: _Samples) -> Metric:
    family = GaugeMetricFamily(f"demur_{name}", text, labels=labels)
    for values, value in samples.items():
        family.add_metric(values, math.nan if value is None else float(value))
    return family
