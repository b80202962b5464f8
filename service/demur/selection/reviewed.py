"""How many inputs of the traffic each reviewed case stands for.

Reviewers see every referral, and only a sample of the answers, so their cases are much harder than
the traffic. Weights undo that, where every input had a known chance of being labelled. A case
without a label may have been passed over for being hard, so weights are given only within a span
of time that has no such case.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from demur.base.arrays import Floats, Indices
from demur.contract.review import Mark
from demur.selection.bounds import lower_bound

# Of a period's cases, for its complete span to stand for it without being asked for.
_LEAST_SHARE = 0.9
_CASES_FOR_EACH_GAP = 10


class LoggedCase(NamedTuple):
    decision_id: str
    id: str | None
    model_version: str
    best_candidate: str
    audit_probability: float | None  # None for a referral.
    label: str | None
    is_reviewed: bool  # And not just complained of.
    has_input: bool
    is_of_unaudited_time: bool  # Whether answers beside it had no chance of being drawn.


def complete_span(cases: Sequence[LoggedCase]) -> range:
    """Return the places of the newest unbroken run of reviewed cases that is a fair sample.

    Where reviewers skip the hard cases, a run between two skips is easy, and all the easier if it
    is picked for its length. So a run's first cases, ten for each other run, only qualify it, and
    the span is the rest. Those played no part in the choice.
    """
    may_be_erased = not _erasures_pick_errors(cases)
    runs, start = [], 0
    for is_fair, group in groupby(
        case.is_reviewed and not case.is_of_unaudited_time and (case.has_input or may_be_erased)
        for case in cases
    ):
        run = range(start, start + len(list(group)))
        start = run.stop
        if is_fair:
            runs.append(run)
    qualifying = _CASES_FOR_EACH_GAP * (len(runs) - 1)
    return next((run[qualifying:] for run in reversed(runs) if len(run) > qualifying), range(0))


def _erasures_pick_errors(cases: Sequence[LoggedCase]) -> bool:
    """Those who got a wrong answer may well be the ones who ask to be forgotten."""
    reviewed = [case for case in cases if case.is_reviewed]
    wrong = np.array([case.label != case.best_candidate for case in reviewed], np.bool_)
    erased = wrong[[not case.has_input for case in reviewed]]
    return bool(erased.sum() > 2 and lower_bound(erased.sum(), len(erased), 0.01) > wrong.mean())


def weights(cases: Sequence[LoggedCase], span: range, *, is_asked_for: bool) -> list[float | Mark]:
    """One for each case. Unless `is_asked_for`, the span counts only if it is nearly all."""
    audited = sum(not case.is_of_unaudited_time for case in cases)
    is_used = bool(span) and (is_asked_for or len(span) >= _LEAST_SHARE * audited)

    def weight(place: int, case: LoggedCase) -> float | Mark:
        if not case.is_reviewed:
            return "complaint"
        if is_used and place in span:
            return 1 / (case.audit_probability or 1)
        if case.is_of_unaudited_time and not (is_used and is_asked_for):
            return "no_audits"
        return "outside" if is_used else "backlog"

    return [weight(place, case) for place, case in enumerate(cases)]


def thin(weights: Floats, order: Indices, seed: int = 0) -> Indices:
    """Keep each of n cases with the chance weight / heaviest weight, and return those kept.

    This is systematic sampling: any run of cases in `order` keeps its due number, to within one.
    So figures vary less than in a random sample of the traffic, and its bounds err on the wide
    side.
    """
    start = np.random.default_rng(seed).random()
    due = np.floor(start + np.cumsum(weights[order] / weights.max()))
    return np.sort(order[np.diff(due, prepend=0) > 0])
