"""Send each event to the webhook: in order, at least once, and from one process at a time."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256

import httpx
from prometheus_client.core import GaugeMetricFamily, Metric
from pydantic_core import to_json
from standardwebhooks import Webhook as Signer

from demur.base.errors import DatabaseError
from demur.base.machine import is_loopback
from demur.engine.settings import Settings
from demur.engine.storage import Storage
from demur.store.events import Event

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_REPLY_SECONDS = 15
_ROUND_SECONDS = 1  # After which progress is stored.
_LEASE_SECONDS = _REPLY_SECONDS + _ROUND_SECONDS + 4
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60
_EVENTS_A_ROUND = 200
_RENEWAL_SECONDS = 3600  # Of the outbox, which is deleted if nobody seems to deliver from it.


class Webhook:
    """Does nothing unless the settings name one."""

    def __init__(self, settings: Settings, storage: Storage) -> None:
        url, secret = settings.webhook_url, settings.webhook_secret
        self._url = url.get_secret_value() if url else ""
        self._secret = secret.get_secret_value() if secret else ""
        self._storage = storage
        self._events = storage.events
        self._sender = secrets.token_hex(8)
        self._oldest: datetime | None = None  # Of the events that wait.
        if url:
            storage.events.open_outbox()
            logging.getLogger("httpx").setLevel(logging.WARNING)  # It would log the address.

    async def keep_delivering(self) -> None:
        if not self._url:
            await asyncio.Event().wait()
        # A proxy from the environment cannot reach this machine's loopback.
        trust_env = not is_loopback(httpx.URL(self._url).host)
        try:
            async with httpx.AsyncClient(trust_env=trust_env, timeout=None) as http:
                failures, renewed_at = 0, time.monotonic()
                while True:
                    with suppress(DatabaseError):
                        if time.monotonic() > renewed_at + _RENEWAL_SECONDS:
                            await self._storage.call(self._events.open_outbox)
                            renewed_at = time.monotonic()
                        failures = await self._take_turn(http, failures)
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            with suppress(DatabaseError):
                await self._lease(0)  # So that the next start need not wait.

    def collect(self) -> Iterator[Metric]:
        now = datetime.now(UTC)
        lag = (now - (self._oldest or now)).total_seconds()
        text = "How long the oldest event has waited for the webhook's receiver."
        yield GaugeMetricFamily("demur_webhook_lag_seconds", text, lag)

    async def _take_turn(self, http: httpx.AsyncClient, failures: int) -> int:
        """Deliver until nothing waits or one fails, and return the number of failures in a row."""
        while await self._waiting(1) and await self._lease(_LEASE_SECONDS):
            # Read with the lease in hand, since the last sender may have just got further.
            delivered, problem = await self._send(http, await self._waiting(_EVENTS_A_ROUND))
            if problem is None:
                await self._lease(0, delivered)
                failures = 0
                continue
            failures = 1 if delivered else failures + 1
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 10), _LONGEST_PAUSE_SECONDS)
            logger.warning("The webhook's receiver %s; trying again in %g s", problem, pause)
            await self._lease(pause + 1, delivered)
            await asyncio.sleep(pause)
            break
        return failures

    async def _send(
        self, http: httpx.AsyncClient, events: Sequence[Event]
    ) -> tuple[int, str | None]:
        """Return the number of the last that was taken, and what went wrong with the next."""
        delivered, deadline = 0, time.monotonic() + _ROUND_SECONDS
        for event in events:
            self._oldest = event.time
            if time.monotonic() > deadline:
                break
            try:
                async with asyncio.timeout(_REPLY_SECONDS):
                    # As a stream, so that no body is read, however long.
                    reply = await http.send(self._request(http, event), stream=True)
                    await reply.aclose()
            except (httpx.HTTPError, TimeoutError) as error:
                return delivered, f"did not reply ({type(error).__name__})"
            if not reply.is_success:
                return delivered, f"replied {reply.status_code}"
            delivered = event.number
        return delivered, None

    def _request(self, http: httpx.AsyncClient, event: Event) -> httpx.Request:
        body = to_json({"type": event.type, "timestamp": event.time, "data": event.data})
        # The same at every try, and unlike any other service's or a restored database's.
        digest = sha256(f"{self._storage.name} {event.number} ".encode() + body).hexdigest()
        id, now = f"msg_{digest[:32]}", datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Signer(self._secret).sign(id, now, body.decode()),
        }
        return http.build_request("POST", self._url, content=body, headers=headers)

    async def _waiting(self, limit: int) -> list[Event]:
        events = await self._storage.call(self._events.undelivered, limit)
        self._oldest = events[0].time if events else None
        return events

    async def _lease(self, seconds: float, delivered: int = 0) -> bool:
        return await self._storage.call(self._events.lease, self._sender, seconds, delivered)
