"""Try a candidate on recent labelled cases, before it replaces what is served."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from demur.base.arrays import Floats
from demur.base.errors import InputError, PolicyError
from demur.bundle.seen import find_known, find_seen
from demur.contract.comparison import Comparison
from demur.engine.storage import Storage
from demur.inputs import Encoded
from demur.inputs.kind import KeptInput
from demur.runtime.deployment import Deployment
from demur.runtime.loader import LoadedModel
from demur.selection.comparison import Contender, compare, verdict
from demur.selection.reviewed import LoggedCase, thin
from demur.selection.scores import Outcomes
from demur.selection.targets import Task
from demur.selection.verdicts import verdicts

_MOST_CASES = 2000
_MOST_BYTES = 32 * 2**20  # Of inputs in memory at a time.
_FEWEST_CASES = 20


def try_out(storage: Storage, serving: Deployment, candidate: Deployment) -> Comparison:
    """Raises PolicyError if the cases contradict a rate that the candidate would certify."""
    logged = storage.cases.between(storage.retention.kept_since(), datetime.now(UTC))
    recent = _recent(logged)
    settings = candidate.model.bundle.manifest.settings
    used_until = str(settings.get("reviewed_until", ""))
    later = [case for case in recent if case.decision_id > used_until]
    # A model that was retrained on these very cases has its certificate from them.
    is_renewed = len(later) < len(recent) and candidate.model.version != serving.model.version
    sample = _sample(storage, later, candidate.model, serving.model)
    if sample is None:
        # Cases after those that it was calibrated on may show a change of the traffic.
        calibrated_until = str(settings.get("calibrated_until", used_until))
        news = sum(case.is_reviewed for case in logged if case.decision_id > calibrated_until)
        is_cleared = is_renewed and news < _FEWEST_CASES
        return Comparison(cases=0, verdict=_why_untried(recent, later), is_cleared=is_cleared)

    ours, theirs = sample
    task = Task(candidate.policy, candidate.model.bundle.calibration, candidate.model.classes)
    rates = [v for v in verdicts(task, candidate.selection.rule, ours) if v.target != "coverage"]
    if missed := [each.message for each in rates if each.verdict == "missed"]:
        raise PolicyError(
            f"{len(ours):,} recent labelled cases contradict the certificate. {' '.join(missed)} "
            "Run `demur retrain`, or reload with a policy that they bear out"
        )
    measures = compare(
        Contender(ours, candidate.selection.rule),
        Contender(theirs, serving.selection.rule),
        candidate.model.classes,
    )
    # The cases that nobody labelled may be the hard ones.
    is_met = all(each.verdict == "met" for each in rates) and all(map(_is_usable, later))
    is_within = all((each.measured or 0) <= each.limit for each in rates)
    return Comparison(
        cases=len(ours),
        measures=measures,
        verdict=verdict(measures, candidate.policy),
        is_cleared=bool(rates) and (is_met or (is_renewed and is_within)),
    )


def _is_usable(case: LoggedCase) -> bool:
    return case.is_reviewed and case.has_input


def _recent(logged: Sequence[LoggedCase]) -> Sequence[LoggedCase]:
    """The time of the newest usable cases, with the others of that time."""
    audited = [case for case in logged if not case.is_of_unaudited_time]
    places = [place for place, case in enumerate(audited) if _is_usable(case)][-_MOST_CASES:]
    return audited[places[0] : places[-1] + 1] if places else []


def _why_untried(recent: Sequence[LoggedCase], later: Sequence[LoggedCase]) -> str:
    if not recent:
        return (
            "It was not tried, for lack of labelled cases. That takes --keep-inputs, audits and "
            "their labels."
        )
    if _weights(later) is None:
        return "It was not tried, since that takes labels for both the referrals and the audits."
    return (
        "It was not tried, since too few labelled cases are left that it has neither learned from "
        "nor calibrated on."
    )


def _sample(
    storage: Storage, logged: Sequence[LoggedCase], candidate: LoadedModel, serving: LoadedModel
) -> tuple[Outcomes, Outcomes] | None:
    """Return both models' outcomes on a sample of the traffic that is new to the candidate."""
    weights, cases = _weights(logged), [case for case in logged if _is_usable(case)]
    if weights is None or not cases:
        return None
    places, ours, theirs = [], [], []
    for place, kept in enumerate(_inputs(storage, cases)):
        this, other = _encode(candidate, kept), _encode(serving, kept)
        if this and other:
            places.append(place)
            ours.append(this)
            theirs.append(other)
    labels = [str(cases[place].label) for place in places]
    outcomes = _outcomes(candidate, ours, labels)

    bundle, digests = candidate.bundle, np.array([each.digest for each in ours], np.uint64)
    is_known = find_seen(bundle, digests)
    if bundle.calibration.digest is not None:
        is_known |= find_known(digests, np.sort(bundle.calibration.digest))
    fresh = np.flatnonzero(~is_known)
    if len(fresh) < _FEWEST_CASES:
        return None
    order = np.lexsort((outcomes.u_score[fresh], outcomes.wrong[fresh]))
    sample = fresh[thin(weights[places][fresh], order)]
    return outcomes.select(sample), _outcomes(serving, theirs, labels).select(sample)


def _weights(logged: Sequence[LoggedCase]) -> Floats | None:
    """The inputs that each usable case stands for, or None if referrals or audits all lack one."""
    is_usable = np.array([_is_usable(case) for case in logged], np.bool_)
    chance = np.array([case.audit_probability or 1 for case in logged], np.float64)
    is_audit = np.array([case.audit_probability is not None for case in logged], np.bool_)
    for kind in (is_audit, ~is_audit):
        if kind.any():
            chance[kind] *= is_usable[kind].mean()
    return 1 / chance[is_usable] if chance.all() else None


def _inputs(storage: Storage, cases: Sequence[LoggedCase]) -> Iterator[KeptInput | None]:
    unread = [case.decision_id for case in cases]
    while unread:
        found = storage.inputs.read(unread, _MOST_BYTES)
        yield from found
        del unread[: len(found)]


def _encode(model: LoadedModel, kept: KeptInput | None) -> Encoded | None:
    """None for an input that was erased meanwhile, or that this model does not take."""
    try:
        return model.schema.encode(model.schema.restore(kept)) if kept else None
    except (InputError, ValueError):
        return None


def _outcomes(model: LoadedModel, inputs: Sequence[Encoded], labels: Sequence[str]) -> Outcomes:
    numbers = {label: number for number, label in enumerate(model.classes)}
    return model.score(inputs).labelled([numbers.get(label, -1) for label in labels])
