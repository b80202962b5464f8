"""Uvicorn's HTTP/1.1, with limits on what connections may cost before a request is admitted."""

import asyncio
import math
import time
from typing import cast

import httptools
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from demur.base.errors import DemurError, HeadersTooLargeError, OverloadedError, SlowBodyError
from demur.server.app import App

_MAX_HEADER_BYTES = 2**16
_MAX_PIPELINED = 1024
# Of a body that has been refused. A client that sends all before it reads still gets its reply.
_MAX_DISCARDED_BYTES = 16 * 2**20
_SECONDS_TO_READ_A_REFUSAL = 1


class LimitedProtocol(HttpToolsProtocol):
    """One connection. It is either busy with a request, or waits for one until a deadline."""

    app: App
    waiting_since = math.inf
    _may_wait = 0.0  # Seconds.
    _unparsed = 0  # Bytes since the parser last gave a head or a piece of a body.
    _discarded = 0
    _is_full = False  # Whether it takes no more requests.
    _is_in_head = _is_in_body = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.settings = self.app.engine.settings
        self._wait(self.settings.max_header_seconds)
        self._keep_deadline()
        if len(self.connections) > self.settings.max_connections:
            # The newcomer goes only if all others are busy, so idle ones lock nobody out.
            everyone = cast(set[LimitedProtocol], self.connections)
            min(everyone, key=lambda each: each.waiting_since).make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def make_room(self) -> None:
        self.connections.discard(self)
        limit = self.settings.max_connections
        self._refuse(OverloadedError(f"the service has {limit:,} connections; try again"))

    def data_received(self, data: bytes) -> None:
        # A piece at a time, so that a limit is noticed before all that has come is parsed.
        for start in range(0, len(data), _MAX_HEADER_BYTES):
            piece = data[start : start + _MAX_HEADER_BYTES]
            if self._is_full:
                self._discard(len(piece))
            elif not self.transport.is_closing():
                self._unparsed += len(piece)
                self._parse(piece)
                if self._unparsed > _MAX_HEADER_BYTES:
                    self._refuse(_too_large())

    def _parse(self, data: bytes) -> None:
        """Also serves a client that offers an upgrade, as Java's does by default.

        The parser skips the body of such a request, so it is parsed again without the offer.
        """
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                if self.scope["method"] == "CONNECT":
                    break
                data = self._head_without_offer() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                break
        self.send_400_response("Invalid HTTP request received.")

    def _should_upgrade(self) -> bool:
        """Asked only of a request that offers one. True keeps uvicorn from serving it."""
        return True

    def _head_without_offer(self) -> bytes:
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        headers = (b"%b: %b\r\n" % pair for pair in self.headers if pair[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(headers))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_in_head = True
        if not self._is_replying:
            self._wait(self.settings.max_header_seconds)

    def on_headers_complete(self) -> None:
        if self._unparsed > _MAX_HEADER_BYTES and self._head_size() > _MAX_HEADER_BYTES:
            self._refuse(_too_large())
        self._unparsed = 0
        if not self._is_full:
            self._is_in_head, self._is_in_body, self.waiting_since = False, True, math.inf
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if not self._is_full:
            if not self._is_replying:
                self._discard(len(body))
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed, self._is_in_body = 0, False
        if self._is_full:
            return
        super().on_message_complete()
        self._discarded = 0
        if not self._is_replying:  # It was refused before its end.
            self._wait(self.settings.keep_alive_seconds)
        elif len(self.pipeline) >= _MAX_PIPELINED:
            # Those that it has are answered. HTTP has the client send the others again.
            self._is_full, self.cycle.keep_alive = True, False

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()  # The deadline does that timer's work.
        if self._is_replying:
            return
        if self._is_in_head or self._is_in_body:
            self._wait(self.settings.max_header_seconds)
        else:
            self._wait(self.settings.keep_alive_seconds)

    @property
    def _is_replying(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) for name, value in self.headers)

    def _discard(self, size: int) -> None:
        self._discarded += size
        if self._discarded > _MAX_DISCARDED_BYTES:
            self.transport.abort()

    def _wait(self, seconds: float) -> None:
        self.waiting_since, self._may_wait = time.monotonic(), seconds

    def _keep_deadline(self) -> None:
        """Looks at least once in the shortest wait, so that no request has to set a timer."""
        left = self.waiting_since + self._may_wait - time.monotonic()
        if left > 0:
            pause = min(left, self.settings.max_header_seconds, self.settings.keep_alive_seconds)
            self._timer = self.loop.call_later(pause, self._keep_deadline)
        elif self._is_in_head:
            self._refuse(SlowBodyError("the headers did not arrive in time"))
        else:
            self.transport.close()

    def _refuse(self, error: DemurError) -> None:
        """End the connection: with a reply, unless that would break into an earlier request's."""
        if self._is_replying:
            self.transport.close()
        elif not self._is_full and not self.transport.is_closing():
            self._write(self.app.refusal(error), b"connection: close\r\n")
            # To close on unread data is to reset, and the client might lose the reply.
            self.transport.write_eof()
        self._is_full = True
        self._timer.cancel()
        self._timer = self.loop.call_later(_SECONDS_TO_READ_A_REFUSAL, self.transport.abort)

    def _write(self, reply: Response, more_headers: bytes = b"") -> None:
        headers = b"".join(b"%b: %b\r\n" % pair for pair in reply.raw_headers) + more_headers
        self._write_parts(reply.status_code, headers, bytes(reply.body))

    def _write_parts(self, status: int, headers: bytes, body: bytes) -> None:
        common = [b"%b: %b\r\n" % pair for pair in self.server_state.default_headers]
        self.transport.write(b"".join([STATUS_LINE[status], *common, headers, b"\r\n", body]))


def _too_large() -> HeadersTooLargeError:
    return HeadersTooLargeError(f"the headers are larger than {_MAX_HEADER_BYTES:,} bytes")
