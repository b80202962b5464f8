"""Referrals and audits: stored whole, counted, and read back with their labels."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from demur.contract.decision_ids import earliest_id, time_of
from demur.contract.quality import Backlog
from demur.inputs.kind import KeptInput
from demur.selection.reviewed import LoggedCase
from demur.store.database import Database, by_decision, rows_with
from demur.store.decisions import DecisionRow
from demur.store.events import add_events
from demur.store.opinions import read_histories
from demur.store.tables import (
    decisions,
    has_opinion,
    inputs,
    is_case,
    is_kept,
    is_referred,
    is_repeat,
    labels,
    of_decision,
    policy_changes,
    queue,
    with_labels,
)
from demur.store.totals import add_to_totals, read_totals

_ID = decisions.c.decision_id
_HAS_INPUT = exists().where(of_decision(inputs), is_kept)
_ORIGINALS = (
    select(
        decisions.c.repeat_key, _ID, (_HAS_INPUT | labels.c.label.is_not(None)).label("is_whole")
    )
    .select_from(with_labels)
    .where(decisions.c.name == bindparam("name"), decisions.c.repeat_key.in_(bindparam("keys")))
)
_NEARLY_FULL = 0.95
_RECORD_BYTES = 1000  # About, with its indexes.


class NewCase(NamedTuple):
    row: DecisionRow
    repeat_key: str | None  # If the caller gave an id.
    input: KeptInput | None

    @property
    def input_bytes(self) -> int:
        return len(self.input.content) if self.input else 0


class Cases:
    def __init__(self, database: Database, name: str, max_input_bytes: int | None) -> None:
        """With no `max_input_bytes`, no input is kept."""
        self._database = database
        self._name = name
        self._max_input_bytes = max_input_bytes

    def add(
        self, cases: Sequence[NewCase], since: datetime, dropped: int, is_late: bool
    ) -> set[str]:
        """Log and queue the cases, and return the ids of those that found no room.

        `since` is the time of the oldest case that has not expired, and `dropped` counts others
        that were lost on the way here. A write `is_late` if something may have overtaken it: an
        earlier try, or a label or an erasure from a caller who has had the reply.
        """
        name, insert = self._name, self._database.insert
        size = sum(_RECORD_BYTES + case.input_bytes for case in cases)
        has_room = self._database.has_room(size, share=1 / 8)
        with self._database.exclusive() as connection:
            if not has_room:
                add_to_totals(connection, name, lost=len(cases) + dropped)
                return {case.row.decision_id for case in cases}
            late = [case.row.decision_id for case in cases] if is_late else []
            logged = by_decision(connection, name, decisions.c.lost, late)
            reviewed = by_decision(connection, name, labels.c.reviewed, late)
            erased = by_decision(connection, name, inputs.c.size, late)
            first = self._originals(connection, cases, since)
            room = (self._max_input_bytes or 0) - read_totals(connection, name).input_bytes
            rows: list[tuple[object, ...]] = []
            kept, waiting, repeats, lost = [], [], [], set()
            for row, key, input in cases:
                id = row.decision_id
                if id in logged:
                    continue
                if id in erased:
                    key = input = None
                elif key in first and id not in reviewed:
                    rows.append((*row, None, first[key], None))
                    repeats.append((row, first[key]))
                    continue
                elif self._max_input_bytes and (input is None or len(input.content) > room):
                    rows.append((*row, None, None, True))
                    lost.add(id)
                    continue
                rows.append((*row, key, None, None))
                if key:
                    first[key] = id
                if input:
                    kept.append((name, id, len(input.content), *input))
                    room -= len(input.content)
                if reviewed.get(id) is None:
                    waiting.append((name, id, input is not None))
            if insert(connection, decisions, rows):  # Unless a later try has stored them.
                insert(connection, inputs, kept)
                add_to_totals(
                    connection,
                    name,
                    waiting=insert(connection, queue, waiting),
                    input_bytes=sum(size for _, _, size, *_ in kept),
                    lost=len(lost) + dropped,
                )
                if repeats:
                    self._share_labels(connection, repeats)
        return lost | {id for id, was_lost in logged.items() if was_lost}

    def backlog(self, since: datetime) -> Backlog:
        oldest = select(queue.c.decision_id).filter_by(name=self._name).order_by("decision_id")
        oldest = oldest.where(queue.c.decision_id > earliest_id(since), ~has_opinion).limit(1)
        with self._database.transaction() as connection:
            totals, id = read_totals(connection, self._name), connection.scalar(oldest)
        limit = self._max_input_bytes
        return Backlog(
            cases=totals.waiting,
            oldest=time_of(id) if id else None,
            expired=totals.expired,
            lost=totals.lost,
            is_full=limit is not None and totals.input_bytes > _NEARLY_FULL * limit,
        )

    def between(self, since: datetime, until: datetime) -> list[LoggedCase]:
        """Every case of that time but repeats, from the first kept input on, oldest first."""
        first_kept = select(func.min(inputs.c.decision_id)).where(inputs.c.name == self._name)
        with self._database.transaction() as connection:
            start = connection.scalar(first_kept)
            if start is None:
                return []
            within = select().select_from(with_labels).where(decisions.c.name == self._name)
            within = within.where(max(start, earliest_id(since)) <= _ID, earliest_id(until) > _ID)
            query = within.add_columns(
                *decisions.c["decision_id", "id", "model_version", "best_candidate"],
                decisions.c.audit_probability,
                labels.c.label,
                labels.c.reviewed.is_not(None),
                _HAS_INPUT,
                decisions.c.policy_version,
            )
            rows = connection.execute(query.where(is_case, ~is_repeat).order_by(_ID)).all()
            answers = within.add_columns(_ID).where(~is_referred).limit(1)
            audited = set()  # Policies under which each answer, if any, had a chance of an audit.
            changes = select(policy_changes).filter_by(name=self._name)
            for change in connection.execute(changes).all():
                its_answers = answers.where(decisions.c.policy_version == change.version)
                is_to_answer = change.effective["expected_coverage"] > 0
                has_audits = change.policy.get("audit_rate")
                if has_audits or not (is_to_answer or connection.scalar(its_answers)):
                    audited.add(change.version)
        return [LoggedCase._make((*fields, version not in audited)) for *fields, version in rows]

    def _originals(
        self, connection: Connection, cases: Sequence[NewCase], since: datetime
    ) -> dict[str | None, str]:
        """By repeat key, the earlier cases that have a label or can still get one."""
        keys = [case.repeat_key for case in cases if case.repeat_key]
        found = connection.execute(_ORIGINALS, {"name": self._name, "keys": keys}) if keys else ()
        return {
            row.repeat_key: row.decision_id
            for row in found
            if row.decision_id > earliest_id(since) and (row.is_whole or not self._max_input_bytes)
        }

    def _share_labels(
        self, connection: Connection, repeats: Sequence[tuple[DecisionRow, str]]
    ) -> None:
        """A repeat of a case that is labelled already has its label at once."""
        cases, now = [case for _, case in repeats], datetime.now(UTC)
        found = rows_with(connection, self._name, labels.c.decision_id, cases)
        standing = {row.decision_id: row._asdict() for row in found}
        histories = read_histories(connection, self._name, standing)
        rows, news = [], []
        for row, case in repeats:
            if case in standing:
                rows.append(standing[case] | {"decision_id": row.decision_id})
                news.append(histories[case].feed_entry(row.decision_id, row.id, now))
        if rows:
            connection.execute(labels.insert(), rows)
            add_events(connection, self._name, "case.labelled", news)
