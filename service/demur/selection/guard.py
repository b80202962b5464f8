"""The guard, which keeps `max_error` and `max_miss` on the traffic by referring more.

`Guard.review` is a pure function of a window of recent cases and of its own last result. So a
correction, a restart or another replica needs no code of its own. For each limit:

1. An alarm that may be read at any time tests the labels against the limit.
2. A refit of the scores on every recent label estimates the certified rule's rate. Near the limit,
   the guard trims the riskiest answers. It engages if the alarm sounds, or if the estimate is above
   the limit beyond chance.
3. Engaged, it answers as much as the refitted scores allow. An account of audited failures moves
   its aim: lower in debt, a little higher in credit. It lets go once the limit holds again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, logit

from demur.base.arrays import Flags, Floats, Indices
from demur.contract.policy import Policy
from demur.contract.promise import PromiseState
from demur.selection.bounds import answers_needed, lower_bound
from demur.selection.drift import drift, is_beyond_chance
from demur.selection.guard_evidence import LEAST_AUDITS, Evidence, Sample
from demur.selection.guard_state import GuardState, Promised, Stance, limits_of
from demur.selection.rule import ANSWER_ALL, ANSWER_NONE, Rule
from demur.selection.scores import Outcomes, Scores

ALARM_AUDITS = 10_000  # While every limit holds, an alarm takes at least so many on average.
TRIMMED_SHARE = 0.03  # Of the inputs: the most that is held back before the guard engages.
NOTABLE_SHARE = 0.05  # A guard that holds back more is `tightened`.
REVIEWER_ERROR = 0.04  # The most that is put down to the reviewers.

_RISES = (1.5, 3, 6)  # Of the odds of a failure, which the alarm looks for.
_LEAST_LABELS = 10
_LONG_MEMORY, _SHORT_MEMORY = 100, 6  # In audits. A label's weight falls by a factor of e in each.
_DECISIONS, _INPUTS = 10, 100  # Of traffic for each audit of memory: as logged, or as cases tell.
# Standard errors above the limit, by the long memory and by the short, which has more chances to be
# high by luck. A miss rate rests on fewer cases, so its estimate has longer tails.
_ENGAGE_ON_ERROR, _ENGAGE_ON_MISSES, _LET_GO = (3.4, 3.8), (3.5, 6.5), -1.0
_ENGAGE_AFTER_DRIFT = 0.3  # As a share of those, once the scores show that the traffic has changed.
_HORIZON = 40  # The audits within which a debt is to be paid. For misses, half as many.
_MOST_CREDIT, _MOST_DEBT = 0.75, 8  # In horizons.
_LOWEST_AIM, _HIGHEST_AIM = 0.1, 1.4  # As shares of the limit.
_TRIM_AIM = 0.8  # Trimming starts short of the limit, where labels cannot tell which side it is.
_RIDGE = np.array([0.3, 3.0, 2.0])  # On the intercept, the slope and the step.
_CLASS_RIDGE = 1.0
_NEWTON_STEPS, _SMALL_STEP = 25, 0.03
_LEAST_SLOPE = 0.05
_SUREST = 1e-5


def alarm_sounds(sample: Sample, limit: float, level: float) -> bool:
    """Shiryaev-Roberts e-detectors (Shin, Ramdas and Rinaldo), one for each rise of the rate.

    While the limit holds, each factor has a mean of at most one. So the mean of the statistics
    grows by at most one for each audit, and takes `level` audits on average to reach `level`. The
    cap only lowers them, and lets the alarm end soon after its cause.
    """
    odds = [rise * limit / (1 - limit) for rise in _RISES]
    bets = [(each / (1 + each) - limit) / (limit * (1 - limit)) for each in odds]
    statistics, cap, is_on = [0.0] * len(bets), level * len(bets), False
    for failed, share in zip(sample.failed.tolist(), sample.audits.tolist(), strict=True):
        excess = share * (failed - limit)
        statistics = [
            min(cap, (last + share) * (1 + bet * excess))
            for last, bet in zip(statistics, bets, strict=True)
        ]
        total = sum(statistics)
        is_on = total >= cap or (is_on and total > cap / 10)
    return is_on


def debt(sample: Sample, limit: float) -> float:
    """The failures beyond the limit, in units of those that one horizon allows."""
    owed = 0.0
    for excess in (sample.weight * (sample.failed - limit) / (limit * _HORIZON)).tolist():
        owed = min(max(owed + excess, -_MOST_CREDIT), _MOST_DEBT)
    return owed


@dataclass(frozen=True)
class _Design:
    """What the regression reads of n inputs."""

    features: Floats  # (n, 3): one, the score's log-odds less a centre, and the step.
    predicted: Indices

    def times(self, coefficients: Floats) -> Floats:
        """(3 + classes,) -> (n,)."""
        return self.features @ coefficients[:3] + coefficients[3:][self.predicted]

    def sums(self, values: Floats, class_count: int) -> Floats:
        """The transpose of `times`: (n,) -> (3 + classes,)."""
        return np.append(values @ self.features, np.bincount(self.predicted, values, class_count))


@dataclass(frozen=True)
class _Refit:
    """The chance of a failure, as a logistic regression on the model's own score.

    It has an intercept, a slope, a step where the certified rule stops answering, and an offset for
    each predicted class. A ridge pulls each towards no change.
    """

    coefficients: Floats  # (3 + classes,)
    design: _Design  # Of the labelled cases.
    failed: Flags
    weight: Floats

    @classmethod
    def of(cls, design: _Design, failed: Flags, weight: Floats, prior: Floats) -> Self:
        """Newton's method, from the coefficients that stand for no change."""
        ridge = np.append(_RIDGE, np.full(len(prior) - 3, _CLASS_RIDGE))
        fit = cls(prior, design, failed, weight)
        for _ in range(_NEWTON_STEPS):
            risk = fit.risk(design)
            gradient = design.sums(weight * (failed - risk), len(prior) - 3)
            step = fit._solve(gradient - ridge * (fit.coefficients - prior), risk)
            size = np.abs(step).max()
            fit = replace(fit, coefficients=fit.coefficients + step / max(1, size))
            if size < _SMALL_STEP:
                break
        return fit

    def risk(self, design: _Design) -> Floats:
        risk: Floats = expit(design.times(self.coefficients))
        return risk

    def variance(self, design: _Design, slopes: Floats) -> float:
        """What chance in the labels adds to a figure that has these slopes in those log-odds."""
        risk = self.risk(self.design)
        direction = self._solve(design.sums(slopes, len(self.coefficients) - 3), risk)
        influence = self.weight * self.design.times(direction)
        # By the fit's own spread alone, one or two surprising failures would look like a proof.
        spread = (risk * (1 - risk) + (self.failed - risk) ** 2) / 2
        return float(influence**2 @ spread)

    def _solve(self, vector: Floats, risk: Floats) -> Floats:
        """Divide by the Hessian. The classes' block is diagonal, so their number costs little."""
        curvature, class_count = self.weight * risk * (1 - risk), len(vector) - 3
        rows = np.array(
            [self.design.sums(curvature * f, class_count) for f in self.design.features.T]
        )
        shared, crossed = rows[:, :3] + np.diag(_RIDGE), rows[:, 3:]
        diagonal = crossed[0] + _CLASS_RIDGE
        scaled = crossed / diagonal
        head = np.linalg.solve(shared - scaled @ crossed.T, vector[:3] - scaled @ vector[3:])
        return np.append(head, (vector[3:] - head @ crossed) / diagonal)


