"""`demur.evaluate`, which the command of that name calls too."""

import html
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from demur.base.errors import PolicyError, SettingsError
from demur.bundle import Bundle
from demur.contract.policy import Policy
from demur.contract.policy_flags import as_policy
from demur.data import SourceLike
from demur.data.evaluation import Evaluation
from demur.data.scoring import ScoredData, score_beside, score_labelled
from demur.data.slices import slices_by
from demur.runtime.deployment import Deployment
from demur.runtime.devices import DeviceName
from demur.runtime.predictor import Predictor
from demur.selection.comparison import Contender, compare, verdict
from demur.selection.curve import measure, thresholds
from demur.selection.rule import Rule

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

logger = logging.getLogger(__name__)

BundlePath = str | os.PathLike[str]
_CURVE_STEPS = 100


class Evaluated(Evaluation):
    """Its attributes are what `demur evaluate --json` prints. A notebook shows the report."""

    _bundle: Bundle = PrivateAttr()
    _scored: ScoredData = PrivateAttr()

    def curve_frame(self) -> "DataFrame":
        """Coverage and error at each of up to 100 thresholds, which come from the bundle."""
        steps = thresholds(self._bundle.calibration, frozenset(), _CURVE_STEPS)
        return _frame([asdict(measure(Rule(each), self._scored.outcomes)) for each in steps])

    def classes_frame(self) -> "DataFrame":
        rows = [{"label": label, **dict(each)} for label, each in self.classes.items()]
        return _frame(rows).set_index("label")

    def slices_frame(self) -> "DataFrame":
        if not self.slices:
            raise SettingsError("there are no slices; name their columns with evaluate(by=...)")
        return _frame([each.model_dump(exclude={"misses"}) for each in self.slices])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw error against coverage, with a mark for the policy, on these axes or on new ones."""
        with _needs_extra("plot"):
            from matplotlib import pyplot
            from matplotlib.axes import Axes

            from demur_training.report.charts import draw_risk_coverage
        if not isinstance(ax, Axes | None):
            raise SettingsError(f"plot takes matplotlib's Axes, not {type(ax).__name__}")
        ax = ax or pyplot.subplots(figsize=(8, 4), layout="constrained")[1]
        mark = None if self.error is None else (self.coverage, self.error)
        draw_risk_coverage(ax, self._scored.outcomes, mark)
        return ax

    def to_html(self, *, examples: bool = False) -> str:
        """The report, as one page. With `examples`, it shows some of the data."""
        with _needs_extra("the report"):
            from demur_training.report import render_report
        return render_report(self._bundle, self._scored, self, examples=examples)

    def write_report(self, path: str | os.PathLike[str], *, examples: bool = False) -> None:
        page, path = self.to_html(examples=examples), Path(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(page, encoding="utf-8")
        except OSError as error:
            raise SettingsError(f"cannot write {path}: {error.strerror}") from error

    def _repr_html_(self) -> str:
        """In a frame, so that the report's styles and the notebook's stay apart."""
        style = "width: 100%; height: 44rem; border: 0"
        page = html.escape(self.to_html())
        return f'<iframe sandbox title="Demur report" style="{style}" srcdoc="{page}"></iframe>'


def evaluate(
    bundle: BundlePath,
    data: SourceLike,
    *,
    policy: Policy | Mapping[str, object] | None = None,
    by: str | Sequence[str] = (),
    against: BundlePath | None = None,
    device: DeviceName = "auto",
) -> Evaluated:
    """Measure a bundle on labelled data, under a policy: by default, the one it would start with.

    `by` names columns to slice the cases by, and `against` a second bundle to compare with.
    """
    columns = [by] if isinstance(by, str) else by
    if not (isinstance(columns, Sequence) and all(isinstance(name, str) for name in columns)):
        raise SettingsError("by takes the name of a column, or a list of names")
    asked = None if policy is None else as_policy(policy)
    predictor = Predictor(bundle, policy=asked, device=device)
    chosen = asked or Evaluation.default_policy(predictor.bundle)[0]
    rival = None if against is None else _load_rival(against, chosen, device)
    scored = score_labelled(predictor, data)
    _warn_of_seen(scored, predictor, "it")
    found = Evaluated.of(predictor.bundle, scored.outcomes, asked)
    found._bundle, found._scored = predictor.bundle, scored
    rule = Deployment.derive(predictor.model, chosen).selection.rule
    found.slices = slices_by(columns, predictor.bundle, scored, rule)
    if rival:
        ours, theirs = score_beside(rival, scored)
        _warn_of_seen(theirs, rival, "the other model")
        found.comparison = compare(
            Contender(ours.outcomes, rule),
            Contender(theirs.outcomes, rival.deployment.selection.rule),
            predictor.classes,
        )
        found.verdict = verdict(found.comparison, chosen)
    return found


def _load_rival(bundle: BundlePath, policy: Policy, device: DeviceName) -> Predictor:
    if policy.threshold is not None:
        raise SettingsError("a threshold means nothing to another model; compare under a coverage")
    try:
        return Predictor(bundle, policy=policy, device=device)
    except PolicyError as error:
        raise PolicyError(f"--against: {bundle} cannot follow the policy: {error}") from error


def _warn_of_seen(scored: ScoredData, predictor: Predictor, model: str) -> None:
    seen = scored.count_seen(predictor.bundle)
    if seen:
        percent = 100 * seen / len(scored.rows)
        logger.warning("%d inputs (%.1f%%) were in training, and flatter %s", seen, percent, model)


def _frame(rows: list[dict[str, Any]]) -> "DataFrame":
    with _needs_extra("a frame"):
        from pandas import DataFrame
    return DataFrame(rows)


@contextmanager
def _needs_extra(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(f"{what} needs {error.name}, which the train extra brings") from error
