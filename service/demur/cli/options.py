"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.runtime.devices import DeviceName

BundleArgument = Annotated[Path, Argument(help="A folder that `demur train` wrote.")]
DataArgument = Annotated[
    Path, Argument(help="A folder of class folders, a path,label list, an .npz or a table.")
]
OutOption = Annotated[Path, Option(help="The new bundle's folder. Nothing is overwritten.")]
CoverageOption = Annotated[
    float | None, Option(help="The share of inputs to answer, from 0 to 1.", show_default="0.8")
]
MaxErrorOption = Annotated[
    float | None, Option(help="Answer as much as possible while this error rate is certified.")
]
DeviceOption = Annotated[DeviceName, Option(help="`auto` takes a GPU if there is one.")]
ExamplesOption = Annotated[
    bool,
    Option("--examples", help="Copy the most and least certain inputs into the report."),
]
