"""Work that goes on beside the requests for as long as the service runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

logger = logging.getLogger(__name__)

Job = Callable[[], Awaitable[None]]


@asynccontextmanager
async def in_background(*jobs: Job) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(_keep_running(job)) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _keep_running(job: Job) -> None:
    """A job that ended would leave the service answering under a stale policy, or unlogged."""
    while True:
        try:
            await job()
        except Exception:
            logger.exception("%s failed, and starts again", job.__qualname__)
            await asyncio.sleep(5)
