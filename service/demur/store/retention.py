"""Delete what is past its time, under every name in the database, and answers past their room.

Inputs, plain answers and a case's place in the queue last for the short period. Referrals, audits
and whatever has had a label last for the long one.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, exists, func, select

from demur.contract.decision_ids import earliest_id, time_of
from demur.store.database import MAX_ROWS, Database, rows_with
from demur.store.decisions import answer_bytes
from demur.store.events import add_events
from demur.store.tables import (
    claims,
    decisions,
    events,
    guards,
    inputs,
    is_case,
    label_history,
    labels,
    of_decision,
    queue,
    starts,
    webhooks,
)
from demur.store.totals import add_to_totals, read_totals

_FEW_INPUTS = 100  # They may be large.
_LAPSED_CLAIM_DAYS = 7  # For a page that sends its labels when it is opened again.
_ABANDONED_WEBHOOK_DAYS = 30
_LEAST_EVENT_DAYS = 1
_LATEST_WRITE = timedelta(hours=1)  # Behind its decision, as after an outage.

_ID = decisions.c.decision_id


class Retention:
    """Each name's periods are stored, so that its rows still expire once nothing serves it."""

    def __init__(self, database: Database, name: str, days: float, label_days: float) -> None:
        self._database = database
        self._name = name
        self.days = min(days, label_days)
        self.label_days = label_days
        # By name, where the search for plain answers resumes, past the cases that stay.
        self._searched: dict[str, str] = {}

    def kept_since(self) -> datetime:
        return _days_ago(self.days)

    def labels_since(self) -> datetime:
        return _days_ago(self.label_days)

    def store(self) -> None:
        periods = {"retention_days": self.days, "label_retention_days": self.label_days}
        with self._database.exclusive() as connection:
            connection.execute(starts.update().filter_by(name=self._name).values(periods))

    def expire(self) -> bool:
        """Delete a batch of old rows of each kind, and return whether any batch was full."""
        query = select(*starts.c["name", "retention_days", "label_retention_days"])
        with self._database.transaction() as connection:
            stored = connection.execute(query.where(starts.c.retention_days > 0)).all()
        periods = {name: rest for name, *rest in stored}
        periods[self._name] = [self.days, self.label_days]
        has_more = False
        for name, (days, label_days) in periods.items():
            long_ago, short_ago = _days_ago(label_days), _days_ago(days)
            has_more |= self._drop_answers(name, earliest_id(short_ago)) >= MAX_ROWS
            with self._database.exclusive() as connection:
                # The queue first, since it tells the callers' ids from the log.
                is_behind = self._end_wait(connection, name, short_ago)
                has_more |= is_behind or self._drop_records(connection, name, long_ago)
        return has_more

    def make_room(self, max_answer_bytes: int, missing_bytes: int) -> int:
        """Delete a few of the oldest plain answers if they take too much, and return how many."""
        with self._database.transaction() as connection:
            excess = read_totals(connection, self._name).answer_bytes - max_answer_bytes
        wanted = max(excess, missing_bytes)
        if wanted <= 0:
            return 0
        return self._drop_answers(self._name, earliest_id(datetime.now(UTC)), wanted)

    def _drop_answers(self, name: str, before: str, wanted_bytes: float = float("inf")) -> int:
        was_labelled = exists().where(of_decision(label_history))
        are_plain = (decisions.c.name == name, ~is_case, ~was_labelled)
        oldest = select(_ID, answer_bytes).where(*are_plain).order_by(_ID).limit(MAX_ROWS)
        oldest = oldest.where(self._searched.get(name, "") < _ID, before > _ID)
        with self._database.transaction() as connection:  # It may be long, so it holds no lock.
            found = connection.execute(oldest).all()
        freed = accumulate((size for _, size in found), initial=0)
        ids = [row[0] for row, total in zip(found, freed, strict=False) if total < wanted_bytes]
        if ids:
            with self._database.exclusive() as connection:
                delete = decisions.delete().where(*are_plain, _ID.in_(ids))
                sizes = connection.scalars(delete.returning(answer_bytes)).all()
                add_to_totals(connection, name, answer_bytes=-sum(sizes))
        settled = earliest_id(datetime.now(UTC) - _LATEST_WRITE)
        reached = min(ids[-1] if ids else before, settled)
        self._searched[name] = max(reached, self._searched.get(name, ""))
        return len(ids)

    def _end_wait(self, connection: Connection, name: str, before: datetime) -> bool:
        """Delete old inputs, and give up on the cases that still wait."""
        sizes = _delete(connection, inputs, name, before, inputs.c.size, most=_FEW_INPUTS)
        ended = _delete(connection, queue, name, before, queue.c.first_reviewer)
        expired = [id for id, reviewer in ended if reviewer is None]
        add_to_totals(
            connection,
            name,
            input_bytes=-sum(size for _, size in sizes),
            waiting=-len(expired),
            expired=len(expired),
        )
        if expired and connection.scalar(select(webhooks.c.name).filter_by(name=name)):
            news = [
                {"decision_id": row.decision_id, "id": row.id, "time": time_of(row.decision_id)}
                for column in (_ID, decisions.c.repeat_of)
                for row in rows_with(connection, name, column, expired)
            ]
            add_events(connection, name, "case.expired", news)
        return len(sizes) >= _FEW_INPUTS or len(ended) >= MAX_ROWS

    def _drop_records(self, connection: Connection, name: str, before: datetime) -> bool:
        kind = decisions.c["reason", "audit_probability"]
        gone = _delete(connection, decisions, name, before, answer_bytes, *kind)
        freed = sum(size for _, size, reason, audit in gone if reason is None and audit is None)
        add_to_totals(connection, name, answer_bytes=-freed)
        deleted = len(gone)
        for table in (labels, label_history):
            deleted += len(_delete(connection, table, name, before))

        lapsed = claims.c.until < _days_ago(_LAPSED_CLAIM_DAYS)
        connection.execute(claims.delete().filter_by(name=name).where(lapsed))
        # The newest rule of that time may have made decisions that are still here.
        old_rule = select(func.max(guards.c.number)).filter_by(name=name)
        last = connection.scalar(old_rule.where(guards.c.time < before)) or 0
        unused = guards.c.number.between(1, last - 1) & guards.c.change.is_(None)
        connection.execute(guards.delete().filter_by(name=name).where(unused))
        deleted += _drop_events(connection, name, min(before, _days_ago(_LEAST_EVENT_DAYS)))
        return deleted >= MAX_ROWS


