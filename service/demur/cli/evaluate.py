"""`demur evaluate`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.base.errors import PolicyError, SettingsError
from demur.cli.options import (
    BundleArgument,
    DataArgument,
    DeviceOption,
    ExamplesOption,
    PolicyOption,
)
from demur.cli.summary import print_evaluation
from demur.cli.training import needs_train_extra
from demur.contract.policy import Policy
from demur.contract.policy_flags import policy_from_flags
from demur.data.evaluation import Evaluation
from demur.data.scoring import ScoredData, score_beside, score_labelled
from demur.data.slices import slices_by
from demur.runtime.devices import DeviceName
from demur.runtime.predictor import Predictor
from demur.selection.comparison import Contender, compare, verdict

logger = logging.getLogger(__name__)


def evaluate(
    bundle: BundleArgument,
    data: DataArgument,
    policy: PolicyOption = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Also measure each value or band of this column. Repeatable."),
    ] = None,
    against: Annotated[
        Path | None,
        Option(metavar="BUNDLE", help="Compare with this model, case by case, under the policy."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[Path | None, Option(help="Also write an HTML report here.")] = None,
    examples: ExamplesOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Measure a bundle on labelled data, under a policy: by default, coverage 0.8."""
    if report:
        with needs_train_extra("--report"):
            from demur_training.report import write_report
    elif examples:
        raise SettingsError("--examples go into a report; add --report FILE.html")
    predictor = Predictor(bundle, policy=policy_from_flags(None, None, policy), device=device)
    rival = _load_rival(against, predictor.policy, device) if against else None
    scored = score_labelled(predictor, data)
    _warn_of_seen(scored, predictor, "it")
    evaluation = Evaluation.of(predictor.bundle, scored.outcomes, predictor.policy)
    if by:
        evaluation.slices = slices_by(
            by, predictor.bundle, scored, predictor.deployment.selection.rule
        )
    if rival:
        ours, theirs = score_beside(rival, scored)
        _warn_of_seen(theirs, rival, "the other model")
        evaluation.comparison = compare(
            Contender(ours.outcomes, predictor.deployment.selection.rule),
            Contender(theirs.outcomes, rival.deployment.selection.rule),
            predictor.classes,
        )
        evaluation.verdict = verdict(evaluation.comparison, predictor.policy)
    if as_json:
        print(evaluation.model_dump_json())
    else:
        print_evaluation(evaluation, "cases")
    if report:
        write_report(predictor.bundle, scored, report, predictor.policy, examples=examples)
        logger.info("Report: %s", report)


def _load_rival(bundle: Path, policy: Policy, device: DeviceName) -> Predictor:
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
