"""The one flow from input to decision: admit, encode, batch, decide, observe."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from demur.base.errors import DemurError, InferenceError, InputError, NotReadyError
from demur.base.machine import usable_cpus
from demur.contract.decision import Decision
from demur.contract.decision_ids import audit_draw
from demur.contract.policy_flags import policy_from_flags
from demur.engine.admission import Admission
from demur.engine.batcher import Batcher, DecisionRequest, Job, scores_of
from demur.engine.gauges import Gauges
from demur.engine.jobs import in_background
from demur.engine.model_source import ModelSource
from demur.engine.monitor import Monitor
from demur.engine.observers.decision_log import DecisionLog
from demur.engine.observers.metrics import Metrics
from demur.engine.observers.observer import Observation, Observer
from demur.engine.observers.recent import RecentWindow
from demur.engine.reconciler import Reconciler
from demur.engine.review_desk import ReviewDesk
from demur.engine.settings import Settings
from demur.engine.shared_memory import SharedMemory
from demur.engine.storage import Storage
from demur.engine.webhook import Webhook
from demur.inputs import Encoded
from demur.runtime.deployment import Deployment
from demur.runtime.model import Model

logger = logging.getLogger(__name__)

_INFERENCE_FAILED = "the model failed on this input; see the service's log"


class _Share(NamedTuple):
    """A job's part of a batch's decisions, and what observers have yet to do for the batch."""

    decisions: list[Decision]
    places: slice
    pending: list[asyncio.Future[None]]


class Engine:
    """Serves a deployment. Used from the event loop alone, while `running`."""

    def __init__(
        self,
        settings: Settings,
        memory: SharedMemory | None = None,
        metrics_folder: Path | None = None,
        *,
        is_new_start: bool = True,
    ) -> None:
        """`memory` and `metrics_folder` are what a worker has in common with the others.

        A worker that replaces another is no new start, and so never changes the policy.
        """
        flags = None
        if is_new_start:
            flags = policy_from_flags(settings.coverage, settings.max_error, settings.policy)
        memory, source = memory or SharedMemory(), ModelSource(settings)
        self.settings = settings
        self.name = settings.name or source.path.name
        self.metrics = Metrics(metrics_folder)
        self.batcher = Batcher(self._conclude, self.metrics.batch_size.observe)
        self.admission = Admission(settings, self.batcher, memory)
        self._encoder_count = usable_cpus()
        self._encoders = ThreadPoolExecutor(self._encoder_count, thread_name_prefix="decoding")

        self.storage = Storage(settings, source.path)
        self.reconciler = Reconciler(settings, source, self.storage, memory)
        self.reconciler.start(flags, is_new_start=is_new_start)
        logger.info("State is kept in %s", self.storage.database)
        self._time_the_model()

        recent = RecentWindow(memory)
        self.log = DecisionLog(settings, self.storage, self.metrics)
        self.observers: list[Observer] = [recent, self.metrics]
        if settings.decision_log:
            self.observers.append(self.log)
        self.desk = ReviewDesk(settings, self.reconciler, self.storage, self.log, memory)
        self.webhook = Webhook(settings, self.storage)
        self.metrics.registry.register(self.webhook)
        self.monitor = Monitor(settings, self.reconciler, self.storage, recent, self.log)
        gauges = Gauges(self.monitor, self.reconciler, memory, self.name, settings)
        self.metrics.registry.register(gauges)

    @property
    def deployment(self) -> Deployment:
        return self.reconciler.deployment

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The batcher stops first, so that the observers hear of every decision before they do."""
        jobs = (
            self.reconciler.follow,
            self.reconciler.follow_model,
            self.reconciler.guard.follow,
            self.storage.keep_expiring,
            self.webhook.keep_delivering,
            self.monitor.keep_counting,
        )
        self._loop = asyncio.get_running_loop()  # Which makes a system call each time.
        async with AsyncExitStack() as stack:
            stack.callback(self.storage.database.close)
            for observer in self.observers:
                await stack.enter_async_context(observer.running())
            await self.reconciler.guard.catch_up()  # Stored labels may contradict the certificate.
            await stack.enter_async_context(in_background(*jobs))
            stack.enter_context(self._encoders)
            await stack.enter_async_context(self.batcher.running())
            yield

    def check_alive(self) -> None:
        if not self.batcher.alive:
            raise NotReadyError("the batcher has stopped; restart the service")

    async def decide(
        self, requests: Sequence[DecisionRequest], *, all_or_none: bool = False
    ) -> list[Decision | DemurError]:
        """Return a decision or an error for each request, in order, all from one deployment.

        `all_or_none` raises the first error instead, before any observer hears of a decision
        that nobody will get. Cancelling the call drops whatever is still queued.
        """
        if self.reconciler.is_behind:
            await asyncio.shield(self.reconciler.refresh())
        self.admission.enter(len(requests))
        try:
            deployment = self.reconciler.deployment
            if deployment.model.schema.needs_thread:
                inputs = await self._encode_on_threads(deployment.model, requests)
            else:  # A hand-over to a thread would take longer.
                inputs = _encode(deployment.model, requests)
            usable = [each for each in inputs if isinstance(each, Encoded)]
            read = requests
            if len(usable) < len(inputs):
                if all_or_none:
                    _raise_first(inputs)
                read = [r for r, e in zip(requests, inputs, strict=True) if isinstance(e, Encoded)]
            results: list[Decision | DemurError] = []
            if usable:
                future = self._loop.create_future()
                job = Job(deployment, read, usable, all_or_none, future)
                results = await self._results(job)
        finally:
            self.admission.leave(len(requests))
        if read is requests:
            return results
        rest = iter(results)
        return [next(rest) if isinstance(each, Encoded) else each for each in inputs]

    async def _encode_on_threads(
        self, model: Model, requests: Sequence[DecisionRequest]
    ) -> list[Encoded | InputError]:
        """A few at a time, so a long request neither blocks others nor outlives its client."""
        run, encoded = asyncio.get_running_loop().run_in_executor, []
        for start in range(0, len(requests), self._encoder_count):
            some = requests[start : start + self._encoder_count]
            parts = await asyncio.gather(*(run(self._encoders, _encode, model, [r]) for r in some))
            encoded += [each for [each] in parts]
        return encoded

    async def _results(self, job: Job) -> list[Decision | DemurError]:
        self.batcher.submit(job)
        share: _Share = await job.future
        if share.pending and any(d.abstained or d.audit for d in share.decisions[share.places]):
            await asyncio.wait(share.pending)
        results: list[Decision | DemurError] = [*share.decisions[share.places]]
        for place in job.failed:
            results.insert(place, InferenceError(_INFERENCE_FAILED))
        return results

    async def _conclude(self, jobs: list[Job]) -> None:
        """Decide on all of a batch's requests at once, under the policy that is now in force."""
        if not jobs:
            return
        deployment = await self.reconciler.successor(jobs[0].deployment)
        for job in jobs:
            if job.future.done() or not job.failed:
                continue
            if job.all_or_none:
                message = f"element {job.failed[0]}: {_INFERENCE_FAILED}"
                job.future.set_exception(InferenceError(message))
            elif not job.parts:
                job.future.set_result(_Share([], slice(0), []))
        if jobs := [job for job in jobs if not job.future.done()]:
            self._decide_and_observe(deployment, jobs)

    def _decide_and_observe(self, deployment: Deployment, jobs: Sequence[Job]) -> None:
        scored = [(j, at) for j in jobs for at in range(len(j.inputs)) if at not in j.failed]
        requests = [job.requests[at] for job, at in scored]
        encoded = [job.inputs[at] for job, at in scored]
        ids = [request.id for request in requests]
        decided = deployment.decide(
            scores_of(jobs),
            may_audit=self.settings.decision_log,  # Without the log, no label could be taken.
            lots=(audit_draw(id, each.digest) for id, each in zip(ids, encoded, strict=True)),
        )
        warnings, details = [e.warnings for e in encoded], [r.details for r in requests]
        decisions = decided.objects(warnings, ids, details, self.storage.name)
        pending: list[asyncio.Future[None]] = []
        start = 0
        # Before the observers are told, so that the replies go ahead of what those leave for later.
        for job in jobs:
            stop = start + len(job.inputs) - len(job.failed)
            job.future.set_result(_Share(decisions, slice(start, stop), pending))
            start = stop
        observation = Observation(decided, decisions, [r.source for r in requests], encoded)
        for observer in self.observers:
            try:
                if future := observer.observe(observation):
                    pending.append(future)
            except Exception:
                logger.exception("%s failed on a batch", type(observer).__name__)

    def _time_the_model(self) -> None:
        model = self.deployment.model
        for sample in model.samples[1:3]:
            started = time.perf_counter()
            model.score([sample])
            self.batcher.throughput.record(1, time.perf_counter() - started)


def _raise_first(inputs: Sequence[Encoded | InputError]) -> None:
    for position, each in enumerate(inputs):
        if isinstance(each, InputError):
            raise type(each)(f"element {position}: {each}") from each


def _encode(model: Model, requests: Sequence[DecisionRequest]) -> list[Encoded | InputError]:
    return [
        each.source if isinstance(each.source, InputError) else model.try_encode(each.source)
        for each in requests
    ]
