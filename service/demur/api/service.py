"""What the routes do, apart from HTTP: answer questions and change the policy."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from demur.api.bodies import Question
from demur.api.metrics import Metrics
from demur.api.schemas import PolicyChange, PolicyReply, PolicyUpdate
from demur.api.settings import Settings
from demur.decision import Decision
from demur.errors import DemurError, InputError, StalePolicyError
from demur.inputs import Encoded
from demur.predictor import Predictor
from demur.runtime.batcher import Batcher
from demur.runtime.model import MAX_BATCH_SIZE
from demur.selection.scores import Scores

logger = logging.getLogger(__name__)


class Service:
    """Used from the event loop alone, so no policy change can split a reply."""

    def __init__(self, predictor: Predictor, settings: Settings, name: str) -> None:
        self.predictor = predictor
        self.settings = settings
        self.name = name
        self.batcher = Batcher(
            self._score, max_batch_size=MAX_BATCH_SIZE, capacity=settings.max_queue
        )
        self.metrics = Metrics(predictor, lambda: self.batcher.reserved)
        self.history: list[PolicyChange] = []
        self._record_policy(author=None, note="Set at start-up")

    async def answer(self, questions: Sequence[Question]) -> list[Decision | DemurError]:
        """Return a decision or an error for each question, in order."""
        with self.batcher.reserve(len(questions)):
            # A row is encoded in less time than a hand-over to a thread takes.
            if len(questions) == 1 and not isinstance(questions[0].source, bytes):
                encoded = self._encode(questions)
            else:
                encoded = await asyncio.to_thread(self._encode, questions)
            scored = iter(await self.batcher.submit([e for e in encoded if isinstance(e, Encoded)]))
        results = [next(scored) if isinstance(each, Encoded) else each for each in encoded]
        return [
            self._decide(result, question) if isinstance(result, Scores) else result
            for result, question in zip(results, questions, strict=True)
        ]

    def current_policy(self) -> PolicyReply:
        return PolicyReply.of(self.predictor.active, self.predictor.model_version)

    def change_policy(self, update: PolicyUpdate) -> PolicyReply:
        predictor = self.predictor
        version = predictor.active.version
        if update.expected_version not in (None, version):
            raise StalePolicyError(f"expected_version is stale: the policy is at version {version}")
        if update.dry_run:
            preview = predictor.preview(update.policy, version)
            return PolicyReply.of(preview, predictor.model_version)
        predictor.policy = update.policy
        self._record_policy(update.author, update.note)
        return self.current_policy()

    def _record_policy(self, author: str | None, note: str | None) -> None:
        reply = self.current_policy()
        change = PolicyChange(**dict(reply), time=datetime.now(UTC), author=author, note=note)
        self.history.append(change)
        logger.info(
            "Policy %d%s: %s, threshold %.4g, expected coverage %.3f",
            reply.version,
            f" by {author!r}" if author else "",
            reply.policy.model_dump_json(),
            reply.effective.threshold,
            reply.effective.expected_coverage,
        )

    def _encode(self, questions: Sequence[Question]) -> list[Encoded | InputError]:
        sources = (question.source for question in questions)
        return [s if isinstance(s, InputError) else self.predictor.try_encode(s) for s in sources]

    def _score(self, batch: Sequence[Encoded]) -> list[Scores]:
        scores = self.predictor.score(batch)
        self.metrics.batch_size.observe(len(batch))
        return scores

    def _decide(self, scores: Scores, question: Question) -> Decision:
        predictor = self.predictor
        decision = predictor.decide(
            scores, predictor.active, id=question.id, details=question.details
        )
        self.metrics.record(decision)
        return decision
