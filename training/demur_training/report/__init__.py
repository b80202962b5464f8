"""One self-contained HTML page that tells a risk owner how often the answers are wrong."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from demur.base.errors import UncertifiableError
from demur.bundle import Bundle
from demur.contract.policy import ClassEffect, Effective, Policy
from demur.data.evaluation import Evaluation
from demur.data.scoring import ScoredData
from demur.data.slices import worst_slices
from demur.inputs.kind import Preview
from demur.selection.bounds import percent_bound, percent_interval
from demur.selection.effect import effect_of
from demur.selection.scores import Outcomes
from demur.selection.targets import Task, resolve
from demur_training.report.charts import SCORE_NAMES, reliability_chart, risk_coverage_chart

_ERROR_TARGETS = (0.01, 0.02, 0.05, 0.1, 0.2)
_MISS_TARGETS = (0.01, 0.02, 0.05, 0.1)
_MISSED_CLASSES = 2
_ENOUGH_MISSES = 5
_ENOUGH_TO_WARN = 10
_SLICES_SHOWN = 10
_CLASSES_SHOWN = 12
_GALLERY_SIZE = 8


def is_swallowed(effect: ClassEffect, coverage: float) -> bool:
    """Whether most of a class is referred, and far more often than cases in general."""
    return effect.cases >= _ENOUGH_TO_WARN and effect.referred / effect.cases > max(
        0.5, 2 * (1 - coverage)
    )


def label_name(classes: tuple[str, ...], label: int) -> str:
    """-1 is a label that the model lacks."""
    return classes[label] if label >= 0 else "(not a class of the model)"


def error_targets(bundle: Bundle, outcomes: Outcomes) -> dict[float, list[Effective | None]]:
    """What each `max_error` does on these cases: in sequence, and then by the band."""
    return {
        target: [
            _effect(Policy(max_error=target, bound=bound), bundle, outcomes)
            for bound in ("sequence", "band")
        ]
        for target in _ERROR_TARGETS
    }


def miss_targets(
    bundle: Bundle, outcomes: Outcomes, evaluation: Evaluation
) -> dict[str, dict[float, Effective | None]]:
    """What each `max_miss` does on these cases, for the classes that are missed most."""
    return {
        label: {
            rate: _effect(Policy(max_miss={label: rate}), bundle, outcomes)
            for rate in _MISS_TARGETS
        }
        for label in evaluation.most_missed(_MISSED_CLASSES)
        if evaluation.classes[label].wrong >= _ENOUGH_MISSES
    }


def _effect(policy: Policy, bundle: Bundle, outcomes: Outcomes) -> Effective | None:
    """None where the bundle cannot certify the policy."""
    task = Task(policy, bundle.calibration, bundle.manifest.classes)
    try:
        return effect_of(task, resolve(task), outcomes, bundle.version)
    except UncertifiableError:
        return None


@dataclass(frozen=True)
class Example:
    place: str
    label: str
    predicted: str
    u_score: float
    preview: Preview


def extremes(bundle: Bundle, scored: ScoredData) -> dict[str, list[Example]]:
    """The most and least certain cases. They are the user's data, so they show only on request."""
    order = np.argsort(scored.outcomes.u_score, kind="stable").tolist()
    return {
        "Most certain": [_example(bundle, scored, index) for index in order[:_GALLERY_SIZE]],
        "Least certain": [_example(bundle, scored, index) for index in order[::-1][:_GALLERY_SIZE]],
    }


def _example(bundle: Bundle, scored: ScoredData, index: int) -> Example:
    row, outcomes, classes = int(scored.rows[index]), scored.outcomes, bundle.manifest.classes
    source = scored.dataset.inputs[row]
    return Example(
        place=PurePath(scored.dataset.locate(row)).name,
        label=label_name(classes, outcomes.label[index]),
        predicted=classes[outcomes.predicted[index]],
        u_score=outcomes.u_score[index],
        preview=bundle.manifest.input.preview(source),
    )


def render_report(
    bundle: Bundle,
    scored: ScoredData,
    evaluation: Evaluation | None = None,
    *,
    examples: bool,
) -> str:
    """Return the page on an evaluation, or else on the bundle's own calibration cases.

    With `examples`, it shows some of the user's data.
    """
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, bound=_bound, count="{:,}".format)
    outcomes, group = scored.outcomes, scored.dataset.group
    is_calibration = evaluation is None
    evaluation = evaluation or Evaluation.of(bundle, outcomes, None)
    policy = evaluation.policy
    rule = resolve(Task(policy, bundle.calibration, bundle.manifest.classes)).rule
    return environment.get_template("report.html.jinja").render(
        manifest=bundle.manifest,
        wrapped=bundle.manifest.settings.get("wrapped"),
        data_name=scored.dataset.name,
        is_calibration=is_calibration,
        group=group if is_calibration else None,
        seen=0 if is_calibration else scored.count_seen(bundle),
        evaluation=evaluation,
        policy=policy,
        shown_classes=_shown_classes(evaluation),
        swallowed=[
            label
            for label, each in evaluation.classes.items()
            if is_swallowed(each, evaluation.coverage)
        ],
        error_targets=error_targets(bundle, outcomes),
        miss_targets=miss_targets(bundle, outcomes, evaluation),
        slices=worst_slices(bundle, scored, rule),
        slices_shown=_SLICES_SHOWN,
        interval=percent_interval,
        score_names=SCORE_NAMES,
        risk_coverage_chart=risk_coverage_chart(outcomes),
        reliability_chart=reliability_chart(outcomes),
        gallery=extremes(bundle, scored) if examples else {},
    )


def _shown_classes(evaluation: Evaluation) -> list[str]:
    """All of a few, in the model's order. Of many, those that are missed most."""
    present = [label for label, each in evaluation.classes.items() if each.cases]
    return present if len(present) <= _CLASSES_SHOWN else evaluation.most_missed(_CLASSES_SHOWN)


def _bound(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else percent_bound(share)


def _percent(share: float | None, decimals: int = 1) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.{decimals}%}"
