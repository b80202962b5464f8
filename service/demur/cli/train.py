"""`demur train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli.extras import needs_train_extra
from demur.cli.options import (
    DataArgument,
    DeviceOption,
    DropOption,
    ExamplesOption,
    GroupOption,
    KeepOption,
    NoHeaderOption,
    OutOption,
    SplitOption,
    TargetOption,
)
from demur.cli.summary import print_new_bundle

_IMAGES = "Images"


def train(
    data: DataArgument,
    out: OutOption,
    target: TargetOption = None,
    drop: DropOption = None,
    keep: KeepOption = None,
    no_header: NoHeaderOption = False,
    group: GroupOption = None,
    split: SplitOption = "random",
    validation: Annotated[
        Path | None,
        Option(
            metavar="DATA",
            help="Labelled data to trust: checked labels, or a sample of the real traffic. Half "
            "of it steers training, and half is for calibration.",
        ),
    ] = None,
    unlabeled: Annotated[
        Path | None,
        Option(metavar="DATA", help="Inputs like the real traffic, for `--method revar-pv`."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            help="A timm model, or `small-cnn` to train from scratch.",
            show_default="resnet18",
            rich_help_panel=_IMAGES,
        ),
    ] = None,
    image_size: Annotated[
        int | None,
        Option(help="The side in pixels.", show_default="from the data", rich_help_panel=_IMAGES),
    ] = None,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Train the backbone too.", rich_help_panel=_IMAGES)
    ] = False,
    int8: Annotated[
        bool,
        Option("--int8", help="Quantise the frozen backbone, for CPUs.", rich_help_panel=_IMAGES),
    ] = False,
    method: Annotated[
        str,
        Option(
            help="revar, revar-pv, ibr, erm (equal weights), vr, mbr, mwn, l2r, fsr, selectivenet, "
            "gamblers, sat, mmce, brier, flsd53 or adafocal."
        ),
    ] = "revar",
    epochs: Annotated[
        int | None, Option(help="The most passes over the data.", show_default="from the data")
    ] = None,
    seed: int = 0,
    examples: ExamplesOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Train a classifier and its U-Scorer. Repeat an interrupted command to resume it."""
    with needs_train_extra("demur train"):
        import demur_training

    demur_training.train(
        data,
        out,
        validation=validation,
        unlabeled=unlabeled,
        target=target,
        drop=drop or (),
        keep=keep or (),
        group=group,
        split=split,
        has_header=not no_header,
        backbone=backbone,
        image_size=image_size,
        fine_tune=fine_tune,
        int8=int8,
        method=method,
        epochs=epochs,
        seed=seed,
        examples=examples,
        device=device,
    )
    print_new_bundle(out)
