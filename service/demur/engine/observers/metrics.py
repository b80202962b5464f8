"""Prometheus counters and histograms. No label's value comes from a request."""

import asyncio
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from demur.engine.observers.observer import Observation, Observer

_SECONDS_UNCOUNTED = 0.05
_U_SCORE_BUCKETS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)
_VARIANCE_BUCKETS = (1e-6, 1e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64)
_SECONDS_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class _Histogram:
    """Counts many values in a few steps, where prometheus_client's needs two for each.

    It is kept as a counter for each bucket and one for the sum, which workers can share.
    """

    def __init__(
        self, counter: Callable[..., Counter], bounds: Sequence[float], labels: Sequence[str]
    ) -> None:
        self._counter, self._bounds, self._labels = counter, bounds, labels
        self._buckets = [*(str(float(bound)) for bound in bounds), "+Inf"]
        self._uncounted: dict[tuple[object, ...], list[float]] = defaultdict(list)
        if not labels:
            counter("sum")  # So that it shows before any traffic.

    def observe(self, value: float, *labels: object) -> None:
        self._uncounted[labels].append(value)

    def observe_all(self, values: Iterable[float]) -> None:
        self._uncounted[()].extend(values)

    def count(self) -> None:
        while self._uncounted:
            labels, values = self._uncounted.popitem()
            places = [bisect_left(self._bounds, value) for value in values]
            for place in set(places):
                self._counter(*labels, self._buckets[place]).inc(places.count(place))
            self._counter(*labels, "sum").inc(sum(values))

    def of_counters(self, counters: Metric) -> Metric:
        series: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
        for sample in counters.samples:
            key = tuple(sample.labels[name] for name in self._labels)
            series[key][sample.labels["part"]] = sample.value
        family = HistogramMetricFamily(counters.name, counters.documentation, labels=self._labels)
        for key, parts in series.items():
            counts = accumulate(parts.get(bucket, 0) for bucket in self._buckets)
            family.add_metric(key, [*zip(self._buckets, counts, strict=True)], parts.get("sum", 0))
        return family


class Metrics(Observer):
    def __init__(self, shared: Path | None = None) -> None:
        """With workers, `shared` is the folder that PROMETHEUS_MULTIPROC_DIR names."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.replica: str | None = None  # Labels every sample, where replicas share an address.
        # Any worker may be scraped for all, but a process that is alone can count just before.
        self._delay = 0 if shared else _SECONDS_UNCOUNTED
        self._is_counting_due = False
        self._uncounted: dict[Counter, float] = defaultdict(float)
        self._histograms: dict[str, _Histogram] = {}
        self.registry = CollectorRegistry()
        if shared:
            MultiProcessCollector(self.registry, str(shared))  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=self.registry)
        registry = None if shared else self.registry

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"demur_{name}", text, labels, registry=registry)

        # `labels` checks its arguments and takes a lock each time, so its results are cached.
        def histogram(name: str, text: str, bounds: Sequence[float], *labels: str) -> _Histogram:
            made = _Histogram(cache(counter(name, text, *labels, "part").labels), bounds, labels)
            self._histograms[f"demur_{name}"] = made
            return made

        predictions = counter("predictions", "Decisions made.", "outcome")
        self._answered = predictions.labels("answered")
        self._abstained = predictions.labels("abstained")
        self._expected_errors = counter("expected_errors", "Sum of the answers' chances of error.")
        self._fixed_answers = counter(
            "fixed_threshold_answers", "Decisions that the calibrated threshold would answer."
        )
        self.dropped = counter("decisions_dropped", "Decisions that the log could not keep.")
        self.dropped_inputs = counter("inputs_dropped", "Inputs that could not be kept.")
        self.errors = counter("errors", "Refused or failed requests and instances.", "code")
        self._u_score = histogram("u_score", "U-Scores.", _U_SCORE_BUCKETS)
        self._variance = histogram("mc_variance", "MC-dropout variance.", _VARIANCE_BUCKETS)
        self.batch_size = histogram("batch_size", "Inputs in a batch.", _BATCH_BUCKETS)
        self._abstentions: Callable[..., Counter] = cache(
            counter("abstentions", "Abstentions, by best candidate.", "reason", "class").labels
        )
        self._duration = histogram(
            "request_duration_seconds", "Time to reply.", _SECONDS_BUCKETS, "route", "status"
        )

    def observe(self, observation: Observation) -> None:
        decided, decisions = observation.decided, observation.decisions
        referred = [(each.reason, each.candidates[0].label) for each in decisions if each.abstained]
        for labels in referred:
            self._uncounted[self._abstentions(*labels)] += 1
        self._uncounted[self._abstained] += len(referred)
        self._uncounted[self._answered] += len(decisions) - len(referred)
        self._uncounted[self._fixed_answers] += sum(decided.fixed_threshold_answers.tolist())
        self._uncounted[self._expected_errors] += sum(decided.expected_error.tolist())
        self._u_score.observe_all(filter(math.isfinite, decided.scores.u_score.tolist()))
        self._variance.observe_all(filter(math.isfinite, decided.scores.mc_variance.tolist()))
        self._count_soon()

    def time_request(self, route: str, status: int, seconds: float) -> None:
        self._duration.observe(seconds, route, status)
        self._count_soon()

    def _count_soon(self) -> None:
        """Each step of a counter takes a lock, so many requests go in one."""
        if not self._is_counting_due:
            self._is_counting_due = True
            asyncio.get_running_loop().call_later(self._delay, self._count)

    def _count(self) -> None:
        self._is_counting_due = False
        while self._uncounted:
            counter, amount = self._uncounted.popitem()
            counter.inc(amount)
        for histogram in self._histograms.values():
            histogram.count()

    def render(self) -> bytes:
        self._count()
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for counted in self.registry.collect():
            histogram = self._histograms.get(counted.name)
            family = histogram.of_counters(counted) if histogram else counted
            if self.replica:
                family.samples = [
                    each._replace(labels=each.labels | {"replica": self.replica})
                    for each in family.samples
                ]
            yield family
