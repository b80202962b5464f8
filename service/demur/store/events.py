"""What has happened, in order: the source of the feed of labels and of the webhook."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic_core import to_jsonable_python
from sqlalchemy import Connection

from demur.store.database import Database
from demur.store.tables import events
from demur.store.totals import add_to_totals, read_totals

EventType = Literal["case.labelled", "case.expired", "promise.changed"]


class Events:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    def add(
        self, connection: Connection, type: EventType, items: Sequence[Mapping[str, object]]
    ) -> None:
        """In an exclusive transaction, so that no reader sees a number before an earlier one."""
        if not items:
            return
        shared = {"name": self._name, "time": datetime.now(UTC), "type": type}
        rows = [
            shared | {"number": number, "decision_id": data.get("decision_id"), "data": data}
            for number, data in enumerate(
                to_jsonable_python(items), read_totals(connection, self._name).events + 1
            )
        ]
        connection.execute(events.insert(), rows)
        add_to_totals(connection, self._name, events=len(rows))

    def head(self) -> int:
        """The number of the last event. It rises whenever the label that stands has changed."""
        with self._database.transaction() as connection:
            return read_totals(connection, self._name).events
