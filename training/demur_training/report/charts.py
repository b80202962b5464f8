"""The report's charts, as SVG. No text of the user's goes into them."""

import io
import re

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demur.base.arrays import Flags, Floats, Indices
from demur.selection.bounds import lower_bound, upper_bound
from demur.selection.quality import cumulative_errors, reliability
from demur.selection.scores import Outcomes

SCORE_NAMES = {
    "u_score": "U-Score",
    "softmax": "Softmax",
    "mc_dropout": "MC dropout",
    "instance_weight": "Raw ReVaR weight",
}
# Colour, line style and width, so that the lines differ in print too.
_STYLES = {
    "u_score": ("#0072b2", "-", 1.5),
    "softmax": ("#f0b840", "-", 4),  # Wide, because the U-Score often lies on top of it.
    "mc_dropout": ("#009e73", "-.", 1.5),
    "instance_weight": ("#888888", ":", 1.5),
}
_POINTS = 96
_TAIL = 0.025


def risk_coverage_chart(outcomes: Outcomes) -> str:
    figure = Figure(figsize=(8, 4), layout="constrained")
    draw_risk_coverage(figure.subplots(), outcomes)
    return _svg(figure, "risk")


def draw_risk_coverage(
    axes: Axes, outcomes: Outcomes, policy: tuple[float, float] | None = None
) -> None:
    """Error against coverage, with a line for each score, and a mark for what a policy does."""
    answered = np.unique(np.ceil(np.linspace(0.05, 1, _POINTS) * len(outcomes))).astype(np.int64)
    coverage, highest = answered / len(outcomes), 0.0
    for order, (name, score) in enumerate(outcomes.rankings.items()):
        if score is None:
            continue
        colour, line, width = _STYLES[name]
        errors = cumulative_errors(score, outcomes.wrong)[answered - 1]
        low, high = _interval(errors, answered)
        axes.fill_between(coverage, low, high, color=colour, alpha=0.12, linewidth=0)
        label = SCORE_NAMES[name]
        axes.plot(
            coverage, errors / answered, line, color=colour, lw=width, label=label, zorder=9 - order
        )
        highest = max(highest, high[-1], (errors / answered).max())
    if policy:
        axes.plot(*policy, "o", color="#d55e00", label="Policy", zorder=10, clip_on=False)
        highest = max(highest, policy[1])
    axes.set(xlim=(0, 1), ylim=(0, min(1, 1.15 * highest)))
    axes.legend(frameon=False, ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1))
    _style(axes, "Share of cases answered", "Share of answers that are wrong")


def reliability_chart(outcomes: Outcomes) -> str:
    """Confidence and the U-Score, each against what happened."""
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_reliability(left, outcomes.confidence, ~outcomes.wrong)
    _style(left, "Confidence", "Share that was right")
    _draw_reliability(right, outcomes.u_score, outcomes.wrong)
    _style(right, "U-Score", "Share that was wrong")
    return _svg(figure, "reliability")


def _draw_reliability(axes: Axes, probability: Floats, happened: Flags) -> None:
    bins = reliability(probability, happened)
    colour = _STYLES["u_score"][0]
    axes.plot([0, 1], [0, 1], "--", color="#888888", linewidth=1)
    axes.vlines(
        bins.predicted, *_interval(bins.observed * bins.count, bins.count), color=colour, alpha=0.4
    )
    axes.scatter(bins.predicted, bins.observed, 20, color=colour, zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))


def _interval(events: Floats, trials: Indices) -> tuple[list[float], list[float]]:
    pairs = list(zip(np.rint(events).astype(int).tolist(), trials.tolist(), strict=True))
    return [lower_bound(*p, _TAIL) for p in pairs], [upper_bound(*p, _TAIL) for p in pairs]


def _style(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)


def _svg(figure: Figure, name: str) -> str:
    text = io.StringIO()
    # The salt makes ids repeatable, and different between the charts of one page.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(text, format="svg")
    svg = text.getvalue()
    return re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
