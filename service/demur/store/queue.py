"""The reviewers' queue: what waits, and who has it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, bindparam, exists, func, select

from demur.contract.decision_ids import earliest_id, time_of
from demur.contract.review import Case, NextCase
from demur.store.database import Database, by_decision
from demur.store.opinions import Entry
from demur.store.tables import claims, decisions, has_opinion, inputs, queue
from demur.store.totals import add_to_totals, read_totals

CLAIM_TIME = timedelta(minutes=5)
SKIP_TIME = timedelta(hours=1)
_MOST_HELD = 2  # The case on the screen, and one loaded ahead.

_ID = queue.c.decision_id


class Queue:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name
        self._ours = queue.c.name == name

    def claim(
        self, reviewer: str, holding: Sequence[str], skip: str | None, since: datetime
    ) -> NextCase:
        """Give the reviewer a case that they hold already, or else the oldest that is free.

        Cases with no kept input come last. The reply's classes are left to the caller.
        """
        is_live = (claims.c.name == self._name) & (claims.c.until > datetime.now(UTC))
        is_theirs = claims.c.reviewer == reviewer
        is_held_by_another = ~is_theirs & ~claims.c.skipped
        was_skipped = is_theirs & claims.c.skipped
        is_barred = exists().where(
            is_live, claims.c.decision_id == _ID, is_held_by_another | was_skipped
        )
        first, second = queue.c.first_reviewer, queue.c.second_reviewer
        is_new_to_them = first.is_distinct_from(reviewer) & second.is_distinct_from(reviewer)
        free = select(_ID).where(self._ours, is_new_to_them, ~is_barred)
        others = free.where(_ID.not_in(holding)).order_by(_ID).limit(1)
        waiting = others.where(earliest_id(since) < _ID)
        theirs = select(claims.c.decision_id).where(is_live, is_theirs, ~claims.c.skipped)
        second_opinions = select(func.count()).where(self._ours, has_opinion, is_new_to_them)

        with self._database.exclusive() as connection:
            if skip:
                self._mark(connection, [skip], reviewer, skipped=True)
            held = list(connection.scalars(free.where(_ID.in_(holding)))) if holding else []
            found = None
            if len(held) < _MOST_HELD:
                found = (
                    connection.scalar(others.where(_ID.in_(connection.scalars(theirs).all())))
                    or connection.scalar(waiting.where(queue.c.has_input))
                    or connection.scalar(waiting.where(~queue.c.has_input))
                )
            self._mark(connection, [*held, found] if found else held, reviewer)
            case = self._case(connection, found, reviewer) if found else None
            unlabelled = read_totals(connection, self._name).waiting
        with self._database.transaction() as connection:
            remaining = unlabelled + connection.execute(second_opinions).scalar_one()
        return NextCase(case=case, held=held, remaining=remaining, classes=[])

    def record_asking(self, decision_id: str, reviewer: str) -> None:
        """Their label will be `assisted`. If they have no claim, a lapsed skip carries the mark."""
        key = {"name": self._name, "decision_id": decision_id, "reviewer": reviewer}
        mark = {"skipped": True, "until": datetime.now(UTC), "assisted": True}
        with self._database.exclusive() as connection:
            connection.execute(self._database.upsert(claims, "assisted"), key | mark)

    def settle(
        self,
        connection: Connection,
        last_entries: Mapping[str, Entry],
        waiting: Mapping[str, Sequence[str]],
    ) -> None:
        """Follow up new labels. `waiting` has the cases still open, with who has had their say."""
        before = by_decision(connection, self._name, queue.c.first_reviewer, last_entries)
        were_unlabelled = sum(reviewer is None for reviewer in before.values())
        are_unlabelled = sum(not reviewers for reviewers in waiting.values())
        add_to_totals(connection, self._name, waiting=are_unlabelled - were_unlabelled)

        done = [{"id": case, "who": entry.reviewer} for case, entry in last_entries.items()]
        connection.execute(queue.delete().where(self._ours, bindparam("id") == _ID), done)
        theirs = claims.c.decision_id == bindparam("id"), claims.c.reviewer == bindparam("who")
        connection.execute(claims.delete().filter_by(name=self._name).where(*theirs), done)

        kept = by_decision(connection, self._name, inputs.c.media_type, waiting)
        rows = []
        for case, reviewers in waiting.items():
            first, second, *_ = *reviewers, None, None
            rows.append((self._name, case, kept.get(case) is not None, first, second))
            entry = last_entries[case]
            if entry.label is None and entry.reviewer:
                self._take_back(connection, case, entry.reviewer)
        self._database.insert(connection, queue, rows)

    def _take_back(self, connection: Connection, case: str, reviewer: str) -> None:
        """After an undo the case is theirs again, unless another reviewer has it by now."""
        is_held = exists().where(
            claims.c.name == self._name,
            claims.c.decision_id == case,
            claims.c.until > datetime.now(UTC),
            ~claims.c.skipped,
        )
        if not connection.scalar(select(is_held)):
            self._mark(connection, [case], reviewer)

    def _case(self, connection: Connection, decision_id: str, reviewer: str) -> Case:
        key = {"name": self._name, "decision_id": decision_id}
        return Case(
            decision_id=decision_id,
            id=connection.scalar(select(decisions.c.id).filter_by(**key)),
            time=time_of(decision_id),
            assisted=connection.execute(
                select(claims.c.assisted).filter_by(**key, reviewer=reviewer)
            ).scalar_one(),
        )

    def _mark(
        self, connection: Connection, ids: Sequence[str], reviewer: str, *, skipped: bool = False
    ) -> None:
        until = datetime.now(UTC) + (SKIP_TIME if skipped else CLAIM_TIME)
        row = {"name": self._name, "reviewer": reviewer, "skipped": skipped, "until": until}
        if ids:
            upsert = self._database.upsert(claims, "skipped", "until")
            connection.execute(upsert, [row | {"decision_id": id} for id in ids])
