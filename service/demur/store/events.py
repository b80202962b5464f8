"""What has happened, in order: the source of the feed of labels and of the webhook."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from sqlalchemy import Connection, Select, select

from demur.base.errors import InputError
from demur.contract.policy import Time
from demur.contract.review import Feed, StandingLabel
from demur.store.database import Database
from demur.store.tables import events, webhooks
from demur.store.totals import add_to_totals, read_totals

EventType = Literal["case.labelled", "case.expired", "promise.changed"]


class Event(BaseModel):
    number: int
    time: Time
    type: EventType
    data: dict[str, Any]


def add_events(connection: Connection, name: str, type: EventType, items: Sequence[object]) -> None:
    """In an exclusive transaction, so that no reader sees a number before an earlier one."""
    if not items:
        return
    shared = {"name": name, "time": datetime.now(UTC), "type": type}
    first = read_totals(connection, name).events + 1
    rows = [
        shared | {"number": number, "decision_id": data.get("decision_id"), "data": data}
        for number, data in enumerate(to_jsonable_python(items), first)
    ]
    connection.execute(events.insert(), rows)
    add_to_totals(connection, name, events=len(rows))


class Events:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    def feed(self, after: int, limit: int) -> Feed:
        with self._database.transaction() as connection:
            head = read_totals(connection, self._name).events
            query = self._after(after).where(events.c.type == "case.labelled").limit(limit)
            rows = connection.execute(query.where(events.c.number <= head)).all()
        if after > head:
            raise InputError(
                "after: the feed has not come so far; if the database was restored or replaced, "
                "read it again from the start"
            )
        return Feed(
            labels=[StandingLabel.model_validate(row.data) for row in rows],
            next=str(rows[-1].number if len(rows) == limit else head),
        )

    def open_outbox(self) -> None:
        """A new webhook is told what happens from now on. An old one is marked as still in use."""
        now = datetime.now(UTC)
        idle = webhooks.update().filter_by(name=self._name).where(webhooks.c.until < now)
        with self._database.exclusive() as connection:
            head = read_totals(connection, self._name).events
            row = {"name": self._name, "delivered": head, "sender": "", "until": now}
            connection.execute(self._database.upsert(webhooks, "name"), row)
            connection.execute(idle.values(until=now))

    def undelivered(self, limit: int) -> list[Event]:
        delivered = select(webhooks.c.delivered).filter_by(name=self._name).scalar_subquery()
        with self._database.transaction() as connection:
            rows = connection.execute(self._after(delivered).limit(limit))
            return [Event.model_validate(row, from_attributes=True) for row in rows]

    def lease(self, sender: str, seconds: float, delivered: int = 0) -> bool:
        """Note how far `sender` has got. Return whether it alone may deliver for so long."""
        ours, now = webhooks.update().filter_by(name=self._name), datetime.now(UTC)
        behind = ours.where(webhooks.c.delivered < delivered)
        is_free = (webhooks.c.sender == sender) | (webhooks.c.until < now)
        taken = ours.where(is_free).values(sender=sender, until=now + timedelta(seconds=seconds))
        with self._database.exclusive() as connection:
            connection.execute(behind.values(delivered=delivered))
            return connection.execute(taken).rowcount > 0

    def _after(self, number: object) -> Select[Any]:
        later = select(events).filter_by(name=self._name).where(events.c.number > number)
        return later.order_by(events.c.number)