@dataclass(frozen=True)
class _Traffic:
    """Recent inputs, as one limit sees them."""

    scores: Scores
    weight: Floats
    certified: Flags  # Whether the certified rule answers them.


@dataclass(frozen=True)
class _Estimate:
    """The certified rule's rate on some traffic, which is `failures.sum() / cases.sum()`."""

    fit: _Refit
    weight: Floats
    risk: Floats
    failures: Floats
    cases: Floats
    log_rate: float
    standard_error: float

    def excess(self, limit: float) -> float:
        return (self.log_rate - math.log(limit)) / self.standard_error


def _as_rule(ceilings: Floats) -> tuple[float, ...]:
    return () if (ceilings == ANSWER_ALL).all() else tuple(ceilings.tolist())


class _Watch:
    """The guard of one limit."""

    def __init__(self, limit: Promised, rule: Rule, calibration: Outcomes) -> None:
        self.limit, self._rule = limit, rule
        self._is_miss = limit.label is not None
        cases = calibration.select(calibration.valid & ~calibration.unfamiliar)
        certified = rule.answers(cases)
        self.calibration = _Traffic(cases, np.ones(len(cases)), certified)
        # Where the answers' failures are expected, so that intercept and slope hardly interact.
        log_odds, is_exposed = self._log_odds(cases), certified & (cases.predicted != limit.index)
        self._centre = float(np.average(log_odds, weights=expit(log_odds) * is_exposed + 1e-12))
        self._sure = float(np.median(log_odds[certified])) if certified.any() else -math.inf
        self._class_count = cases.probabilities.shape[1]
        as_scored = np.append([self._centre, 1, 0], np.zeros(self._class_count))
        design = self._design(cases, certified)
        fit = _Refit.of(design, limit.event(cases), np.ones(len(cases)), as_scored)
        self._prior = fit.coefficients

    def review(self, evidence: Evidence, last: Stance, level: float) -> Stance:
        limit, sample = self.limit.rate, self.limit.sample(evidence)
        alarm = alarm_sounds(sample, limit, level) if len(sample) else last.alarm
        if self._is_miss and evidence.lacks_referrals and not alarm:
            alarm = alarm_sounds(evidence.fewest_misses(self.limit.index), limit, level)
        long, short = (self._estimate(evidence, each) for each in (_LONG_MEMORY, _SHORT_MEMORY))
        excess = np.array([long.excess(limit), short.excess(limit)])
        bar = np.array(_ENGAGE_ON_MISSES if self._is_miss else _ENGAGE_ON_ERROR)
        if np.any(excess > _ENGAGE_AFTER_DRIFT * bar) and self._has_drifted(evidence):
            bar *= _ENGAGE_AFTER_DRIFT
        owed = debt(sample.since(evidence.complete_from), limit)
        is_settled = excess.max() < _LET_GO and owed < 0.25
        share = math.exp(-2 * owed if self._is_miss else -owed)
        aim = limit * min(_HIGHEST_AIM, max(_LOWEST_AIM, share))
        if not (alarm or np.any(excess > bar) or (last.engaged and not is_settled)):
            most_held = TRIMMED_SHARE if len(evidence.errors) >= LEAST_AUDITS else 0
            trimmed = self._ceilings(long, _TRIM_AIM * min(aim, limit), most_held)
            return Stance(self.limit, _as_rule(trimmed))

        floor = 0 if self._is_miss else self._floor(evidence, long, last)
        most = 1.25 * REVIEWER_ERROR if last.allowance else REVIEWER_ERROR  # Or it would flicker.
        allowance = floor if floor <= most else 0
        if allowance:  # The account would charge the reviewers' mistakes to the model.
            aim = limit + allowance
        ceilings = self._ceilings(long, aim)
        if short.log_rate - long.log_rate > short.standard_error / 2:
            ceilings = np.minimum(ceilings, self._ceilings(short, aim))
        is_still_high = len(sample) > 0 and sample.recent(limit).rate > limit
        may_err = allowance > 0 or (floor > 0 and is_still_high)
        return Stance(self.limit, _as_rule(ceilings), True, alarm, may_err, allowance)

    def _has_drifted(self, evidence: Evidence) -> bool:
        live, usual = evidence.recent, self.calibration.scores
        live = live.select(live.valid & ~live.unfamiliar)
        if not len(live):
            return False
        return is_beyond_chance(drift(live.u_score, usual.u_score), len(live), len(usual))

    def traffic(self, evidence: Evidence, memory: int) -> _Traffic:
        """Every decision keeps its U-Score, but only cases keep their probabilities."""
        if self._is_miss:
            scores, weight = evidence.newest_cases(_INPUTS * memory)
            certified = self._rule.answers(scores)
        else:
            scores = evidence.recent.select(slice(-_DECISIONS * memory, None))
            weight = np.ones(len(scores))
            certified = evidence.recent_certified[-_DECISIONS * memory :]
        return _Traffic(scores, weight, certified) if certified.any() else self.calibration

    def in_doubt(self, share: float, since: float) -> Stance:
        """Return the stance that keeps this share of the answers in calibration."""
        cases = self.calibration
        scores = np.sort(self.limit.score(cases.scores)[cases.certified])
        kept = int(len(scores) * share)
        ceilings = np.full(self._class_count, ANSWER_NONE)
        if kept:
            ceilings[:] = scores[kept - 1]
        if self._is_miss:
            ceilings[self.limit.index] = ANSWER_ALL
        held = tuple(ceilings.tolist()) if share < 1 else ()
        return Stance(self.limit, held, engaged=True, doubt_since=since)

    def _estimate(self, evidence: Evidence, memory: int) -> _Estimate:
        """Referrals count unweighted, since who gets a label depends on the scores alone."""
        age = evidence.ages / memory
        which = np.flatnonzero(evidence.teaches & (age < 4))
        cases = evidence.cases.select(which)
        design = self._design(cases, evidence.certified[which])
        fit = _Refit.of(design, self.limit.event(cases), np.exp(-age[which]), self._prior)

        traffic = self.traffic(evidence, memory)
        design = self._design(traffic.scores, traffic.certified)
        risk = fit.risk(design)
        is_exposed = traffic.certified & (design.predicted != self.limit.index)
        failures = traffic.weight * risk * is_exposed
        counted = traffic.weight * (risk if self._is_miss else traffic.certified)
        failures_sum, counted_sum = failures.sum() + 1e-12, counted.sum() + 1e-12
        # The delta method, for chance in the labels and in which inputs came.
        shares = failures / failures_sum - counted / counted_sum
        slopes = (shares if self._is_miss else failures / failures_sum) * (1 - risk)
        variance = fit.variance(design, slopes) + shares @ shares + 1e-6
        log_rate, error = math.log(failures_sum / counted_sum), math.sqrt(variance)
        return _Estimate(fit, traffic.weight, risk, failures, counted, log_rate, error)

    def _ceilings(self, estimate: _Estimate, aim: float, most_held: float = 1) -> Floats:
        """(classes,): the scores at which the refitted risk is the highest that the aim allows."""
        order = np.flatnonzero(estimate.failures)
        order = order[np.argsort(estimate.risk[order])]
        cases = estimate.cases.sum() if self._is_miss else np.cumsum(estimate.cases[order])
        count = int(np.sum(np.cumsum(estimate.failures[order]) <= aim * cases))
        weight = estimate.weight
        held = np.cumsum(weight[order[::-1]]) <= most_held * weight.sum()
        count = max(count, len(order) - int(held.sum()))
        intercept, slope, step, *offsets = estimate.fit.coefficients
        if count == len(order):
            return np.full(len(offsets), ANSWER_ALL)
        highest = estimate.risk[order[count - 1]] if count else 0
        if not self._is_miss:  # An answer that is safer than the limit helps to keep it.
            highest = max(highest, self.limit.rate)
        room = logit(highest) - intercept - step - np.array(offsets)
        ceilings = expit(self._centre + room / max(slope, _LEAST_SLOPE) + 1e-6)
        ceilings[ceilings < _SUREST] = ANSWER_NONE
        if self._is_miss:
            ceilings[self.limit.index] = ANSWER_ALL
        return np.asarray(ceilings, np.float64)

    def _floor(self, evidence: Evidence, estimate: _Estimate, last: Stance) -> float:
        """The error of the surer half of the answers, if it shows that referring cannot help."""
        cases, limit = evidence.cases, self.limit.rate
        is_sure = evidence.teaches & evidence.certified & (self._log_odds(cases) <= self._sure)
        wrong = cases.wrong[is_sure][-round(20 / limit) :]
        if not wrong.any():
            return 0
        floor = float(wrong.mean())
        is_flat = math.exp(estimate.log_rate) <= floor + max(limit, floor)
        # Slips come steadily, unlike the errors of a shift that is beginning or ending.
        is_steady = 0.25 <= wrong[: len(wrong) // 2].sum() / wrong.sum() <= 0.75
        least = floor if last.allowance else lower_bound(wrong.sum(), len(wrong), 0.01)
        return floor if is_flat and (is_steady or last.allowance) and least > 0.6 * limit else 0

    def _log_odds(self, scores: Scores) -> Floats:
        score = self.limit.score(scores).astype(np.float64)
        log_odds: Floats = logit(np.clip(score, _SUREST, 1 - _SUREST))
        return log_odds

    def _design(self, scores: Scores, certified: Flags) -> _Design:
        columns = np.ones(len(scores)), self._log_odds(scores) - self._centre, certified
        return _Design(np.column_stack(columns), scores.predicted)


class Guard:
    """The guard of one certified rule."""

    def __init__(
        self, policy: Policy, rule: Rule, calibration: Outcomes, classes: Sequence[str]
    ) -> None:
        self._policy, self._rule, self._calibration = policy, rule, calibration
        self._limits = limits_of(policy, classes)

    @cached_property
    def _watches(self) -> list[_Watch]:
        return [_Watch(limit, self._rule, self._calibration) for limit in self._limits]

    def review(self, evidence: Evidence, last: GuardState) -> GuardState:
        """The rule moves only when the labels do, so no lack of them can loosen it."""
        last = self.under_this_policy(last)
        labels = evidence.checksum + self._policy.guard  # Switching it on is news too.
        stances = last.stances
        if labels != last.labels and evidence.teaches.sum() >= _LEAST_LABELS:
            pairs = zip(self._watches, stances, strict=True)
            stances = tuple(self._stance(watch, evidence, stance) for watch, stance in pairs)

        held_back, kept = 0.0, 1.0
        for watch, stance in zip(self._watches, stances, strict=True):
            if stance.ceilings:
                traffic = watch.traffic(evidence, _LONG_MEMORY)
                weight, is_held = traffic.weight, traffic.certified & stance.refers(traffic.scores)
                held_back = max(held_back, float(weight @ is_held / weight.sum()))
                kept = min(kept, 1 - float(weight @ is_held / (weight @ traffic.certified)))
        state = self._state(evidence, stances, held_back, last)
        return GuardState(stances, state, held_back, kept, labels)

    def under_this_policy(self, last: GuardState) -> GuardState:
        """Return a state of the same model, as it stands until the labels are read again."""
        earlier = {stance.limit.label: stance for stance in last.stances}
        if doubts := [each.doubt_since for each in last.stances if each.doubt_since is not None]:
            for watch in self._watches:  # It is doubt of the model, whatever its limits.
                earlier.setdefault(watch.limit.label, watch.in_doubt(last.kept, max(doubts)))
        stances = tuple(
            replace(earlier.get(limit.label, Stance(limit)), limit=limit) for limit in self._limits
        )
        if not self._policy.guard:
            stances = tuple(replace(stance, ceilings=()) for stance in stances)
        if stances == last.stances:
            return last
        if last.is_troubled and any(stance.engaged for stance in stances):
            state: PromiseState = "tightened" if self._policy.guard else "broken"
            return replace(last, stances=stances, state=state, labels=0)
        return GuardState(stances)

    def inherit(self, last: GuardState, now: float) -> GuardState:
        """Return the state of a new model, which holds back as much as the last one did."""
        if not (last.is_troubled and any(stance.engaged for stance in last.stances)):
            return self.under_this_policy(GuardState())
        calm = {stance.limit.label for stance in last.stances if not stance.engaged}
        stances = tuple(
            Stance(watch.limit) if watch.limit.label in calm else watch.in_doubt(last.kept, now)
            for watch in self._watches
        )
        return self.under_this_policy(replace(last, stances=stances, labels=0))

    def _stance(self, watch: _Watch, evidence: Evidence, last: Stance) -> Stance:
        stance = watch.review(evidence, last, ALARM_AUDITS * len(self._watches))
        is_unproven = False
        if last.doubt_since is not None:
            fresh = evidence.teaches & evidence.certified & (evidence.time >= last.doubt_since)
            is_unproven = fresh.sum() < answers_needed(watch.limit.rate, 0.05)
        if is_unproven or (last.engaged and evidence.has_gaps):
            # Labels that are too few, or picked, may tighten the rule but not loosen it.
            both = [each for each in (stance.ceilings, last.ceilings) if each]
            ceilings = tuple(np.min(both, axis=0).tolist()) if both else ()
            stance = replace(stance, ceilings=ceilings, engaged=True, doubt_since=last.doubt_since)
        return stance if self._policy.guard else replace(stance, ceilings=())

    def _state(
        self, evidence: Evidence, stances: Sequence[Stance], held_back: float, last: GuardState
    ) -> PromiseState:
        samples = [(each.limit.sample(evidence), each.limit.rate) for each in stances]
        looks_high = any(sample.recent(rate).interval()[0] > rate for sample, rate in samples)
        is_doubted = any(each.alarm or each.doubt_since is not None for each in stances)
        is_engaged = any(each.engaged for each in stances)
        is_excused = any(each.allowance for each in stances)
        lingers = last.is_troubled and (is_engaged or looks_high)
        if is_doubted or lingers or held_back > NOTABLE_SHARE:
            return "tightened" if self._policy.guard and not is_excused else "broken"
        is_watched = self._policy.audit_rate and evidence.is_watched(min(r for _, r in samples))
        has_samples = all(len(sample) for sample, _ in samples)
        may_be_high = looks_high or any(each.may_be_hidden(evidence) for each in self._limits)
        return "holding" if is_watched and has_samples and not may_be_high else "unwatched"
