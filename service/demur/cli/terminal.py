"""Messages on stderr, in which a user's text cannot forge a line or steer the terminal."""

import io
import logging
import re
import sys
import warnings

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        lines = [prefix + printable(record.getMessage())]
        if record.exc_info:
            lines.append(logging.Formatter().formatException(record.exc_info))
        # Looked up each time, because a progress bar replaces stderr while it shows.
        print("\n".join(lines), file=sys.stderr, flush=True)


def set_up_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Pillow warns of what Demur goes on to ignore, or to refuse in its own words.
    warnings.filterwarnings("ignore", module="PIL")
    for package in ("demur", "demur_training"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(_Stderr())
        logger.propagate = False
