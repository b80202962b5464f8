"""The guard's state and evidence, in the figures and words that people are shown."""

from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from demur.base.errors import listing
from demur.contract.policy import Policy
from demur.contract.promise import AuditedSpan, PromisedTarget
from demur.selection.guard_evidence import Evidence, Sample
from demur.selection.guard_state import GuardState, Stance

_MOST_SPANS = 20
_SPAN_AUDITS = 25
_WAY_BACK = "If that lasts, run `demur retrain` and `demur reload`."


def audited_target(stance: Stance, evidence: Evidence | None) -> PromisedTarget:
    limit = stance.limit
    target = PromisedTarget(
        target="max_error" if limit.label is None else "max_miss",
        label=limit.label,
        limit=limit.rate,
        audits=0,
        audited=None,
        lower=None,
        upper=None,
        alarm=stance.alarm,
    )
    if evidence is None or not len(sample := limit.sample(evidence)):
        return target
    recent = _span(sample.recent(limit.rate), evidence)
    recent.upper = max(recent.upper, limit.worst_sample(evidence).interval()[1])
    worth = np.cumsum(sample.audits)
    count = int(np.clip(worth[-1] // _SPAN_AUDITS, 1, _MOST_SPANS))
    ends = np.searchsorted(worth, worth[-1] * np.arange(1, count) / count) + 1
    spans = pairwise([0, *ends.tolist(), len(sample)])
    history = [_span(sample.select(slice(*each)), evidence) for each in spans]
    return target.model_copy(update=recent.model_dump(exclude={"time"}) | {"history": history})


def _span(sample: Sample, evidence: Evidence) -> AuditedSpan:
    lower, upper = sample.interval()
    return AuditedSpan(
        time=datetime.fromtimestamp(evidence.time[sample.place[-1]], UTC),
        audits=int(evidence.is_audit[sample.place].sum()),
        audited=sample.rate,
        lower=lower,
        upper=upper,
    )


def note(guard: GuardState, policy: Policy, evidence: Evidence | None) -> str:
    """Say why the state is what it is, and what to do."""
    if guard.state == "holding":
        return "Recent audits agree with the certificate."
    if guard.state == "unwatched":
        return _why_unwatched(guard, policy, evidence)

    engaged = [stance for stance in guard.stances if stance.engaged] or guard.stances
    rates = " and ".join(_name(stance) for stance in engaged)
    if any(stance.doubt_since is not None for stance in engaged):
        parts = [f"The last model did not keep {rates}, and too few labels have cleared this one."]
    else:
        parts = [f"On recent cases, the certified rule does not keep {rates}."]
    if not policy.guard:
        parts.append("The guard is off, so nothing is held back.")
    elif not guard.kept:
        parts.append("The guard refers every input.")
    elif guard.held_back:
        parts.append(f"The guard refers {guard.held_back:.0%} of inputs beyond that rule.")
    if any(stance.reviewers_may_err for stance in engaged):
        parts.append(
            "Referring more hardly lowers the audited error, so the reviewers may be the ones who "
            "err. Check some of their labels."
        )
        if not any(stance.allowance for stance in engaged):
            parts.append("The errors are more than slips would explain, so the model is in doubt.")
        elif policy.guard:
            parts.append("The guard allows for that much error.")
    if evidence and evidence.has_gaps:
        parts.append("Audits are overdue, and nothing is given back until they have labels.")
    return " ".join([*parts, _WAY_BACK])


def _name(stance: Stance) -> str:
    limit = stance.limit
    what = "the error" if limit.label is None else f"the miss rate of {listing([limit.label])}"
    return f"{what} within {100 * limit.rate:g}%"


def _why_unwatched(guard: GuardState, policy: Policy, evidence: Evidence | None) -> str:
    if not policy.audit_rate:
        return "No answers are audited, so nothing checks the certificate. Set an audit rate."
    if evidence and (evidence.has_gaps or any(e.may_be_hidden(evidence) for e in guard.limits)):
        return "Audits are late or were passed over, and they may be the wrong ones. Label them."
    if evidence and evidence.is_watched(min(stance.limit.rate for stance in guard.stances)):
        if all(len(stance.limit.sample(evidence)) for stance in guard.stances):
            return "Recent audits are above a limit, but too few to rule out chance."
        return "A miss rate is unknown until referrals have labels too, and some name its class."
    return "Too few recent audits have labels to tell whether the certificate holds."
