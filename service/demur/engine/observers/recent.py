"""The last decisions of all workers, from which live coverage and drift are judged."""

import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from demur.base.arrays import Flags, Floats
from demur.engine.observers.observer import Observation, Observer
from demur.engine.shared_memory import WINDOW, WINDOW_FIELDS, SharedMemory

_MINUTE = 60
_DAY = 86_400


@dataclass(frozen=True)
class Recent:
    """The last n decisions, for n up to WINDOW. Every array has shape (n,)."""

    time: Floats  # Monotonic.
    u_score: Floats  # Infinity if invalid, as in Outcomes.
    expected_error: Floats
    unfamiliar: Flags
    answered: Flags
    fixed_threshold_answers: Flags


class RecentWindow(Observer):
    """A ring of decisions in shared memory, each with the fields of `Recent`."""

    def __init__(self, memory: SharedMemory) -> None:
        self._memory = memory
        self._next = 0
        # The time and the count of decisions, at most once a minute, for the last day.
        self._counts = deque([(time.monotonic(), memory.decision_count())])

    def observe(self, observation: Observation) -> None:
        decided, count = observation.decided, len(observation.decisions)
        entries = np.array(
            [
                np.full(count, time.monotonic()),
                decided.scores.u_score,
                decided.expected_error,
                decided.scores.unfamiliar,
                decided.answered,
                decided.fixed_threshold_answers,
            ]
        )
        places = np.arange(self._next, self._next + count) % WINDOW
        self._memory.own_window[places] = entries.T
        self._next = (self._next + count) % WINDOW
        self._memory.count_decision(count)

    def decisions_per_day(self) -> float | None:
        """The rate over the last day, or since the start. Less than a minute counts as one."""
        now, count = time.monotonic(), self._memory.decision_count()
        if now - self._counts[-1][0] >= _MINUTE:
            self._counts.append((now, count))
        while len(self._counts) > 1 and now - self._counts[1][0] >= _DAY:
            self._counts.popleft()
        then, earlier_count = self._counts[0]
        return (count - earlier_count) * _DAY / max(now - then, _MINUTE) if count else None

    def read(self) -> Recent:
        every = self._memory.windows.reshape(-1, WINDOW_FIELDS)
        every = every[every[:, 0] > 0]
        times, u_score, expected_error, *flags = every[np.argsort(every[:, 0])[-WINDOW:]].T
        return Recent(times, u_score, expected_error, *(flag > 0 for flag in flags))
