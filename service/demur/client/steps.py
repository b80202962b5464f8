"""A call, apart from its I/O: it yields requests to send and pauses to make."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Generic, TypeVar

import httpx

T = TypeVar("T")


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Done(Generic[T]):
    result: T


# What a step came to: a reply, the reason that there is none, or nothing after a pause.
Outcome = httpx.Response | httpx.RequestError | None
Steps = Generator[httpx.Request | Pause, Outcome, T]


def advance(steps: Steps[T], outcome: Outcome) -> httpx.Request | Pause | Done[T]:
    """StopIteration cannot leave a thread or a coroutine, so the end is a value too."""
    try:
        return steps.send(outcome)
    except StopIteration as end:
        return Done(end.value)
