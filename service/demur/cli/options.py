"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from demur.runtime.devices import DeviceName

_TABLES = "Tables"


def _column(help: str) -> object:
    return Option(metavar="COL", help=help, rich_help_panel=_TABLES)


def _more_data(help: str) -> object:
    return Option(metavar="DATA", help=help, rich_help_panel="More data")


BundleArgument = Annotated[Path, Argument(help="A folder that `demur train` or `wrap` wrote.")]
DataArgument = Annotated[
    Path, Argument(help="A folder of class folders, a path,label list, an .npz or a table.")
]
OutOption = Annotated[Path, Option(help="The new bundle's folder. Nothing is overwritten.")]
TargetOption = Annotated[str | None, _column("The column to predict.")]
DropOption = Annotated[list[str] | None, _column("Leave this column out. Repeatable.")]
KeepOption = Annotated[
    list[str] | None, _column("Use this column though it looks like an id or a leak.")
]
CategoryOption = Annotated[
    list[str] | None, _column("Read this column as codes, exactly as written. Repeatable.")
]
NumberOption = Annotated[
    list[str] | None, _column("Read this column as numbers, though it looks like codes.")
]
TextOption = Annotated[
    list[str] | None, _column("Read this column as text, even if it seems no help.")
]
NoHeaderOption = Annotated[
    bool, Option("--no-header", help="Name the columns c1, c2, ...", rich_help_panel=_TABLES)
]
ValidationOption = Annotated[
    Path | None,
    _more_data("Labelled data to trust: checked labels, or a sample of the real traffic."),
]
UnlabeledOption = Annotated[
    Path | None, _more_data("Inputs like the real traffic, for `--method revar-pv`.")
]
AddOption = Annotated[
    list[Path] | None,
    _more_data(
        "More cases to learn from but never to calibrate on, such as an export. Repeatable."
    ),
]
GroupOption = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="A column, such as a patient's id, whose rows are not independent; or `none`.",
        show_default="an id that is left out and recurs, or a DICOM file's patient",
    ),
]
SplitOption = Annotated[
    Literal["random", "ordered"],
    Option(help="`ordered` calibrates on the last rows, taken as the newest."),
]
CoverageOption = Annotated[
    float | None, Option(help="The share of inputs to answer, from 0 to 1.", show_default="0.8")
]
MaxErrorOption = Annotated[
    float | None, Option(help="Answer as much as possible while this error rate is certified.")
]
PolicyOption = Annotated[
    str | None,
    Option(
        metavar="JSON|FILE",
        help="""A policy, such as '{"max_miss": {"fraud": 0.05}}', or a file with one.""",
    ),
]
DeviceOption = Annotated[DeviceName, Option(help="`auto` takes a GPU if there is one.")]
ExamplesOption = Annotated[
    bool, Option("--examples", help="Copy the most and least certain inputs into the report.")
]
