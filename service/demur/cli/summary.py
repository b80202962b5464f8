"""Print an evaluation for a person to read."""

import logging
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from demur.bundle import read_bundle
from demur.bundle.format import REPORT
from demur.cli.terminal import printable
from demur.data.evaluation import Evaluation
from demur.data.slices import Slice
from demur.selection.bounds import percent_bound, percent_interval
from demur.selection.comparison import MISS, in_words
from demur.selection.drift import CoverageGap
from demur.selection.scores import Outcomes

logger = logging.getLogger(__name__)

_MOST_CLASSES = 12
_MOST_SLICE_CLASSES = 3
_USUAL_COVERAGE = 0.8
_GAP_COVERAGES = (0.95, _USUAL_COVERAGE, 0.5)


def print_evaluation(evaluation: Evaluation, *, is_test: bool = True) -> None:
    """Print the curve's figures, and then what the policy does to each class and slice."""
    cases = "cases" if is_test else "calibration cases"
    by_score = evaluation.auarc_by_score
    dropout = by_score["mc_dropout"]
    variance = "no MC dropout" if dropout is None else f"MC dropout {dropout:.2%}"
    print(f"On {evaluation.n:,} {cases}, accuracy is {evaluation.accuracy:.2%}.")
    print(f"AUARC: U-Score {evaluation.auarc:.2%}, softmax {by_score['softmax']:.2%}, {variance}.")
    rows = [
        (
            f"{point.target_coverage:.2f}",
            f"{point.threshold:.3g}",
            _percent(point.coverage),
            _percent(point.error),
            _bound(point.error_bound),
        )
        for point in evaluation.operating_points
    ]
    _print_table(("target coverage", "threshold", "answered", "error", "95% bound"), rows)
    _print_classes(evaluation)
    for column, slices in groupby(evaluation.slices, attrgetter("column")):
        _print_slices(column, list(slices), evaluation)
    if is_test:
        for each in evaluation.targets:
            print(printable(each.message))
    if evaluation.comparison:
        _print_comparison(evaluation)
    sys.stdout.flush()
    for warning in evaluation.warnings:
        logger.warning("%s", warning.message)


def print_new_bundle(folder: Path, calibrated_from: Path | None = None) -> None:
    bundle = read_bundle(folder).on_cpu  # As the report describes it.
    print_evaluation(Evaluation.of(bundle, bundle.calibration, None), is_test=False)
    if calibrated_from:
        _print_coverage_gaps(bundle.calibration, read_bundle(calibrated_from).on_cpu.calibration)
    print(f"Report: {folder / REPORT}")
    print(f"Serve it: {shlex.join([*_own_command(), 'serve', str(folder)])}")


def _print_coverage_gaps(new: Outcomes, old: Outcomes) -> None:
    gaps = [CoverageGap.at(target, new, old) for target in _GAP_COVERAGES]
    print(f"What the new thresholds would cover of the {len(old):,} old calibration cases:")
    rows = [(f"{gap.target:.2f}", _percent(gap.new), _percent(gap.old)) for gap in gaps]
    _print_table(("target coverage", "of the new cases", "of the old cases"), rows)
    sys.stdout.flush()
    large = [gap for gap in gaps if gap.is_large]
    if large:
        gap = min(large, key=lambda each: abs(each.target - _USUAL_COVERAGE))
        logger.warning(
            "Set to a coverage of %s, the new bundle would answer %s of the old calibration cases "
            "and %s of the new ones. That is right if the traffic has changed so much. If the new "
            "cases were picked, as referrals are, do not serve it: calibrate on a random sample, "
            "or on what `demur export` writes.",
            *(f"{share:.0%}" for share in (gap.target, gap.old, gap.new)),
        )


def _print_classes(evaluation: Evaluation) -> None:
    cost = "" if evaluation.cost is None else f", and a case costs {evaluation.cost:.4g}"
    print(
        f"Under {printable(evaluation.policy.model_dump_json())}, {evaluation.coverage:.1%} are "
        f"answered, with {_percent(evaluation.error)} error{cost}."
    )
    labels = [label for label, each in evaluation.classes.items() if each.cases]
    if len(labels) > _MOST_CLASSES:
        print(f"These {_MOST_CLASSES} of the {len(labels):,} classes are missed most often.")
        labels = evaluation.most_missed(_MOST_CLASSES)
    rows = []
    for label in labels:
        each = evaluation.classes[label]
        counts = (f"{count:,}" for count in (each.cases, each.right, each.wrong, each.referred))
        rows.append((label, *counts, _percent(each.miss), _bound(each.miss_bound)))
    _print_table(("true class", "cases", "right", "wrong", "referred", "missed", "bound"), rows)


def _print_slices(column: str, slices: Sequence[Slice], evaluation: Evaluation) -> None:
    print(f"By {printable(column)}, with 95% intervals:")
    rows = []
    for each in slices:
        answered = _with_interval(each.coverage, each.coverage_lower, each.coverage_upper)
        error = _with_interval(each.error, each.lower, each.upper)
        rows.append((each.value, f"{each.cases:,}", answered, error))
    _print_table((column, "cases", "answered", "error"), rows)
    for label in evaluation.most_missed(_MOST_SLICE_CLASSES):
        misses = [(each.value, each.misses[label]) for each in slices if label in each.misses]
        rows = [
            (v, f"{m.cases:,}", f"{m.wrong:,}", _with_interval(m.miss, m.lower, m.upper))
            for v, m in misses
        ]
        _print_table((column, f"truly {label}", "wrong", "missed"), rows)


def _print_comparison(evaluation: Evaluation) -> None:
    print("Against the other model, on the same cases and under the same policy:")
    comparison = evaluation.comparison
    misses = [name for name in comparison if name.startswith(MISS)]
    misses.sort(key=lambda name: -abs(comparison[name].difference))
    rows = []
    for name in [name for name in comparison if name not in misses] + misses[:_MOST_CLASSES]:
        each, form = comparison[name], ".4g" if name == "cost" else ".2%"
        figures = f"{each.this:{form}}", f"{each.other:{form}}", f"{each.difference:+{form}}"
        rows.append((in_words(name), *figures, f"{each.lower:+{form}} to {each.upper:+{form}}"))
    _print_table(("", "this", "other", "difference", "95% interval"), rows)
    print(printable(evaluation.verdict))


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Through `Text`, so that brackets in a user's label are not read as rich's markup."""
    columns = (Column(Text(printable(each)), justify="right", overflow="fold") for each in headers)
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _bound(share: float | None) -> str:
    return "-" if share is None else percent_bound(share)


def _with_interval(share: float | None, lower: float | None, upper: float | None) -> str:
    if share is None or lower is None or upper is None:
        return "-"
    return f"{share:.1%} ({percent_interval(lower, upper)})"


def _own_command() -> list[str]:
    """How this program was started, so that the hint works outside an activated environment."""
    started = Path(sys.argv[0])
    if started.stem != "demur":
        return [sys.executable, "-m", "demur"]
    return ["demur" if shutil.which("demur") == str(started) else sys.argv[0]]
