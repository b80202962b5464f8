"""One request's traffic with its client: read the body within limits, and notice if it leaves."""

import asyncio
from types import TracebackType
from typing import Self

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from demur.api.admission import Admission
from demur.errors import MediaTypeError, SlowBodyError, TooLargeError

# Most requests are over before the first look, and so never pay for a watching task.
_SECONDS_BETWEEN_LOOKS = 0.05


class Exchange:
    """Interrupts the block that it guards when the body stalls, or the client has gone."""

    def __init__(self, scope: Scope, receive: Receive, admission: Admission) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive = receive
        self._admission = admission
        self._buffered = 0
        self._has_body = False
        self._looks = 0
        self._interruption: Exception | None = None

    def __enter__(self) -> Self:
        self._task = asyncio.current_task()
        self._look_later()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._watch.cancel()
        self._admission.buffered_bytes -= self._buffered
        if self._interruption and self._task and not self._task.uncancel():
            raise self._interruption from None

    async def read_body(self, max_bytes: int) -> bytes:
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise MediaTypeError("Content-Encoding is not read; send the body uncompressed")
        size = int(self.headers.get(b"content-length", 0))
        chunks: list[bytes] = []
        while size <= max_bytes:
            if self._has_body:
                return b"".join(chunks)
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(chunk := message.get("body", b""))
            self._admission.buffer(len(chunk))
            size = self._buffered = self._buffered + len(chunk)
            self._has_body = not message.get("more_body")
        raise TooLargeError(f"the body is larger than {max_bytes:,} bytes")

    def _look_later(self) -> None:
        self._watch: asyncio.TimerHandle | asyncio.Task[None]
        self._watch = asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_LOOKS, self._look)

    def _look(self) -> None:
        self._looks += 1
        allowed = self._admission.settings.max_body_seconds
        if self._has_body:
            self._watch = asyncio.create_task(self._await_disconnect())
        elif self._looks * _SECONDS_BETWEEN_LOOKS < allowed:
            self._look_later()
        else:
            self._interrupt(SlowBodyError(f"the body did not arrive within {allowed:g} seconds"))

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._interrupt(ClientDisconnect())

    def _interrupt(self, cause: Exception) -> None:
        assert self._task is not None
        self._interruption = cause
        self._task.cancel()
