"""Messages on stderr, in which a user's text cannot forge a line or steer the terminal."""

import io
import json
import logging
import re
import sys
import warnings
from datetime import UTC, datetime

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FIELDS = ("model_version", "policy_version", "device", "promise_state")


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


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _FIELDS if hasattr(record, name)},
        }
        if record.exc_info:
            entry["traceback"] = logging.Formatter().formatException(record.exc_info)
        sys.stderr.write(json.dumps(entry) + "\n")  # One write, so that workers' lines stay whole.


def set_up_output(*, as_json: bool = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # They warn of what Demur goes on to ignore or to refuse, and may quote a file's tags.
    warnings.filterwarnings("ignore", module="PIL|pydicom")
    for package in ("demur", "demur_training", "uvicorn"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers = [_JsonLines() if as_json else _Stderr()]
        logger.propagate = False
