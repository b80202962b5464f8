"""`demur wrap`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli.extras import needs_train_extra
from demur.cli.options import (
    DataArgument,
    DropOption,
    ExamplesOption,
    GroupOption,
    NoHeaderOption,
    OutOption,
    SplitOption,
    TargetOption,
)
from demur.cli.summary import print_new_bundle


def wrap(
    model: Annotated[Path, Argument(help="A classifier in an ONNX file.")],
    data: DataArgument,
    out: OutOption,
    target: TargetOption = None,
    preprocess: Annotated[
        Path | None,
        Option(
            help="JSON that says how inputs are prepared: Demur's own, timm's or Hugging Face's.",
            show_default="the config beside the model",
        ),
    ] = None,
    classes: Annotated[
        Path | None,
        Option(help="The labels in the order of the model's outputs: one to a line, or JSON."),
    ] = None,
    drop: DropOption = None,
    no_header: NoHeaderOption = False,
    group: GroupOption = None,
    split: SplitOption = "random",
    seed: int = 0,
    examples: ExamplesOption = False,
) -> None:
    """Give your own model a U-Scorer, from labelled data that it was not trained on."""
    with needs_train_extra("demur wrap"):
        import demur_training

    demur_training.wrap(
        model,
        data,
        out,
        target=target,
        preprocess=preprocess,
        classes=classes,
        drop=drop or (),
        group=group,
        split=split,
        has_header=not no_header,
        seed=seed,
        examples=examples,
    )
    print_new_bundle(out)
