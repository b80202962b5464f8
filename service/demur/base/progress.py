"""Progress with the time left: a bar in a notebook or on a terminal, else some lines."""

import html
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

T = TypeVar("T")

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_UPDATES = 0.3


def track(steps: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield the steps. Outside a notebook, this shows only if the `demur` logger is at INFO."""
    console = Console(stderr=True)
    if console.is_jupyter:
        yield from _in_notebook(steps, description, total)
    elif not logger.isEnabledFor(logging.INFO):
        yield from steps
    elif console.is_terminal:
        columns = Progress.get_default_columns()
        with Progress(
            *columns, "left", console=console, transient=True, redirect_stdout=False
        ) as bar:
            yield from bar.track(steps, total, description=description)
    else:
        report = partial(logger.info, "%s: %d%%, %s left", description)
        yield from _reporting(steps, total, _SECONDS_BETWEEN_LINES, report)


def _in_notebook(steps: Iterable[T], description: str, total: int) -> Iterator[T]:
    """One output that is updated in place, so no widgets are needed. A quick job shows none."""
    from IPython.display import DisplayHandle

    handle, is_shown = DisplayHandle(), False

    def report(percent: int, left: timedelta) -> None:
        nonlocal is_shown
        bar = f'<progress max="100" value="{percent}"></progress>'
        show: Callable[..., None] = handle.update if is_shown else handle.display
        show({"text/html": f"{html.escape(description)} {bar} {left} left"}, raw=True)
        is_shown = True

    try:
        yield from _reporting(steps, total, _SECONDS_BETWEEN_UPDATES, report)
    finally:
        if is_shown:
            handle.update({"text/html": ""}, raw=True)


def _reporting(
    steps: Iterable[T], total: int, seconds: float, report: Callable[[int, timedelta], None]
) -> Iterator[T]:
    started = reported = time.monotonic()
    for done, step in enumerate(steps, start=1):
        yield step
        now = time.monotonic()
        if now - reported >= seconds:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            report(100 * done // total, left)
            reported = now