def _drop_events(connection: Connection, name: str, before: datetime) -> int:
    """Not those that a webhook has yet to deliver, while any service still tries."""
    abandoned = webhooks.c.until < _days_ago(_ABANDONED_WEBHOOK_DAYS)
    connection.execute(webhooks.delete().filter_by(name=name).where(abandoned))
    delivered = connection.scalar(select(webhooks.c.delivered).filter_by(name=name))
    number = events.c.number
    first = connection.scalar(select(func.min(number)).filter_by(name=name)) or 0
    last = first + MAX_ROWS if delivered is None else min(first + MAX_ROWS, delivered)
    old = events.delete().filter_by(name=name).where(number <= last)
    return connection.execute(old.where(events.c.time < before)).rowcount


def _delete(
    connection: Connection,
    table: Table,
    name: str,
    before: datetime,
    *values: ColumnElement[Any],
    most: int = MAX_ROWS,
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Delete the rows of a few old decisions, and return the id and some values of each.

    No value may test for null, which RETURNING gets wrong in some releases of SQLite.
    """
    theirs, id = table.c.name == name, table.c.decision_id
    few = select(id).where(theirs, id < earliest_id(before)).order_by(id).limit(most)
    delete = table.delete().where(theirs, id.in_(few))
    return connection.execute(delete.returning(id, *values)).all()


def _days_ago(days: float) -> datetime:
    return datetime.now(UTC) - timedelta(days=days)
