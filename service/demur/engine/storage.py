"""Call the store from the event loop, and keep track of whether its database answers."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from anyio import to_thread

from demur.base.errors import DatabaseError
from demur.engine.settings import Settings
from demur.store.audits import Audits
from demur.store.cases import Cases
from demur.store.database import Database, cause
from demur.store.decisions import Decisions
from demur.store.events import Events
from demur.store.inputs import Inputs
from demur.store.labels import Labels
from demur.store.names import claim_name
from demur.store.policies import Policies
from demur.store.retention import Retention

Result = TypeVar("Result")

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 5.0
_EXPIRY_SECONDS = 60


class Storage:
    def __init__(self, settings: Settings, path: Path | str) -> None:
        """`path` is the bundle's, with its links unresolved."""
        self.database = Database(settings.database_url)
        self.name = name = claim_name(self.database, settings.name, Path(path))
        self.events = Events(self.database, name)
        self.policies = Policies(self.database, name)
        self.decisions = Decisions(self.database, name)
        self.labels = Labels(self.database, name)
        self.inputs = Inputs(self.database, name)
        self.cases = Cases(self.database, name)
        self.audits = Audits(self.database, name)
        self.retention = Retention(self.database, name, settings.retention_days)
        self.is_up = True

    async def call(self, work: Callable[[], Result], seconds: float = _PATIENCE_SECONDS) -> Result:
        """Raise DatabaseError if it fails or hangs. What hung may still take effect."""
        try:
            async with asyncio.timeout(seconds):
                return await to_thread.run_sync(work, abandon_on_cancel=True)
        except TimeoutError:
            raise DatabaseError("the database did not answer in time; try again") from None

    async def watch(self, work: Callable[[], Result]) -> Result:
        """A call whose outcome stands for the database's health."""
        try:
            result = await self.call(work)
        except DatabaseError as error:
            if self.is_up:
                logger.warning("The database is down, so the last policy holds: %s", cause(error))
            self.is_up = False
            raise
        if not self.is_up:
            logger.info("The database is back")
        self.is_up = True
        return result

    async def keep_expiring(self) -> None:
        while True:
            with suppress(DatabaseError):
                await self.call(self.retention.store)
                while await self.call(self.retention.expire):
                    await asyncio.sleep(0.02)  # SQLite has one writer at a time.
            await asyncio.sleep(_EXPIRY_SECONDS)
