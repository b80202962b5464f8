"""What the routes do, apart from HTTP: answer questions and change the policy."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from demur.api.admission import Admission
from demur.api.bodies import JsonLimits, Question
from demur.api.metrics import Metrics
from demur.api.policy_log import PolicyLog
from demur.api.schemas import PolicyChange, PolicyReply, PolicyUpdate
from demur.api.settings import Settings
from demur.decision import Decision
from demur.errors import DemurError, InputError, StalePolicyError
from demur.inputs import Encoded, TableSchema
from demur.machine import usable_cpus
from demur.predictor import ActivePolicy, Predictor
from demur.runtime.batcher import Batcher
from demur.runtime.model import MAX_BATCH_SIZE
from demur.selection.scores import Scores

logger = logging.getLogger(__name__)

_SPARE_JSON_VALUES = 1_000_000


class Service:
    """Used from the event loop alone, so no policy change can split a reply."""

    def __init__(
        self, predictor: Predictor, settings: Settings, name: str, log: PolicyLog, metrics: Metrics
    ) -> None:
        self.predictor = predictor
        self.settings = settings
        self.name = name
        self.metrics = metrics
        self.batcher = Batcher(self._score, max_batch_size=MAX_BATCH_SIZE)
        self.admission = Admission(settings, self.batcher)
        self._log = log
        self._decoders = ThreadPoolExecutor(usable_cpus(), thread_name_prefix="decoding")

        schema = predictor.bundle.manifest.input
        self._takes_rows = isinstance(schema, TableSchema)
        width = len(schema.columns) + len(schema.ignored) if isinstance(schema, TableSchema) else 1
        instances = min(settings.max_instances, settings.max_queue)
        self.json_limits = JsonLimits(
            settings.max_json_depth, instances, values=instances * width + _SPARE_JSON_VALUES
        )
        self._record(predictor.active, author=None, note="Set at start-up")

    def warm_up(self) -> None:
        """Run the model until its pace is known. The first run also allocates, so is not timed."""
        for attempt, sample in enumerate(self.predictor.samples[:3]):
            started = time.perf_counter()
            self.predictor.score([sample])
            if attempt:
                self.batcher.pace.record(1, time.perf_counter() - started)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with self._decoders:
            async with self.batcher.running():
                yield

    async def answer(self, questions: Sequence[Question]) -> list[Decision | DemurError]:
        """Return a decision or an error for each question, in order."""
        self.admission.enter(len(questions))
        try:
            self.metrics.gauges.set_queue_length(self.admission.inputs)
            # A row is encoded in less time than a hand-over to a thread takes.
            if self._takes_rows:
                encoded = [self._encode(question) for question in questions]
            else:
                encoded = await self._decode(questions)
            scored = iter(await self.batcher.submit([e for e in encoded if isinstance(e, Encoded)]))
        finally:
            self.admission.leave(len(questions))
            self.metrics.gauges.set_queue_length(self.admission.inputs)
        active = self._active()
        return [
            self._decide(next(scored) if isinstance(each, Encoded) else each, question, active)
            for each, question in zip(encoded, questions, strict=True)
        ]

    def current_policy(self) -> PolicyReply:
        return PolicyReply.of(self._active(), self.predictor.model_version)

    def history(self) -> list[PolicyChange]:
        return self._log.read()

    def render_metrics(self) -> bytes:
        self._active()
        return self.metrics.render()

    def change_policy(self, update: PolicyUpdate) -> PolicyReply:
        while True:
            version = self._active().version
            if update.expected_version not in (None, version):
                raise StalePolicyError(
                    f"expected_version is stale: the policy is at version {version}"
                )
            new = self.predictor.preview(update.policy, version if update.dry_run else version + 1)
            if update.dry_run or self._record(new, update.author, update.note):
                return PolicyReply.of(new, self.predictor.model_version)

    def _active(self) -> ActivePolicy:
        """The policy in force: the log's last, whichever worker wrote it."""
        latest, predictor = self._log.read()[-1], self.predictor
        if latest.version != predictor.active.version:
            predictor.active = predictor.preview(latest.policy, latest.version)
        return predictor.active

    def _record(self, active: ActivePolicy, author: str | None, note: str | None) -> bool:
        reply = PolicyReply.of(active, self.predictor.model_version)
        change = PolicyChange(**dict(reply), time=datetime.now(UTC), author=author, note=note)
        if not self._log.append(change):
            return False
        logger.info(
            "Policy %d%s: %s, threshold %.4g, expected coverage %.3f",
            reply.version,
            f" by {author!r}" if author else "",
            reply.policy.model_dump_json(),
            reply.effective.threshold,
            reply.effective.expected_coverage,
        )
        return True

    async def _decode(self, questions: Sequence[Question]) -> list[Encoded | InputError]:
        """One at a time, so that a long request neither blocks others nor outlives its client."""
        loop = asyncio.get_running_loop()
        return [await loop.run_in_executor(self._decoders, self._encode, q) for q in questions]

    def _encode(self, question: Question) -> Encoded | InputError:
        source = question.source
        return source if isinstance(source, InputError) else self.predictor.try_encode(source)

    def _score(self, batch: Sequence[Encoded]) -> list[Scores]:
        scores = self.predictor.score(batch)
        self.metrics.batch_size.observe(len(batch))
        return scores

    def _decide(
        self, scores: Scores | DemurError, question: Question, active: ActivePolicy
    ) -> Decision | DemurError:
        if isinstance(scores, DemurError):
            return scores
        decision = self.predictor.decide(scores, active, id=question.id, details=question.details)
        self.metrics.record(decision)
        return decision
