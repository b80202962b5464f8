"""Answer as much as possible while the error among the answers is certified."""

from demur.base.errors import UncertifiableError
from demur.selection.bounds import answers_needed, rounded_up
from demur.selection.curve import candidates, thresholds
from demur.selection.rule import Rule
from demur.selection.sequence import error_risk, last_certified
from demur.selection.targets.target import Selection, Task

_SEQUENCE_STEPS = 100
_NO_BOUND = 0.9999


def select(task: Task) -> Selection:
    assert task.policy.max_error is not None
    certify = _by_band if task.policy.bound == "band" else _in_sequence
    return certify(task, task.policy.max_error)


def _by_band(task: Task, max_error: float) -> Selection:
    """The band's bounds hold all at once, so any threshold within the target will do."""
    points = candidates(task.calibration, task.reviewed, task.band_delta)
    certified = [each for each in points if (each.error_bound or 1) <= min(max_error, _NO_BOUND)]
    if not certified:
        raise _refusal(task, max_error, task.band_delta)
    rule = Rule(certified[-1].threshold, task.reviewed)
    return Selection(rule, task.band_delta, is_certified=True)


def _in_sequence(task: Task, max_error: float) -> Selection:
    cases, reviewed = task.calibration, task.reviewed
    rules = [Rule(each, reviewed) for each in thresholds(cases, reviewed, _SEQUENCE_STEPS)]
    risk = error_risk(max_error, cases, (rule.answers(cases) for rule in rules))
    last = last_certified([risk], task.delta)
    if last is None:
        raise _refusal(task, max_error, task.delta)
    return Selection(rules[last], task.delta, is_certified=True)


def _refusal(task: Task, max_error: float, delta: float) -> UncertifiableError:
    """A target that is suggested here was picked from the results, so only the band covers it."""
    refusal = f"max_error {max_error:g} cannot be certified at confidence {task.confidence_level:g}"
    points = candidates(task.calibration, task.reviewed, task.band_delta)
    best = min(points, key=lambda each: each.error_bound or 1)
    if best.error_bound is None or best.error_bound >= _NO_BOUND:
        return UncertifiableError(
            f"{refusal}, nor can any other, for lack of answered calibration cases"
        )
    return UncertifiableError(
        f"{refusal}. The lowest that can is {rounded_up(best.error_bound, 4):g}, at coverage "
        f'{best.coverage:.2f}; that is picked from the results, so it needs "bound": "band". The '
        f"target needs at least {answers_needed(max_error, delta):,} answered, labelled cases if "
        "none is wrong, and more for each error; `demur calibrate` takes fresh ones."
    )
