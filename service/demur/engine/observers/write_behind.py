"""Rows that wait in memory and are committed in groups."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Generic, TypeVar

from demur.base.errors import DatabaseError
from demur.store.database import MAX_ROWS, cause

Row = TypeVar("Row")

logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.25
_BATCH_BYTES = 8 * 2**20


class WriteBehind(Generic[Row]):
    def __init__(
        self,
        plural: str,
        write: Callable[[Sequence[Row]], Awaitable[None]],
        drop: Callable[[int], None],
        size: Callable[[Row], int] | None = None,
    ) -> None:
        """`write` must be safe to repeat, and `drop` is told how many rows are given up."""
        self._plural = plural
        self._write = write
        self._drop = drop
        self._size = size
        self._unwritten: list[Row] = []
        self._done = 0  # How many rows have left.
        self._lock = asyncio.Lock()
        self.waiting_bytes = 0
        self.is_stuck = False  # A database that is full or read-only still answers reads.

    def add(self, rows: Sequence[Row], limit: int = sys.maxsize) -> None:
        fitting = rows[: max(0, limit - len(self._unwritten))]
        self._unwritten += fitting
        self.waiting_bytes += self._bytes(fitting)
        if len(fitting) < len(rows):
            self._drop(len(rows) - len(fitting))

    async def flush(self, *, unless_stuck: bool = False) -> None:
        """Write what has come so far. Raises DatabaseError, and then keeps the rest.

        Those who call while a group is being written share the next.
        """
        due, most = self._done + len(self._unwritten), MAX_ROWS
        if self._done == due:
            return
        async with self._lock:
            while self._done < due and not (unless_stuck and self.is_stuck):
                rows = self._next_group(most)
                try:
                    await self._write(rows)
                except DatabaseError as error:
                    if not self.is_stuck:
                        logger.warning("%s wait in memory: %s", self._plural.title(), cause(error))
                    self.is_stuck = True
                    raise
                except Exception as error:  # One bad row must cost no other.
                    if most := len(rows) // 2:
                        continue
                    logger.error(
                        "The database refuses one of the %s: %s", self._plural, type(error)
                    )
                    self._drop(1)
                    most = MAX_ROWS
                del self._unwritten[: len(rows)]
                self._done += len(rows)
                self.waiting_bytes -= self._bytes(rows)
                self.is_stuck = False

    async def keep_writing(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            with suppress(DatabaseError):
                await self.flush()

    async def close(self) -> None:
        try:
            await self.flush()
        except DatabaseError as error:
            self._drop(len(self._unwritten))
            logger.error("%d %s are lost: %s", len(self._unwritten), self._plural, cause(error))

    def _next_group(self, most: int) -> list[Row]:
        rows = self._unwritten[:most]
        if self._size:
            fitting = sum(total <= _BATCH_BYTES for total in accumulate(map(self._size, rows)))
            return rows[: fitting or 1]
        return rows

    def _bytes(self, rows: Sequence[Row]) -> int:
        return sum(map(self._size, rows)) if self._size else 0
