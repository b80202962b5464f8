"""The last decisions of all workers, from which live coverage and drift are judged."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from demur.engine.observers.observer import Observation, Observer
from demur.engine.shared_memory import WINDOW, SharedMemory
from demur.inputs import InputWarning

_MINUTE = 60
_DAY = 86_400

# Entries of RECENT_DECISION, in order of time.
Recent = np.recarray[tuple[int], np.dtype[np.record]]


class RecentWindow(Observer):
    """A ring of decisions in shared memory."""

    def __init__(self, memory: SharedMemory) -> None:
        self._memory = memory
        self._places = cycle(range(WINDOW))
        # The time and the count of decisions, at most once a minute, for the last day.
        self._counts = deque([(time.monotonic(), memory.decision_count())])

    def observe(self, observation: Observation) -> None:
        decided, now, window = observation.decided, time.monotonic(), self._memory.own_window
        # Most batches are too small to pay for NumPy's calls, so this goes by rows.
        entries = zip(
            decided.scores.u_score.tolist(),
            decided.expected_error.tolist(),
            decided.scores.unfamiliar.tolist(),
            decided.answered.tolist(),
            decided.fixed_threshold_answers.tolist(),
            [_as_text(each.warnings) if each.warnings else b"" for each in observation.encoded],
            strict=True,
        )
        for entry, place in zip(entries, self._places, strict=False):
            window[place] = now, *entry
        self._memory.count_decision(len(observation.decisions))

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
        windows = self._memory.windows
        every = windows[windows["time"] > 0]
        return every[np.argsort(every["time"])[-WINDOW:]].view(np.recarray)


def _as_text(warnings: Sequence[InputWarning]) -> bytes:
    return "".join(f"{each.code} {each.field}\0 " for each in warnings).encode()


def count_warnings(recent: Recent) -> Counter[InputWarning]:
    counts = Counter[InputWarning]()
    for text, count in Counter(recent.warnings.tolist()).items():
        # What follows the last separator is nothing, or was cut short.
        for entry in text.decode(errors="replace").split("\0 ")[:-1]:
            code, _, field = entry.partition(" ")
            counts[InputWarning(code=code, field=field)] += count
    return counts
