"""Try the guard on real data that drifts, beside a fixed threshold and MAPIE's monitor."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.guard_replay import Replay, Reviewers, replay
from benchmarks.guard_streams import Stream, streams
from benchmarks.printing import print_table
from demur import PolicyError
from demur.base.arrays import Flags

_USUAL = Reviewers()
_HARD = {
    "Labels 2,000 late": Reviewers(delay=2000),
    "No labelled referrals": Reviewers(label_referrals=False),
    "Reviewers err 2%": Reviewers(error=0.02),
}
_LOOKS = 500  # At most about so many for a stream, which only makes the labels later.


def replays(stream: Stream, seeds: Iterable[int], reviewers: Reviewers = _USUAL) -> list[Replay]:
    """A seed draws the calibration cases and the audits. One that certifies nothing is skipped."""
    found = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        calibration, traffic = (part.outcomes() for part in stream.draw(random))
        step = max(20, len(traffic) // _LOOKS)
        with suppress(PolicyError):
            found.append(replay(stream.policy, calibration, traffic, reviewers, random, step))
    return found


def until_mapie_warns(run: Replay) -> Flags:
    """The certified rule, which refers everything once MAPIE finds the audits above the limit."""
    limit, cases, random = run.limit, run.traffic, np.random.default_rng(0)
    failed, counted = run.counts(run.certified)
    audits = np.flatnonzero(counted & (random.random(len(cases)) < _USUAL.audit_rate))
    monitor = RiskMonitoring("accuracy", threshold=limit.rate, warn=False)
    monitor.update(np.zeros(len(audits), np.int64), failed[audits].astype(np.int64))
    warned = audits[monitor.online_risk_lower_bound_sequence_history > limit.rate]
    answered = run.certified.copy()
    answered[warned.min(initial=len(cases)) + _USUAL.delay :] = False
    return answered


def outcome(runs: Sequence[Replay], answered: Callable[[Replay], Flags]) -> str:
    pairs = [(run, answered(run)) for run in runs]
    rate, coverage = np.mean([(run.rate(flags), flags.mean()) for run, flags in pairs], axis=0)
    return f"{100 * rate:.1f}, {100 * coverage:.0f}"


def drifting_row(stream: Stream, seeds: range) -> list[str]:
    runs = replays(stream, seeds)
    return [
        stream.name,
        f"{100 * runs[0].limit.rate:g}",
        outcome(runs, lambda run: run.certified),
        outcome(runs, until_mapie_warns),
        outcome(runs, lambda run: run.answered),
        f"{100 * np.mean([run.hindsight() for run in runs]):.0f}",
    ]


def steady_row(stream: Stream, seeds: range) -> list[str]:
    runs = replays(stream, seeds)
    alarms = sum(int(np.sum(run.troubled[1:] & ~run.troubled[:-1])) for run in runs)
    return [
        stream.name,
        f"{100 * runs[0].limit.rate:g}",
        outcome(runs, lambda run: run.certified),
        outcome(runs, lambda run: run.answered),
        f"{alarms} in {sum(run.audited.sum() for run in runs):,}",
    ]


def hard_row(stream: Stream, seeds: range) -> list[str]:
    settings = [replays(stream, seeds, reviewers) for reviewers in _HARD.values()]
    guarded = (outcome(runs, lambda run: run.answered) for runs in settings)
    return [stream.name, f"{100 * settings[0][0].limit.rate:g}", *guarded]


def overfitted_row(stream: Stream, seeds: range) -> list[str]:
    runs = replays(stream, seeds)
    caught = [run.audited[: np.append(run.troubled, True).argmax()].sum() for run in runs]
    fixed = outcome(runs, lambda run: run.certified)
    limit = f"{100 * runs[0].limit.rate:g}"
    return [stream.name, limit, fixed, f"{np.mean(caught):.0f}", f"{max(caught)}"]


def draw(runs: Sequence[Replay], path: Path) -> None:
    """The error of all answers so far, and the coverage of each 500 inputs, as means over runs."""
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    error, coverage = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    limit, ends = runs[0].limit.rate, np.arange(500, len(runs[0].traffic), 500)
    rules = {
        "Without the guard": ("#c2410c", [run.certified for run in runs]),
        "With the guard": ("#1d4ed8", [run.answered for run in runs]),
    }
    for name, (colour, answered) in rules.items():
        answers = np.cumsum(np.mean(answered, axis=0))[ends]
        wrong = np.cumsum(np.mean(answered & runs[0].traffic.wrong, axis=0))[ends]
        error.plot(ends, wrong / answers, color=colour, label=name)
        coverage.plot(ends, np.diff(answers, prepend=0) / 500, color=colour)
    error.axhline(limit, color="#444", linestyle=":", label=f"The limit, {limit:.0%}")
    error.legend(frameon=False, loc="upper left")
    error.set(ylabel="Error so far", title="A bank's calls in time order, as its customers change")
    coverage.set(ylabel="Answered", xlabel="Inputs")
    for axes in (error, coverage):
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("dist/guard"), help="For the scores.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--hard", action="store_true", help="Try late, missing and wrong labels.")
    parser.add_argument("--picture", type=Path, help="Draw the first stream here, and no table.")
    options = parser.parse_args()
    # The constants were chosen on seeds below 200.
    found, seeds = streams(options.data, options.cache), range(200, 200 + options.seeds)
    if options.picture:
        draw(replays(found["drifting"][0], seeds), options.picture)
        return
    print("In percent. A pair is the error, or the miss rate, and the coverage.\n")
    if options.hard:
        rows = (hard_row(each, seeds) for each in (*found["drifting"], found["steady"][0]))
        print_table(["guarded", "Limit", *_HARD], rows)
        return
    for kind in ("drifting", "held out"):
        rows = (drifting_row(each, seeds) for each in found[kind])
        print_table([kind, "Limit", "Fixed", "MAPIE", "Guarded", "Hindsight"], rows)
    rows = (steady_row(each, seeds) for each in found["steady"])
    print_table(["steady", "Limit", "Fixed", "Guarded", "Alarms in audits"], rows)
    rows = (overfitted_row(each, seeds) for each in found["overfitted"])
    print_table(["overfitted", "Limit", "Fixed", "Audits until caught", "At most"], rows)


if __name__ == "__main__":
    main()
