"""`demur retrain`."""

import io
import logging
import shlex
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument

from demur.base.errors import DataError, PolicyError, SettingsError
from demur.bundle import check_destination, read_bundle
from demur.bundle.format import REPORT
from demur.cli.export import write_cases
from demur.cli.options import AddOption, DeviceOption, OutOption, UnlabeledOption, ValidationOption
from demur.cli.remote import UrlOption, connect
from demur.cli.summary import print_evaluation
from demur.cli.training import needs_train_extra
from demur.contract.policy import Policy
from demur.contract.review import ReviewedCase
from demur.data.export import export_path
from demur.evaluation import evaluate
from demur.runtime.devices import DeviceName

logger = logging.getLogger(__name__)


def retrain(
    out: OutOption,
    data: Annotated[
        Path | None,
        Argument(help="What the served model was trained on. A wrapped one needs none."),
    ] = None,
    url: UrlOption = None,
    validation: ValidationOption = None,
    unlabeled: UnlabeledOption = None,
    add: AddOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Train a served model anew with its reviewers' labels, and calibrate it on the newest.

    The key is read from DEMUR_ADMIN_KEY or DEMUR_ADMIN_KEY_FILE.
    """
    with needs_train_extra("demur retrain", extra="scores"):
        from demur_training import calibration, retraining
        from demur_training.data.preparation import Paths

    check_destination(out)
    if data and not data.exists():
        raise DataError(f"{data} does not exist")
    with tempfile.TemporaryDirectory() as name, connect(url, "admin") as client:
        folder, served = Path(name), Path(name, "served")
        with zipfile.ZipFile(io.BytesIO(client.get_bundle())) as archive:
            archive.extractall(served)
        bundle, policy = read_bundle(served), client.get_policy().policy
        manifest = bundle.manifest
        learns = not manifest.settings.get("wrapped")
        if learns and data is None:
            raise SettingsError("give the DATA that the served model was trained on")

        cases = client.get_reviewed_cases(complete=True).cases
        recent, newest = retraining.recent_cases(cases, learns=learns)
        until = newest[-1].decision_id
        first, last = (f"{case.time:%Y-%m-%d %H:%M:%S}" for case in (newest[0], newest[-1]))
        logger.info("Calibrating on the reviewed cases from %s to %s UTC", first, last)
        if later := sum(c.decision_id > until and c.weight != "complaint" for c in cases):
            logger.warning(
                "%d newer labelled cases cannot calibrate, since cases among them lack a label. "
                "If the traffic has changed since, label those and retrain again",
                later,
            )

        def fetched(stem: str, some: Sequence[ReviewedCase]) -> Path:
            path = export_path(folder, stem, manifest.input)
            write_cases(client, manifest.input, some, path)
            return path

        sample = fetched("newest-reviews", newest)
        if data and learns:
            taken = {case.decision_id for case in newest}
            if not validation and retraining.should_steer(bundle, recent):
                logger.info(
                    "The traffic has changed, so %d recent cases steer training", len(recent)
                )
                validation = fetched("recent-reviews", recent)
                taken |= {case.decision_id for case in recent}
            others = [case for case in cases if case.decision_id not in taken]
            added = [*(add or ()), fetched("reviews", others)] if others else add or []
            paths = Paths(data, validation, unlabeled, tuple(added), calibration=sample)
            with needs_train_extra("demur retrain"):
                retraining.retrain(manifest, paths, out, cases[-1].decision_id, until, device)
        else:
            logger.info("The served model is wrapped, so it is only calibrated anew")
            calibration.calibrate_anew(served, sample, out, device=device, reviewed_until=until)
        is_met = _compare(out, served, sample, policy, device)
    print(f"Report: {out / REPORT}")
    other = "" if is_met else " with a --policy that it can meet"
    print(f"Next: put {shlex.quote(str(out))} at the service's path, and run `demur reload`{other}")


def _compare(new: Path, served: Path, sample: Path, policy: Policy, device: DeviceName) -> bool:
    """Compare under the service's policy if that tells anything. Return whether it can be met."""
    usual, is_met = Policy(coverage=0.8), True
    if policy.threshold is not None or policy.coverage == 0:
        policy = usual
    try:
        found = evaluate(new, sample, policy=policy, against=served, device=device)
    except PolicyError as error:
        logger.warning("The new model cannot be reloaded under the present policy: %s", error)
        logger.info("For more cases to calibrate on, raise `demur policy --audit-rate` for a while")
        found = evaluate(new, sample, policy=usual, against=served, device=device)
        is_met = False
    print_evaluation(found, is_test=False)
    return is_met
