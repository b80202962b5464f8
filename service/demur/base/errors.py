"""Every error that Demur raises on purpose, with its stable code and HTTP status."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError


class DemurError(Exception):
    """The base of Demur's errors. The message names the cause and is meant for the user."""

    code = "internal_error"
    status = 500


class InputError(DemurError):
    """One image, row or request cannot be used."""

    code = "invalid_input"
    status = 422


class TooLargeError(InputError):
    code = "too_large"
    status = 413


class HeadersTooLargeError(TooLargeError):
    status = 431


class SlowBodyError(InputError):
    code = "request_timeout"
    status = 408


class MediaTypeError(InputError):
    code = "unsupported_media_type"
    status = 415


class PolicyError(DemurError):
    """The policy is malformed, or this model cannot follow it."""

    code = "invalid_policy"
    status = 422


class UncertifiableError(PolicyError):
    code = "not_certifiable"


class StalePolicyError(PolicyError):
    code = "stale_version"
    status = 409


class DataError(DemurError):
    """A data set cannot be read, or cannot be used for the job."""


class BundleError(DemurError):
    """A bundle cannot be read or written."""


class DeviceError(DemurError):
    """The requested device cannot be used."""


class SettingsError(DemurError):
    """A flag, an environment variable or the installation does not allow the job."""


class UnauthorizedError(DemurError):
    code = "unauthorized"
    status = 401


class ForbiddenError(DemurError):
    code = "forbidden"
    status = 403


class InferenceError(DemurError):
    code = "inference_failed"


class OverloadedError(DemurError):
    code = "overloaded"
    status = 503


class DatabaseError(DemurError):
    code = "database_unavailable"
    status = 503


class UnknownDecisionError(DemurError):
    code = "unknown_decision"
    status = 404


class NotKeptError(DemurError):
    code = "input_not_kept"
    status = 404


class OtherModelError(DemurError):
    code = "other_model"
    status = 409


class AmbiguousIdError(DemurError):
    code = "ambiguous_id"
    status = 409


class UnknownModelError(DemurError):
    code = "unknown_model"
    status = 404


class LogOffError(DemurError):
    code = "decision_log_off"
    status = 409


class ReloadError(DemurError):
    code = "reload_refused"
    status = 422


class NotReadyError(DemurError):
    code = "not_ready"
    status = 503


def describe(error: ValidationError) -> str:
    return describe_problems(error.errors(include_input=False))


def describe_problems(found: Sequence[Mapping[str, Any]]) -> str:
    """Name each bad field and its cause, without pydantic's echo of the value."""
    problems = []
    for problem in found[:5]:
        field = ".".join(str(part)[:60] for part in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            cause = "unknown field"
        problems.append(f"{field}: {cause}" if field else cause)
    return "; ".join(problems)


def listing(names: Iterable[str], limit: int = 8) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(name[:120]) for name in names]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """Point to the known name that is nearest to a wrong one."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name[:120].casefold(), spellings, n=1, cutoff=0.62)
    if nearest:
        return f"did you mean {spellings[nearest[0]]!r}?"
    return f"choose from {listing(spellings.values(), limit=20)}"
