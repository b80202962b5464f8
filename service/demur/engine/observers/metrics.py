"""Prometheus counters and histograms. No label's value comes from a request."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from demur.engine.observers.observer import Observation, Observer

_U_SCORE_BUCKETS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)
_VARIANCE_BUCKETS = (1e-6, 1e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64)
_SECONDS_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics(Observer):
    def __init__(self, shared: Path | None = None) -> None:
        """With workers, `shared` is the folder that PROMETHEUS_MULTIPROC_DIR names."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.replica: str | None = None  # Labels every sample, where replicas share an address.
        self._observations: list[Observation] = []
        self._durations: dict[tuple[str, int], list[float]] = defaultdict(list)
        self.registry = CollectorRegistry()
        if shared:
            MultiProcessCollector(self.registry, str(shared))  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=self.registry)
        registry = None if shared else self.registry

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"demur_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"demur_{name}", text, labels, buckets=buckets, registry=registry)

        predictions = counter("predictions", "Decisions made.", "outcome")
        self._answered = predictions.labels("answered")
        self._abstained = predictions.labels("abstained")
        self._expected_errors = counter("expected_errors", "Sum of the answers' chances of error.")
        self._fixed_answers = counter(
            "fixed_threshold_answers", "Decisions that the calibrated threshold would answer."
        )
        self.dropped = counter("decisions_dropped", "Decisions that the log could not keep.")
        self.dropped_inputs = counter("inputs_dropped", "Inputs not kept, or deleted for room.")
        self.errors = counter("errors", "Refused or failed requests and instances.", "code")
        self._u_score = histogram("u_score", "U-Scores.", _U_SCORE_BUCKETS)
        self._variance = histogram("mc_variance", "MC-dropout variance.", _VARIANCE_BUCKETS)
        self.batch_size = histogram("batch_size", "Inputs in a batch.", _BATCH_BUCKETS)
        # `labels` checks its arguments and takes a lock each time.
        self._abstentions: Callable[..., Counter] = cache(
            counter("abstentions", "Abstentions, by best candidate.", "reason", "class").labels
        )
        self._duration: Callable[..., Histogram] = cache(
            histogram(
                "request_duration_seconds", "Time to reply.", _SECONDS_BUCKETS, "route", "status"
            ).labels
        )

    def observe(self, observation: Observation) -> None:
        self._count_soon()
        self._observations.append(observation)

    def time_request(self, route: str, status: int, seconds: float) -> None:
        self._count_soon()
        self._durations[route, status].append(seconds)

    def _count_soon(self) -> None:
        """Each step of a counter takes a lock, so all of a batch's decisions go in one."""
        if not (self._observations or self._durations):
            asyncio.get_running_loop().call_soon(self._count)

    def _count(self) -> None:
        observations, self._observations = self._observations, []
        durations, self._durations = self._durations, defaultdict(list)
        for labels, seconds in durations.items():
            _observe_all(self._duration(*labels), _SECONDS_BUCKETS, seconds)
        for observation in observations:
            self._count_decisions(observation)

    def _count_decisions(self, observation: Observation) -> None:
        decided, decisions = observation.decided, observation.decisions
        referred = [(each.reason, each.candidates[0].label) for each in decisions if each.abstained]
        for counter, amount in (
            (self._fixed_answers, int(decided.fixed_threshold_answers.sum())),
            (self._answered, len(decisions) - len(referred)),
            (self._expected_errors, float(decided.expected_error.sum())),
            (self._abstained, len(referred)),
            *((self._abstentions(*labels), referred.count(labels)) for labels in set(referred)),
        ):
            if amount:
                counter.inc(amount)
        u_scores = [each.u_score for each in decisions if each.u_score is not None]
        variances = [each.mc_variance for each in decisions if each.mc_variance is not None]
        _observe_all(self._u_score, _U_SCORE_BUCKETS, u_scores)
        _observe_all(self._variance, _VARIANCE_BUCKETS, variances)

    def render(self) -> bytes:
        self._count()
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for family in self.registry.collect():
            if self.replica:
                family.samples = [
                    each._replace(labels=each.labels | {"replica": self.replica})
                    for each in family.samples
                ]
            yield family


def _observe_all(histogram: Histogram, buckets: Sequence[float], values: Sequence[float]) -> None:
    """prometheus_client takes only one value at a time, so this goes to its counts itself."""
    places = [bisect_left(buckets, value) for value in values]
    for place in set(places):
        histogram._buckets[place].inc(places.count(place))
    histogram._sum.inc(sum(values))
