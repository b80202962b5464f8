"""Referrals and audits: stored whole, counted, and read back with their labels."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, exists, func, select

from demur.contract.decision_ids import earliest_id, time_of
from demur.contract.quality import Backlog
from demur.inputs.kind import KeptInput
from demur.selection.reviewed import LoggedCase
from demur.store.database import Database, rows_with
from demur.store.decisions import DecisionRow
from demur.store.events import Events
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
        self._logged = select().select_from(with_labels).where(decisions.c.name == name)

    def add(
        self, cases: Sequence[NewCase], since: datetime, dropped: int, *, are_told: bool
    ) -> set[str]:
        """Log and queue the cases, and return the ids of those that found no room.

        Safe to repeat. `since` is the time of the oldest case that has not expired, and `dropped`
        counts others that were lost on the way here. If no caller has been told of these yet, none
        can have a label.
        """
        name, insert = self._name, self._database.insert
        size = sum(_RECORD_BYTES + case.input_bytes for case in cases)
        has_room = self._database.has_room(size, share=1 / 8)
        with self._database.exclusive() as connection:
            if not has_room:
                add_to_totals(connection, name, lost=len(cases) + dropped)
                return {case.row.decision_id for case in cases}
            first = self._originals(connection, cases, since)
            is_labelled = self._labelled_ahead(connection, cases) if are_told else {}
            room = (self._max_input_bytes or 0) - read_totals(connection, name).input_bytes
            rows: list[tuple[object, ...]] = []
            kept, waiting, repeats, lost = [], [], [], set()
            for row, key, input in cases:
                id = row.decision_id
                if key in first and id not in is_labelled:
                    rows.append((*row, None, first[key], None))
                    repeats.append((row, first[key]))
                elif self._max_input_bytes and (input is None or len(input.content) > room):
                    rows.append((*row, None, None, True))
                    lost.add(id)
                else:
                    rows.append((*row, key, None, None))
                    if key:
                        first[key] = id
                    if input:
                        kept.append((name, id, len(input.content), *input))
                        room -= len(input.content)
                    if not is_labelled.get(id):
                        waiting.append((name, id, input is not None))
            if not insert(connection, decisions, rows):
                return lost  # An earlier try has stored them.
            if insert(connection, inputs, kept) < len(kept):
                kept, waiting = self._without_erased(connection, kept, waiting)
            add_to_totals(
                connection,
                name,
                waiting=insert(connection, queue, waiting),
                input_bytes=sum(size for _, _, size, *_ in kept),
                lost=len(lost) + dropped,
            )
            if repeats:
                self._share_labels(connection, repeats)
        return lost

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
            within = self._logged.where(max(start, earliest_id(since)) <= _ID)
            within = within.where(earliest_id(until) > _ID)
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
            is_unaudited = {
                change.version: not change.policy.get("audit_rate")
                and (
                    change.effective["expected_coverage"] > 0
                    or connection.scalar(
                        answers.where(decisions.c.policy_version == change.version)
                    )
                    is not None
                )
                for change in connection.execute(
                    select(policy_changes).filter_by(name=self._name)
                ).all()
            }
        return [LoggedCase._make((*row[:-1], is_unaudited.get(row[-1], True))) for row in rows]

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

    def _labelled_ahead(self, connection: Connection, cases: Sequence[NewCase]) -> dict[str, bool]:
        """The cases whose label has overtaken them, and whether it is more than a complaint."""
        id = labels.c.decision_id
        query = select(id, labels.c.reviewed.is_not(None)).where(labels.c.name == self._name)
        ids = [case.row.decision_id for case in cases]
        return {row[0]: row[1] for row in rows_with(connection, query, id, ids)}

    def _without_erased(
        self, connection: Connection, kept: list[Any], waiting: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        id = inputs.c.decision_id
        query = select(id).where(inputs.c.name == self._name, ~is_kept)
        erased = {row[0] for row in rows_with(connection, query, id, [row[1] for row in kept])}
        return (
            [row for row in kept if row[1] not in erased],
            [(name, id, has_input and id not in erased) for name, id, has_input in waiting],
        )

    def _share_labels(
        self, connection: Connection, repeats: Sequence[tuple[DecisionRow, str]]
    ) -> None:
        """A repeat of a case that is labelled already has its label at once."""
        query = select(labels).filter_by(name=self._name)
        found = rows_with(connection, query, labels.c.decision_id, [case for _, case in repeats])
        standing: dict[str, Row[Any]] = {row.decision_id: row for row in found}
        histories = read_histories(connection, self._name, standing)
        rows, news = [], []
        for row, case in repeats:
            if entry := histories[case].standing:
                rows.append(standing[case]._asdict() | {"decision_id": row.decision_id})
                news.append(
                    {"decision_id": row.decision_id, "id": row.id, "label": entry.label}
                    | {"reviewer": entry.reviewer, "time": datetime.now(UTC)}
                )
        if rows:
            connection.execute(labels.insert(), rows)
            Events(self._database, self._name).add(connection, "case.labelled", news)
