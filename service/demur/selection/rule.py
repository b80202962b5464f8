"""The abstention rule. Requests, files and calibration cases all meet it as arrays."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from demur.base.arrays import Flags, Floats, Indices
from demur.selection.scores import Outcomes, Scores

ANSWER_NONE = -1.0
ANSWER_ALL = 1.0

Reasons = NDArray[np.object_]  # For each input, the name of a reason to abstain, or None.


@dataclass(frozen=True)
class Rule:
    """Answer with the likeliest class, unless the U-Score is above the threshold.

    A target that chooses or doubts otherwise overrides `labels` or `doubts`. The other reasons to
    abstain hold under every policy.
    """

    threshold: float
    reviewed_classes: frozenset[int] = frozenset()

    def grounds(self, scores: Scores) -> dict[str, Flags]:
        """Return each reason to abstain, in order, with the inputs for which it holds."""
        grounds = {"invalid_score": ~scores.valid}
        if self.reviewed_classes:
            grounds["always_review"] = np.isin(self.labels(scores), list(self.reviewed_classes))
        grounds["unfamiliar"] = scores.unfamiliar
        return grounds | self.doubts(scores)

    def labels(self, scores: Scores) -> Indices:
        """The class to answer each input with."""
        return scores.predicted

    def doubts(self, scores: Scores) -> dict[str, Flags]:
        """The target's own reasons to abstain."""
        return {"uncertain": scores.u_score > self.threshold}

    def reasons(self, scores: Scores) -> Reasons:
        return first_reasons(self.grounds(scores))

    def answers(self, scores: Scores) -> Flags:
        return none_holds(self.grounds(scores))

    def errors(self, outcomes: Outcomes) -> Flags:
        """Flag the cases that are answered, and wrongly."""
        return self.answers(outcomes) & np.not_equal(self.labels(outcomes), outcomes.label)

    def costs(self, outcomes: Outcomes) -> Floats | None:
        """What each of these cases costs, for a rule that knows of costs."""
        return None


def none_holds(grounds: Mapping[str, Flags]) -> Flags:
    return ~reduce(operator.or_, grounds.values())


def first_reasons(grounds: Mapping[str, Flags]) -> Reasons:
    reasons = np.empty(len(grounds["invalid_score"]), object)  # Which fills it with None.
    for reason in reversed(list(grounds)):
        reasons[grounds[reason]] = reason
    return reasons
