"""`demur serve`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli.options import CoverageOption, MaxErrorOption, PolicyOption
from demur.cli.terminal import set_up_output
from demur.runtime.devices import DeviceName


def serve(
    bundle: Annotated[
        Path | None, Argument(help="The bundle's folder.", show_default="a Fashion-MNIST model")
    ] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="0 takes a free one.", show_default="8000")] = None,
    coverage: CoverageOption = None,
    max_error: MaxErrorOption = None,
    policy: PolicyOption = None,
    device: Annotated[
        DeviceName | None,
        Option(help="`cuda` refuses to start without a GPU.", show_default="auto"),
    ] = None,
    workers: Annotated[
        int | None, Option(help="Processes, under one policy.", show_default="1")
    ] = None,
    name: Annotated[
        str | None,
        Option(help="Replicas with one name share their state.", show_default="the folder's"),
    ] = None,
    database: Annotated[
        str | None,
        Option(help="sqlite:///FILE or postgresql://...", show_default="in your state folder"),
    ] = None,
    decision_log: Annotated[
        bool | None, Option(help="Keep decisions, for feedback and audits.", show_default="on")
    ] = None,
    keep_inputs: Annotated[
        bool | None,
        Option(help="Keep the inputs of referrals and audits, for /review.", show_default="off"),
    ] = None,
) -> None:
    """Serve a bundle over HTTP. Each flag is also a variable, such as DEMUR_PORT."""
    # Imported here, so that the other commands start without the web stack.
    from demur.engine.settings import Settings
    from demur.server.process.listener import serve_alone
    from demur.server.process.workers import serve_with_workers

    settings = Settings.from_flags(
        bundle=bundle,
        host=host,
        port=port,
        coverage=coverage,
        max_error=max_error,
        policy=policy,
        device=device,
        workers=workers,
        name=name,
        database=database,
        decision_log=decision_log,
        keep_inputs=keep_inputs,
    )
    as_json = {"json": True, "text": False}.get(settings.log_format, not sys.stderr.isatty())
    set_up = partial(set_up_output, as_json=as_json)
    set_up()
    if settings.workers == 1:
        serve_alone(settings)
    else:
        serve_with_workers(settings, set_up_worker=set_up)
