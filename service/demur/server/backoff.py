"""Slow down a connection that ignores `Retry-After`, or refusing it would take the cores."""

import asyncio
import time
from collections import OrderedDict

RETRY_AFTER_SECONDS = 1


class Backoff:
    def __init__(self) -> None:
        self._due: OrderedDict[object, float] = OrderedDict()  # By connection, soonest first.

    async def hold(self, client: tuple[str, int] | None) -> None:
        """Before a refusal: wait out what is left of the pause that the last one asked for."""
        now = time.monotonic()
        while self._due and next(iter(self._due.values())) < now:
            self._due.popitem(last=False)
        due = self._due.pop(client, None)
        if due is not None:
            await asyncio.sleep(due - now)
        if client:
            self._due[client] = time.monotonic() + RETRY_AFTER_SECONDS
