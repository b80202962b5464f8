"""One service's running sums. Change them in the transaction that changes what they sum."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from demur.store.tables import totals


class Totals(NamedTuple):
    waiting: int  # Cases in the queue that have no label.
    expired: int
    lost: int
    input_bytes: int
    answer_bytes: int  # Of the plain answers in the log.
    events: int  # The number of the last.


_COLUMNS = [totals.c[name] for name in Totals._fields]


def read_totals(connection: Connection, name: str) -> Totals:
    return Totals(*connection.execute(select(*_COLUMNS).where(totals.c.name == name)).one())


def add_to_totals(connection: Connection, name: str, **changes: int) -> None:
    if sums := {key: totals.c[key] + change for key, change in changes.items() if change}:
        connection.execute(totals.update().where(totals.c.name == name).values(sums))
