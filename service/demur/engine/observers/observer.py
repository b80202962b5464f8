"""What an observer is, and what it is told."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from demur.contract.decision import Decision
from demur.inputs import Encoded
from demur.runtime.deployment import Decided


@dataclass(slots=True)
class Observation:
    """The decisions of one batch, which may span requests, and all that went into them."""

    decided: Decided  # As arrays, with their scores and their deployment.
    decisions: list[Decision]  # As the callers will get them.
    sources: Sequence[object]  # The inputs, as they were sent.
    encoded: Sequence[Encoded]


class Observer(ABC):
    @abstractmethod
    def observe(self, observation: Observation) -> asyncio.Future[None] | None:
        """Called on the event loop before the replies are sent, so it must never wait.

        A reply that holds a referral or an audit waits for the future, if one is returned. Until
        that is done, the observer may replace entries of `decisions`.
        """

    def running(self) -> AbstractAsyncContextManager[None]:
        """Entered before the first observation, and left after the last."""
        return nullcontext()
