"""The `demur` command. Results go to stdout, and everything else to stderr."""

import logging
import sys

import typer

from demur.cli.calibrate import calibrate
from demur.cli.evaluate import evaluate
from demur.cli.predict import predict
from demur.cli.serve import serve
from demur.cli.train import train
from demur.errors import DemurError

app = typer.Typer(
    help="Train and serve classifiers that abstain when they are likely to be wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (train, serve, predict, evaluate, calibrate):
    app.command()(command)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        # Looked up each time, because a progress bar replaces stderr while it shows.
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def main() -> None:
    for package in ("demur", "demur_training"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(_Stderr())
        logger.propagate = False
    try:
        app(prog_name="demur")
    except DemurError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
