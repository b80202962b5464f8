"""One service's running sums. Change them in the transaction that changes what they sum."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from demur.store.tables import totals


class Totals(NamedTuple):
    waiting: int  # Cases in the queue that have no label.
    expired: int
    lost: int
    input_bytes: int
    answer_bytes: int  # Of the plain answers in the log.
    events: int  # The number of the last.


# Built once, since callers wait for them.
_OURS = totals.c.name == bindparam("service")
_READ = select(*totals.c[Totals._fields]).where(_OURS)
_ADD = totals.update().where(_OURS)
_ADD = _ADD.values({key: totals.c[key] + bindparam(f"more_{key}") for key in Totals._fields})


def read_totals(connection: Connection, name: str) -> Totals:
    return Totals(*connection.execute(_READ, {"service": name}).one())


def add_to_totals(connection: Connection, name: str, **changes: int) -> None:
    if any(changes.values()):
        more = {f"more_{key}": changes.get(key, 0) for key in Totals._fields}
        connection.execute(_ADD, {"service": name, **more})
