"""`demur serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli.options import CoverageOption, MaxErrorOption
from demur.runtime.devices import DeviceName


def serve(
    bundle: Annotated[
        Path | None, Argument(help="The bundle's folder.", show_default="a Fashion-MNIST model")
    ] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="0 takes a free one.", show_default="8000")] = None,
    coverage: CoverageOption = None,
    max_error: MaxErrorOption = None,
    device: Annotated[
        DeviceName | None,
        Option(help="`cuda` refuses to start without a GPU.", show_default="auto"),
    ] = None,
    name: Annotated[
        str | None, Option(help="The model's name.", show_default="the bundle folder's")
    ] = None,
) -> None:
    """Serve a bundle over HTTP. Each flag is also a variable, such as DEMUR_PORT."""
    # Imported here, so that the other commands start without the web stack.
    from demur.api import server
    from demur.api.settings import Settings

    server.serve(
        Settings.from_flags(
            bundle=bundle,
            host=host,
            port=port,
            coverage=coverage,
            max_error=max_error,
            device=device,
            name=name,
        )
    )
