"""`demur calibrate`."""

from demur.cli.extras import needs_train_extra
from demur.cli.options import (
    BundleArgument,
    DataArgument,
    DeviceOption,
    ExamplesOption,
    GroupOption,
    OutOption,
)
from demur.cli.summary import print_new_bundle


def calibrate(
    bundle: BundleArgument,
    data: DataArgument,
    out: OutOption,
    group: GroupOption = None,
    examples: ExamplesOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Make a new bundle whose thresholds and bounds come from fresh labelled data."""
    with needs_train_extra("demur calibrate"):
        from demur_training.calibration import recalibrate

    recalibrate(bundle, data, out, group=group, examples=examples, device=device)
    print_new_bundle(out)
