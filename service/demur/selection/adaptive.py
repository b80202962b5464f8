"""A threshold that follows the traffic, to hold coverage without labels."""

import math
import threading
from bisect import bisect_left, insort
from collections import deque

import numpy as np

from demur.base.arrays import Floats
from demur.selection.rule import ANSWER_ALL, ANSWER_NONE, Rule
from demur.selection.scores import Outcomes, Scores

_WINDOW = 300
# How far each answer owed raises the quantile. A window alone lags traffic that comes in runs.
_GAIN = 0.02
# So many answers may be owed by chance. Chasing them would shake the threshold, and cost errors.
_SLACK = 6


class AdaptiveThreshold:
    """Takes a quantile of the latest scores, raised or lowered by the answers that are owed."""

    def __init__(self, coverage: float, fixed: Rule, calibration: Outcomes) -> None:
        self._coverage = coverage
        self._owed = 0.0
        self._open = Rule(ANSWER_ALL, fixed.reviewed_classes)
        self._lock = threading.Lock()
        known = np.sort(self._ranked(calibration))
        start = known[((np.arange(_WINDOW) + 0.5) / _WINDOW * len(known)).astype(int)]
        self._sorted: list[float] = start.tolist()
        self._latest = deque(np.random.default_rng(0).permutation(start).tolist())
        self.threshold = fixed.threshold

    @property
    def is_reachable(self) -> bool:
        """False when the other reasons to abstain already use up the abstentions allowed."""
        return bisect_left(self._sorted, math.inf) >= self._coverage * _WINDOW

    def advance(self, scores: Scores) -> Floats:
        """Return the threshold for each input, which has had no say in it, and learn from them."""
        ranked = self._ranked(scores).tolist()
        with self._lock:
            return np.array([self._step(score) for score in ranked])

    def _ranked(self, scores: Scores) -> Floats:
        """An input that no threshold would answer has the score infinity."""
        return np.where(self._open.answers(scores), scores.u_score, np.inf)

    def _step(self, score: float) -> float:
        threshold = self.threshold
        del self._sorted[bisect_left(self._sorted, self._latest.popleft())]
        self._latest.append(score)
        insort(self._sorted, score)
        owed = self._owed + self._coverage - (score <= threshold)
        # Bounded, so that a long shortfall is not paid back once the traffic recovers.
        least, most = -self._coverage / _GAIN - _SLACK, (1 - self._coverage) / _GAIN + _SLACK
        self._owed = min(max(owed, least), most)
        self.threshold = self._threshold()
        return threshold

    def _threshold(self) -> float:
        excess = math.copysign(max(abs(self._owed) - _SLACK, 0), self._owed)
        rank = math.ceil(round((self._coverage + _GAIN * excess) * _WINDOW, 6))
        if rank >= _WINDOW:
            return ANSWER_ALL
        return min(self._sorted[rank - 1], ANSWER_ALL) if rank > 0 else ANSWER_NONE
