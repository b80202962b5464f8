"""`demur train`, `wrap` and `calibrate`: the commands that make a bundle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from demur.base.errors import SettingsError
from demur.cli.options import (
    AddOption,
    BundleArgument,
    CategoryOption,
    DataArgument,
    DeviceOption,
    DropOption,
    ExamplesOption,
    GroupOption,
    KeepOption,
    NoHeaderOption,
    NumberOption,
    OutOption,
    SplitOption,
    TargetOption,
    TextOption,
    UnlabeledOption,
    ValidationOption,
)
from demur.cli.summary import print_new_bundle

_MODEL, _TRAINING = "The model", "Training"


def train(
    data: DataArgument,
    out: OutOption,
    target: TargetOption = None,
    drop: DropOption = None,
    keep: KeepOption = None,
    category: CategoryOption = None,
    number: NumberOption = None,
    text: TextOption = None,
    no_header: NoHeaderOption = False,
    group: GroupOption = None,
    split: SplitOption = "random",
    validation: ValidationOption = None,
    unlabeled: UnlabeledOption = None,
    add: AddOption = None,
    backbone: Annotated[
        str | None,
        Option(
            help="For images: a timm model, or `small-cnn` to train from scratch.",
            show_default="DINOv2-S",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    image_size: Annotated[
        int | None,
        Option(
            help="An image's side in pixels.", show_default="from the data", rich_help_panel=_MODEL
        ),
    ] = None,
    fine_tune: Annotated[
        bool,
        Option(
            "--fine-tune",
            help="Train the image backbone or text encoder too.",
            rich_help_panel=_MODEL,
        ),
    ] = False,
    int8: Annotated[
        bool | None,
        Option(
            help="Also store the frozen backbone or text encoder in 8 bits, which a CPU then runs.",
            show_default="on for transformers",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    text_model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="For text: a sentence encoder's name or folder, or `none` for n-grams alone.",
            show_default="all-MiniLM-L6-v2, or a multilingual one",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    trees: Annotated[
        bool,
        Option(
            help="For tables: add trees to the network. Without, a bundle is smaller and faster.",
            rich_help_panel=_MODEL,
        ),
    ] = True,
    method: Annotated[
        str,
        Option(
            help="The loss. The default needs no change; the manual lists the paper's others.",
            rich_help_panel=_TRAINING,
        ),
    ] = "revar",
    epochs: Annotated[
        int | None,
        Option(
            help="The most passes over the data.",
            show_default="from the data",
            rich_help_panel=_TRAINING,
        ),
    ] = None,
    seed: Annotated[
        int, Option(help="The same seed gives the same model.", rich_help_panel=_TRAINING)
    ] = 0,
    examples: ExamplesOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Train a classifier and its U-Scorer. Repeat an interrupted command to resume it."""
    arguments = _for_python(locals())
    with needs_train_extra("demur train"):
        from demur_training import pipeline

    pipeline.train(**arguments)
    print_new_bundle(out)


def wrap(
    out: OutOption,
    model: Annotated[
        Path | None, Argument(help="An ONNX file, or a model of LightGBM, XGBoost or CatBoost.")
    ] = None,
    data: Annotated[Path | None, Argument(help="Labelled data that it has not seen.")] = None,
    scores: Annotated[
        Path | None,
        Option(help="In place of both: a table with the true label, and a score for each class."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="With --scores: a column for reviewers to see. Repeatable."),
    ] = None,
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
    missing: Annotated[
        float | None,
        Option(
            metavar="VALUE",
            help="What an XGBoost model took for missing: 0 if it was trained on a sparse matrix.",
        ),
    ] = None,
    drop: DropOption = None,
    no_header: NoHeaderOption = False,
    group: GroupOption = None,
    split: SplitOption = "random",
    seed: Annotated[int, Option(help="The same seed gives the same split.")] = 0,
    examples: ExamplesOption = False,
) -> None:
    """Give your own model a U-Scorer, from labelled data that it was not trained on."""
    arguments = _for_python(locals())
    if scores:
        if model or preprocess or classes or missing is not None:
            raise SettingsError(
                "--scores takes no MODEL, DATA, --preprocess, --classes or --missing"
            )
        with needs_train_extra("demur wrap --scores", extra="scores"):
            from demur_training.data.options import Options
            from demur_training.scores import wrap_scores

        wrap_scores(scores, out, Options.checked(**arguments), keep=keep or ())
    elif model and data and not keep:
        with needs_train_extra("demur wrap"):
            from demur_training import pipeline

        pipeline.wrap(**arguments)
    else:
        raise SettingsError("give a MODEL and DATA, or else --scores FILE, which --keep goes with")
    print_new_bundle(out)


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
        from demur_training import calibration

    calibration.calibrate(bundle, data, out, group=group, examples=examples, device=device)
    print_new_bundle(out, calibrated_from=bundle)


def _for_python(flags: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments, as the function of the same name takes them."""
    given = {name: value for name, value in flags.items() if value is not None}
    given["has_header"] = not given.pop("no_header")
    return given


@contextmanager
def needs_train_extra(job: str, extra: str = "train") -> Iterator[None]:
    """Guard an import of `demur_training`, which a serving installation cannot import."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"{job} needs Demur's {extra} extra ({error.name} is missing); in a checkout, run "
            f"`make install` or pip install '.[{extra}]'"
        ) from error
