"""`demur evaluate`."""

import logging
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from demur import evaluation
from demur.base.errors import SettingsError
from demur.cli.options import (
    BundleArgument,
    DataArgument,
    DeviceOption,
    ExamplesOption,
    PolicyOption,
)
from demur.cli.summary import print_evaluation
from demur.cli.training import needs_train_extra
from demur.contract.policy_flags import policy_from_flags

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
    """Measure a bundle on labelled data, under a policy: by default, the one it starts with."""
    if report:
        with needs_train_extra("--report"):  # Before any time is spent.
            import_module("demur_training.report")
    elif examples:
        raise SettingsError("--examples go into a report; add --report FILE.html")
    asked = policy_from_flags(None, None, policy)
    found = evaluation.evaluate(
        bundle, data, policy=asked, by=by or (), against=against, device=device
    )
    if as_json:
        print(found.model_dump_json())
    else:
        print_evaluation(found)
    if report:
        found.write_report(report, examples=examples)
        logger.info("Report: %s", report)
