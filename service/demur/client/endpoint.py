"""One service's address and key, and the way from a request to its parsed reply, with retries.

Nothing here does I/O. A call is a generator of steps: requests to send, and pauses to make.
"""

import random
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any, Generic, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from demur.base.errors import (
    DemurError,
    InputError,
    NotReadyError,
    OverloadedError,
    SettingsError,
    describe,
)
from demur.base.machine import is_loopback
from demur.client.errors import error_for
from demur.contract.decision import ErrorDetail, ErrorReply

T = TypeVar("T")
Reply = TypeVar("Reply", bound=BaseModel)

UNREACHABLE = "unreachable"
UNEXPECTED_REPLY = "unexpected_reply"

_FIRST_PAUSE_SECONDS = 0.25
_MAX_DOUBLINGS = 5
# Asked to wait for longer, a client gives up: to come back sooner would not honour the request.
_LONGEST_RETRY_AFTER_SECONDS = 120

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_CUT_OFF = (httpx.NetworkError, httpx.RemoteProtocolError)
_PASSING_STATUSES = (408, 429, 502, 503, 504)

# Its own, so that it neither follows nor disturbs the caller's seed.
_jitter = random.SystemRandom()


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Done(Generic[T]):
    result: T


# What a step came to: a reply, the reason that there is none, or nothing after a pause.
Outcome = httpx.Response | httpx.RequestError | None
Steps = Generator[httpx.Request | Pause, Outcome, T]


def advance(steps: Steps[T], outcome: Outcome) -> httpx.Request | Pause | Done[T]:
    """StopIteration cannot leave a thread or a coroutine, so the end is a value too."""
    try:
        return steps.send(outcome)
    except StopIteration as end:
        return Done(end.value)


def json_body(
    schema: type[BaseModel], fields: Mapping[str, object], error_type: type[DemurError] = InputError
) -> bytes:
    """Check a request before it is sent."""
    try:
        return schema.model_validate(fields).model_dump_json(exclude_defaults=True).encode()
    except ValidationError as error:
        raise error_type(describe(error)) from error


class Endpoint:
    def __init__(
        self, url: str | httpx.URL, api_key: str | None, timeout: float | None, retries: int
    ) -> None:
        if not (isinstance(timeout, int | float | None) and isinstance(retries, int)):
            raise SettingsError("timeout is in seconds or None, and retries is a whole number")
        if not isinstance(api_key, str | None):
            raise SettingsError(f"api_key is text, not {type(api_key).__name__}")
        self._url = _checked(url)
        self._address = str(self._url.copy_with(userinfo=b"", query=None))  # For messages.
        self._timeout = httpx.Timeout(timeout).as_dict()
        self._retries = retries
        self._headers = {b"content-type": b"application/json"}
        key = (api_key or "").strip()
        if key:
            if not key.isprintable():  # Or httpx's own error would repeat the key.
                raise SettingsError("the key holds a line break or another control character")
            self._headers[b"authorization"] = f"Bearer {key}".encode()

    @property
    def is_local(self) -> bool:
        return is_loopback(self._url.host)

    def ask(
        self,
        method: str,
        path: str,
        reply_type: type[Reply],
        *,
        body: bytes | None = None,
        query: Mapping[str, Any] | None = None,
        repeatable: bool = True,
    ) -> Steps[Reply]:
        """Send a request whose reply is JSON of a known type."""

        def read(reply: httpx.Response) -> Reply:
            return reply_type.model_validate_json(reply.content)

        return self.send(method, path, read, body=body, query=query, repeatable=repeatable)

    def send(
        self,
        method: str,
        path: str,
        read: Callable[[httpx.Response], T],
        *,
        body: bytes | None = None,
        query: Mapping[str, Any] | None = None,
        repeatable: bool = True,
    ) -> Steps[T]:
        """`read` raises ValueError for a reply that is not Demur's.

        A request that is not `repeatable` goes again only if it surely had no effect.
        """
        request = httpx.Request(
            method,
            self._url.copy_with(path=self._url.path.rstrip("/") + path),
            params=query,
            content=body,
            headers=self._headers,
            extensions={"timeout": self._timeout},
        )
        attempts = count()
        while True:
            outcome = yield request
            assert outcome is not None
            if isinstance(outcome, httpx.Response) and outcome.is_success:
                with suppress(ValueError):
                    return read(outcome)
            error, attempt = self._error(outcome), next(attempts)
            pause = _pause_after(outcome, attempt)
            if not repeatable and _may_have_acted(outcome, error.code):
                error.args = (f"{error} (the change may have been made; read before repeating it)",)
                pause = None
            if pause is None or attempt >= self._retries:
                raise error from (outcome if isinstance(outcome, Exception) else None)
            yield Pause(pause)

    def _error(self, outcome: httpx.Response | httpx.RequestError) -> DemurError:
        if isinstance(outcome, httpx.RequestError):
            message = f"cannot reach {self._address}: {str(outcome) or type(outcome).__name__}"
            return error_for(ErrorDetail(code=UNREACHABLE, message=message), status=0)
        try:
            detail = ErrorReply.model_validate_json(outcome.content).error
        except ValidationError:
            status = f"{outcome.status_code} {outcome.reason_phrase}".strip()
            message = f"{self._address} does not reply as Demur does (HTTP {status})"
            detail = ErrorDetail(code=UNEXPECTED_REPLY, message=message)
        return error_for(detail, outcome.status_code)


def _checked(url: str | httpx.URL) -> httpx.URL:
    with suppress(httpx.InvalidURL, TypeError):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return parsed
    raise SettingsError("the service's URL must be like http://HOST:PORT or https://HOST/PATH")


def _may_have_acted(outcome: httpx.Response | httpx.RequestError, code: str) -> bool:
    """A database that did not answer in time, or a proxy's error, leaves the matter open."""
    if isinstance(outcome, httpx.RequestError):
        return not isinstance(outcome, _NEVER_SENT)
    return not outcome.is_client_error and code not in (OverloadedError.code, NotReadyError.code)


def _pause_after(outcome: httpx.Response | httpx.RequestError, attempt: int) -> float | None:
    """Return the seconds to wait, or None if waiting would not help. Attempts count from 0."""
    backoff = _FIRST_PAUSE_SECONDS * 2.0 ** min(attempt, _MAX_DOUBLINGS) * _jitter.uniform(0.5, 1)
    if isinstance(outcome, httpx.RequestError):
        # After a read timeout the caller's patience is spent, and the service is still at work.
        return backoff if isinstance(outcome, _NEVER_SENT + _CUT_OFF) else None
    asked = _retry_after(outcome.headers.get("retry-after", ""))
    if outcome.status_code not in _PASSING_STATUSES or asked > _LONGEST_RETRY_AFTER_SECONDS:
        return None
    # Added, so that all who were refused together do not come back together.
    return asked + backoff


def _retry_after(header: str) -> float:
    if header.isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(header)
        return max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time())
    return 0
