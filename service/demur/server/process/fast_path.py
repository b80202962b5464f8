"""The second of the two entrances to `POST /predict`, and the reason for it.

For a small model, uvicorn's and FastAPI's layers cost several times what a decision does. So a
small request in the plainest form of HTTP goes from the socket straight to `predict.answer`, with
the same checks and the same reply. The FastAPI route takes all else: large or chunked bodies,
pipelining, a path prefix, and Ray Serve, which has a server of its own.
"""

import asyncio
import logging
import math
import re
import time
from functools import lru_cache
from typing import NamedTuple

from starlette.types import Scope

from demur.base.errors import DemurError
from demur.server.access import check_caller
from demur.server.app import CLIENT_CLOSED_REQUEST
from demur.server.process.limits import LimitedProtocol
from demur.server.routes.predict import answer

logger = logging.getLogger(__name__)

_MAX_HEAD_BYTES = 2**13
_MAX_BODY_BYTES = 2**16
# Many clients send the head and the body apart. A slower body is left to the route's limits.
_SECONDS_FOR_THE_BODY = 0.05

_HEAD = re.compile(rb"POST /predict(?:\?([!-\"$-~]*))? HTTP/(1\.[01])((?:\r\n[\w-]+:[ -~]*)+)")
_NOT_PLAIN = {b"content-encoding", b"expect", b"transfer-encoding", b"upgrade"}
_JSON_HEADERS = b"content-length: %d\r\ncontent-type: application/json\r\n"


class _Head(NamedTuple):
    length: int
    content_type: bytes
    query: bytes
    scope: Scope
    is_last: bool  # Of its connection.


@lru_cache(512)  # A client's heads seldom differ in more than the length.
def _read_head(text: bytes) -> _Head | None:
    """None for anything that is open to doubt, which the full parser then judges."""
    if not (match := _HEAD.fullmatch(text)):
        return None
    query, version, fields = match.groups(b"")
    lines = [line.partition(b":") for line in fields.split(b"\r\n")[1:]]
    headers = {name.lower(): value.strip() for name, _, value in lines}
    length = headers.get(b"content-length", b"")
    connection = headers.get(b"connection", b"keep-alive").lower()
    is_plain = (
        len(headers) == len(lines)
        and headers.keys().isdisjoint(_NOT_PLAIN)
        and connection in (b"keep-alive", b"close")
        and re.fullmatch(rb"[0-9]{1,9}", length)
    )
    if not is_plain or int(length) > _MAX_BODY_BYTES:
        return None
    scope = {"headers": list(headers.items())}
    is_last = connection == b"close" or version == b"1.0"
    return _Head(int(length), headers.get(b"content-type", b""), query, scope, is_last)


class FastPathProtocol(LimitedProtocol):
    _held = b""  # The start of a request, or what was pipelined behind the one in progress.
    _patience: asyncio.TimerHandle | None = None
    _task: asyncio.Task[None] | None = None
    _is_last = False

    def data_received(self, data: bytes) -> None:
        if self._task:
            self._held += data
            self.flow.pause_reading()
            return
        is_taken = self._is_in_head or self._is_in_body or self._is_replying
        if is_taken or self._is_full or self.flow.write_paused:
            self._hand_over(data)
            return
        data, self._held = self._held + data, b""
        end = data.find(b"\r\n\r\n", 0, _MAX_HEAD_BYTES)
        head, body = _read_head(data[:end]) if end > 0 else None, data[end + 4 :]
        if not head or not len(body) <= head.length <= self.settings.max_body_bytes:
            self._hand_over(data)
        elif len(body) < head.length:
            self._held, self.waiting_since = data, math.inf
            if not self._patience:
                self._patience = self.loop.call_later(_SECONDS_FOR_THE_BODY, self._hand_over)
        else:
            self._stop_waiting()
            self._started, self.waiting_since = time.perf_counter(), math.inf
            self._is_last = head.is_last
            self._task = self.loop.create_task(self._answer(head, body))

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        if self._task and self._task.cancel():
            self._time(CLIENT_CLOSED_REQUEST)
        super().connection_lost(exc)

    def shutdown(self) -> None:
        if self._task:
            self._is_last = True
        else:
            self._hand_over()
            super().shutdown()

    def _hand_over(self, data: bytes = b"") -> None:
        self._stop_waiting()
        data, self._held = self._held + data, b""
        super().data_received(data)

    def _stop_waiting(self) -> None:
        if self._patience:
            self._patience.cancel()
            self._patience = None

    async def _answer(self, head: _Head, body: bytes) -> None:
        engine, refusal = self.app.engine, None
        try:
            check_caller(head.scope, self.settings)
            engine.admission.check()
            engine.admission.buffer(head.length)
            try:
                reply = await answer(engine, body, head.content_type, head.query)
            finally:
                engine.admission.buffered_bytes -= head.length
        except Exception as error:
            if not isinstance(error, DemurError):
                logger.exception("A request failed")
            refusal = await self.app.refuse(error, self.client)
        if self.transport.is_closing():  # It is about to be lost.
            return
        last = b"connection: close\r\n" if self._is_last else b""
        if refusal:
            self._write(refusal, last)
        else:
            self._write_parts(200, _JSON_HEADERS % len(reply) + last, reply)
        self._time(refusal.status_code if refusal else 200)
        self._task = None
        self._wait(self.settings.keep_alive_seconds)
        if self._is_last:
            self.transport.close()
        elif self._held:
            self.flow.resume_reading()
            self._hand_over()

    def _time(self, status: int) -> None:
        seconds = time.perf_counter() - self._started
        self.app.engine.metrics.time_request("/predict", status, seconds)
