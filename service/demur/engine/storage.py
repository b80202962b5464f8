"""Call the store from the event loop, keep track of whether it answers, and keep it in bounds."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from anyio import to_thread

from demur.base.errors import DatabaseError
from demur.contract.policy import PolicyChange
from demur.engine.settings import Settings
from demur.store.audits import Audits
from demur.store.cases import Cases
from demur.store.database import Database, cause, patience
from demur.store.decisions import Decisions
from demur.store.events import Events
from demur.store.inputs import Inputs
from demur.store.labels import Labels
from demur.store.names import claim_name
from demur.store.policies import Policies
from demur.store.queue import Queue
from demur.store.retention import Retention

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

logger = logging.getLogger(__name__)

_UPKEEP_SECONDS = 1
_LONGEST_EXPIRY_PAUSE = 60
_EXPIRY_PATIENCE = 60


class Storage:
    def __init__(self, settings: Settings, path: Path) -> None:
        """`path` is the bundle's, with its links unresolved."""
        self.database = database = Database(settings.database_url)
        self.name = name = claim_name(database, settings.name, path)
        self.retention = Retention(
            database, name, settings.retention_days, settings.label_retention_days
        )
        max_input_bytes = settings.max_kept_bytes if settings.keep_inputs else None
        self.policies = Policies(database, name)
        self.decisions = Decisions(database, name)
        self.cases = Cases(database, name, max_input_bytes)
        self.inputs = Inputs(database, name)
        self.queue = Queue(database, name)
        self.labels = Labels(
            database, name, self.retention, settings.second_opinion, settings.max_added_classes
        )
        self.events = Events(database, name)
        self.audits = Audits(database, name)
        self.is_up = True
        self._max_answer_bytes = settings.max_answer_bytes
        self._has_remains = True  # Of erased inputs, as the last run may have left.
        self._is_short_of_room = False

    async def call(
        self, work: Callable[[*Arguments], Result], *arguments: *Arguments, seconds: float = 5
    ) -> Result:
        """Raise DatabaseError if it fails or hangs. What hung may still take effect."""

        def within_the_limit() -> Result:
            patience.set(seconds)
            return work(*arguments)

        try:
            async with asyncio.timeout(seconds):
                return await to_thread.run_sync(within_the_limit, abandon_on_cancel=True)
        except TimeoutError:
            raise DatabaseError("the database did not answer in time; try again") from None

    async def latest_policy(self) -> PolicyChange | None:
        """The outcome of this call, which is made often, stands for the database's health."""
        try:
            latest = await self.call(self.policies.latest)
        except DatabaseError as error:
            if self.is_up:
                logger.warning("The database is down, so the last policy holds: %s", cause(error))
            self.is_up = False
            raise
        if not self.is_up:
            logger.info("The database is back")
        self.is_up = True
        return latest

    async def clear_journal(self) -> bool:
        """Return whether what was deleted has left the files. If not, this is tried again."""
        is_clear = False
        self._has_remains = False  # First, so that an erasure meanwhile is not forgotten.
        with suppress(DatabaseError):
            file = self.database.file
            is_clear = file is None or await self.call(file.clear_journal)
        self._has_remains |= not is_clear
        return is_clear

    async def keep_expiring(self) -> None:
        pause = min(_LONGEST_EXPIRY_PAUSE, self.retention.days * 86_400 / 10)
        due = 0.0
        while True:
            with suppress(DatabaseError):
                await self._repeat(self._make_room)
                if time.monotonic() > due:
                    await self.call(self.retention.store)
                    # Not to the end, so that room is made and erasure finished meanwhile.
                    if not await self._repeat(self.retention.expire):
                        due = time.monotonic() + pause
                        if self.database.file:  # Or expired inputs stay until much is written.
                            await self.call(self.database.file.clear_journal)
                if self.database.file:
                    await self.call(self.database.file.tidy)
            if self._has_remains:
                await self.clear_journal()
            await asyncio.sleep(_UPKEEP_SECONDS)

    async def _repeat(self, delete: Callable[[], int]) -> bool:
        """Delete for a while, and return whether more is left."""
        for _ in range(100):
            if not await self.call(delete, seconds=_EXPIRY_PATIENCE):
                return False
            await asyncio.sleep(0.02)  # SQLite has one writer at a time.
        return True

    def _make_room(self) -> int:
        missing = self.database.file.missing_bytes() if self.database.file else 0
        if missing and not self._is_short_of_room:
            logger.error("The database's disk is nearly full, so the oldest plain answers go")
        self._is_short_of_room = self._is_short_of_room or missing > 0
        return self.retention.make_room(self._max_answer_bytes, missing)
