"""Prometheus metrics. No label's value comes from a request."""

import math
import time
from collections import deque
from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.decision import Decision
from demur.predictor import Predictor

_WINDOW = 1000
_U_SCORE_BUCKETS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)
_VARIANCE_BUCKETS = (1e-6, 1e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64)
_SECONDS_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self, predictor: Predictor, queue_length: Callable[[], int]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._predictor = predictor
        self._recent_answers: deque[bool] = deque(maxlen=_WINDOW)

        predictions = self._counter("predictions", "Decisions made.", "outcome")
        self._answered = predictions.labels("answered")
        self._abstained = predictions.labels("abstained")
        self._abstentions = self._counter(
            "abstentions", "Abstentions, by reason and best candidate.", "reason", "class"
        )
        self.errors = self._counter("errors", "Refused or failed requests and instances.", "code")

        self._u_score = self._histogram("u_score", "U-Scores.", _U_SCORE_BUCKETS)
        self._variance = self._histogram("mc_variance", "MC-dropout variance.", _VARIANCE_BUCKETS)
        self.batch_size = self._histogram("batch_size", "Inputs in a batch.", _BATCH_BUCKETS)
        self.duration = self._histogram(
            "request_duration_seconds", "Time to reply.", _SECONDS_BUCKETS, "route", "status"
        )

        recent = f"of the last {_WINDOW} decisions"
        self._gauge("coverage", f"Share answered {recent}.", self._coverage)
        self._gauge("abstention_rate", f"Share abstained {recent}.", lambda: 1 - self._coverage())
        self._gauge("coverage_target", "Coverage asked for or expected.", self._coverage_target)
        self._gauge(
            "threshold", "Highest U-Score answered.", lambda: predictor.active.rule.threshold
        )
        self._gauge("policy_version", "Version of the policy.", lambda: predictor.active.version)
        self._gauge("queue_length", "Inputs admitted and not yet scored.", queue_length)
        Info("demur_model", "The model being served.", registry=self.registry).info(
            {"model_version": predictor.model_version, "device": predictor.model.device.name}
        )

    def record(self, decision: Decision) -> None:
        self._recent_answers.append(not decision.abstained)
        if decision.abstained:
            self._abstained.inc()
            self._abstentions.labels(decision.reason, decision.candidates[0].label).inc()
        else:
            self._answered.inc()
        if decision.u_score is not None:
            self._u_score.observe(decision.u_score)
        if decision.mc_variance is not None:
            self._variance.observe(decision.mc_variance)

    def _coverage(self) -> float:
        recent = self._recent_answers
        return sum(recent) / len(recent) if recent else math.nan

    def _coverage_target(self) -> float:
        active = self._predictor.active
        asked = active.policy.coverage
        return active.expected.coverage if asked is None else asked

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"demur_{name}", text, labels, registry=self.registry)

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(f"demur_{name}", text, labels, buckets=buckets, registry=self.registry)

    def _gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"demur_{name}", text, registry=self.registry).set_function(read)


class TimeRequests:
    """ASGI middleware that times each request under its route's template."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._duration = metrics.duration

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_and_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                seconds = time.perf_counter() - started
                self._duration.labels(route, message["status"]).observe(seconds)
            await send(message)

        await self._app(scope, receive, send_and_time)
