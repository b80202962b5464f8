"""The `demur` command. Results go to stdout, and everything else to stderr."""

import logging
import sys
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from demur.base.errors import DemurError
from demur.cli.check import check
from demur.cli.evaluate import evaluate
from demur.cli.export import export
from demur.cli.policy import policy, reload
from demur.cli.predict import predict
from demur.cli.retrain import retrain
from demur.cli.serve import serve
from demur.cli.terminal import set_up_output
from demur.cli.training import calibrate, train, wrap

logger = logging.getLogger(__name__)


class _PlainSwitches:
    """Typer would print `<bool>` beside each switch, as if it took a value."""

    def get_params(self, ctx: Any) -> list[Any]:
        params: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for param in params:
            if getattr(param, "is_flag", False):
                param.metavar = ""
        return params


class _Command(_PlainSwitches, TyperCommand):
    pass


class _Group(_PlainSwitches, TyperGroup):
    pass


app = typer.Typer(
    cls=_Group,
    help="Train and serve classifiers that abstain when they are likely to be wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_EXAMPLES: dict[Callable[..., None], str] = {
    check: "loans.csv --target outcome",
    train: "loans.csv --target outcome --out loan-model",
    wrap: "model.onnx held-out.csv --target outcome --out loan-model",
    serve: "loan-model --keep-inputs",
    policy: "--max-miss fraud=0.05 --dry-run",
    retrain: "loans.csv --out loan-model-2",
    reload: "--note 'learned from March'",
    predict: "loan-model new.csv --out decisions.csv",
    evaluate: "loan-model-2 test.csv --against loan-model",
    calibrate: "loan-model march.csv --out loan-model-march",
    export: "--out reviewed.csv",
}
for command, arguments in _EXAMPLES.items():
    app.command(cls=_Command, epilog=f"Example: demur {command.__name__} {arguments}")(command)


def main() -> None:
    set_up_output()
    try:
        app(prog_name="demur")
    except DemurError as error:
        set_up_output()  # In words, also after `serve` has turned the log to JSON.
        logger.error("%s", error)
        sys.exit(2)
    except (OSError, MemoryError) as error:
        logger.error("%s", str(error) or "out of memory")
        sys.exit(1)
