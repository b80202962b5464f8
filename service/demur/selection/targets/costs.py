"""Take the action of least expected cost: answer with one of the labels, or refer.

Answering `a` is expected to cost the sum, over the other classes `c`, of p(c) x the cost of
missing `c`. So the cheapest answer is the class with the largest such product.
"""

from dataclasses import dataclass

import numpy as np

from demur.base.arrays import Flags, Floats, Indices
from demur.base.errors import PolicyError
from demur.selection.rule import ANSWER_ALL, Rule
from demur.selection.scores import Outcomes, Scores
from demur.selection.targets.target import Selection, Task

# Keeps the likeliest class the answer where the costs do not tell the classes apart.
_TIE_BREAK = 1e-300


@dataclass(frozen=True, kw_only=True)
class CostRule(Rule):
    review_cost: float
    error_cost: float  # Of any answer to a case whose label, -1, the model lacks.
    miss_costs: Floats  # (classes,): of a wrong answer, by true class.

    def labels(self, scores: Scores) -> Indices:
        cheapest: Indices = (scores.probabilities * (self.miss_costs + _TIE_BREAK)).argmax(axis=1)
        return cheapest

    def doubts(self, scores: Scores) -> dict[str, Flags]:
        stakes = scores.probabilities * self.miss_costs
        return {"uncertain": stakes.sum(axis=1) - stakes.max(axis=1) > self.review_cost}

    def costs(self, outcomes: Outcomes) -> Floats:
        by_true_class = np.append(self.miss_costs, self.error_cost)[outcomes.label]
        if_answered = np.where(self.errors(outcomes), by_true_class, 0)
        return np.where(self.answers(outcomes), if_answered, self.review_cost)


def select(task: Task) -> Selection:
    costs = task.policy.costs
    assert costs is not None
    miss_costs = np.full(len(task.classes), costs.error)
    for label, cost in costs.miss.items():
        miss_costs[task.class_index(label, "costs.miss")] = cost
    if np.ptp(miss_costs) and task.calibration.knows_best_alone:
        raise PolicyError(
            "costs.miss needs every class's probability for the calibration cases, which this "
            "older bundle does not keep; run `demur calibrate` on labelled data to add them"
        )
    rule = CostRule(
        ANSWER_ALL,
        task.reviewed,
        review_cost=costs.review,
        error_cost=costs.error,
        miss_costs=miss_costs,
    )
    return Selection(rule, task.band_delta)
