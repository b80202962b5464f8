"""The labels that people give. A correction adds to a decision's history, and erases nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from zlib import crc32

from sqlalchemy import Connection, Row, bindparam, exists, func, select

from demur.base.errors import AmbiguousIdError, InputError, UnknownDecisionError, suggestion
from demur.contract.decision_ids import earliest_id, is_plain_answer
from demur.contract.review import CaseState, CurrentLabel, Feedback
from demur.store.database import Database, by_decision, rows_with
from demur.store.events import add_events
from demur.store.opinions import History, read_histories
from demur.store.queue import Queue
from demur.store.retention import Retention
from demur.store.tables import (
    added_classes,
    claims,
    decisions,
    is_case,
    label_history,
    labels,
    queue,
    storable,
)

_CASE_ID = func.coalesce(decisions.c.repeat_of, decisions.c.decision_id)
_FACTS = (
    *decisions.c["decision_id", "id", "input_hash", "prediction", "lost"],
    _CASE_ID.label("case_id"),
    is_case.label("is_case"),
)


class NotWrittenError(UnknownDecisionError):
    """Another worker may be about to write the decision."""


class Labels:
    def __init__(
        self,
        database: Database,
        name: str,
        retention: Retention,
        second_opinion: float,
        max_added_classes: int,
    ) -> None:
        self._database = database
        self._name = name
        self._retention = retention
        self._second_opinion = second_opinion
        self._max_added_classes = max_added_classes
        self._queue = Queue(database, name)

    def add(
        self, by_place: Mapping[str, Feedback], classes: Sequence[str], unsettled: datetime | None
    ) -> int:
        """Store all or none, and return how many decisions the items name.

        A place is how a message points to its item, such as `items.3.`. `classes` are the model's.
        Raises NotWrittenError if the log lacks a decision that was made after `unsettled`.
        """
        now = datetime.now(UTC)
        with self._database.exclusive() as connection:
            self._check_classes(connection, by_place, classes)
            named = self._find(connection, by_place, unsettled)
            cases = {case for each in named.values() for case in each.values()}
            histories = read_histories(connection, self._name, cases)
            before = {case: _outcome(histories[case]) for case in cases}
            queued = by_decision(connection, self._name, queue.c.has_input, cases)
            # A claim that has lapsed counts too, or a late label would replace another's.
            claimed = list(rows_with(connection, self._name, claims.c.decision_id, cases))
            given = {(row.decision_id, row.reviewer) for row in claimed if not row.skipped}
            asked = {(row.decision_id, row.reviewer) for row in claimed if row.assisted}
            changed: dict[str, History] = {}
            for place, item in by_place.items():
                for case in dict.fromkeys(named[place].values()):
                    turn = case, item.reviewer
                    has_turn = bool(item.reviewer) and (case in queued or turn in given)
                    if histories[case].add(item, now, has_turn=has_turn, has_asked=turn in asked):
                        changed[case] = histories[case]
            if changed:
                self._write(connection, changed, before, classes)
        return len({decision_id for each in named.values() for decision_id in each})

    def current(self, decision_id: str, unsettled: datetime) -> CurrentLabel:
        """A case that was made after `unsettled` may have yet to be written."""
        is_waiting = exists().where(
            queue.c.name == self._name,
            queue.c.decision_id == _CASE_ID,
            queue.c.decision_id > earliest_id(self._retention.kept_since()),
        )
        key = {"name": self._name, "decision_id": decision_id}
        query = select(is_case.label("is_case"), decisions.c.lost, is_waiting.label("is_waiting"))
        with self._database.transaction() as connection:
            # In this order, or a case that is labelled between the two would seem to have expired.
            row = connection.execute(query.select_from(decisions).filter_by(**key)).first()
            label = connection.scalar(select(labels.c.label).filter_by(**key))
        state: CaseState
        if label is not None:
            state = "labelled"
        elif row and row.lost:
            state = "lost"
        elif row and row.is_case:
            state = "pending" if row.is_waiting else "expired"
        elif row or is_plain_answer(self._name, decision_id):
            state = "none"
        elif decision_id < earliest_id(self._retention.labels_since()):
            state = "expired"
        else:
            state = "pending" if decision_id > earliest_id(unsettled) else "lost"
        return CurrentLabel(label=label, state=state)

    def classes(self, models_own: Sequence[str]) -> list[str]:
        with self._database.transaction() as connection:
            return list(dict.fromkeys([*models_own, *self._added(connection)]))

    def _added(self, connection: Connection) -> list[str]:
        query = select(added_classes.c.label).filter_by(name=self._name).order_by("time", "label")
        return list(connection.scalars(query))

    def _check_classes(
        self, connection: Connection, by_place: Mapping[str, Feedback], classes: Sequence[str]
    ) -> None:
        known = dict.fromkeys([*classes, *self._added(connection)])
        for place, item in by_place.items():
            if item.label is None or item.label in known:
                continue
            if not item.new_class:
                hint = suggestion(item.label, known)
                raise InputError(
                    f"{place}label: not a class; add new_class if that is meant, or {hint}"
                )
            if len(known) - len(classes) >= self._max_added_classes:
                raise InputError(
                    f"{place}label: no more than {self._max_added_classes} classes can be added "
                    "(DEMUR_MAX_ADDED_CLASSES)"
                )
            known[item.label] = None

    def _find(
        self, connection: Connection, by_place: Mapping[str, Feedback], unsettled: datetime | None
    ) -> dict[str, dict[str, str]]:
        """For each place, the decisions that its item names, each with the case that it is."""
        items = by_place.values()
        decision_ids = [item.decision_id for item in items if item.decision_id]
        found = rows_with(connection, self._name, decisions.c.decision_id, decision_ids, *_FACTS)
        case_of = {row.decision_id: row.case_id for row in found}
        by_id = defaultdict(list)
        ids = [storable(item.id) for item in items if item.id]
        for row in rows_with(connection, self._name, decisions.c.id, ids, *_FACTS):
            by_id[row.id].append(row)

        named = {}
        for place, item in by_place.items():
            if id := item.decision_id:
                if id not in case_of:
                    self._check_unlogged(id, place, unsettled)
                named[place] = {id: case_of.get(id, id)}
                continue
            rows = by_id[storable(item.id or "")]
            if not rows:
                raise NotWrittenError(f"{place}id: no decision in the log has this id")
            if len({row.input_hash for row in rows}) > 1:
                raise AmbiguousIdError(
                    f"{place}id: it was sent with different inputs; label one by its decision_id"
                )
            named[place] = {row.decision_id: row.case_id for row in rows}
        return named

    def _check_unlogged(self, decision_id: str, place: str, unsettled: datetime | None) -> None:
        """A label is taken for a decision that may still come, as after an outage."""
        if unsettled and decision_id > earliest_id(unsettled):
            raise NotWrittenError(f"{place}decision_id: it has yet to be written")
        if decision_id < earliest_id(self._retention.kept_since()):
            is_plain = is_plain_answer(self._name, decision_id)
            days = self._retention.days if is_plain else self._retention.label_days
            raise UnknownDecisionError(
                f"{place}decision_id: it is not in the log; its kind is kept for {days:g} days"
            )

    def _write(
        self,
        connection: Connection,
        histories: Mapping[str, History],
        before: Mapping[str, tuple[str | None, str | None]],
        classes: Collection[str],
    ) -> None:
        """Store the histories of these cases, and all that follows from them."""
        entries = [
            {"name": self._name, "decision_id": case, **vars(entry)}
            for case, history in histories.items()
            for entry in history
        ]
        connection.execute(self._database.upsert(label_history, "taken_back"), entries)

        members: dict[str, dict[str, str | None]] = {case: {case: None} for case in histories}
        waiting: dict[str, list[str]] = {}
        since = earliest_id(self._retention.kept_since())
        for column in (decisions.c.decision_id, decisions.c.repeat_of):
            for row in rows_with(connection, self._name, column, histories, *_FACTS):
                members[row.case_id][row.decision_id] = row.id
                may_wait = row.is_case and not row.lost and row.decision_id > since
                history = histories[row.case_id]
                if row.decision_id == row.case_id and may_wait and self._is_open(row, history):
                    waiting[row.case_id] = [entry.reviewer or "" for entry in history.reviews]
        last_entries = {case: history[-1] for case, history in histories.items()}
        self._queue.settle(connection, last_entries, waiting)

        rows, bare, news = [], [], []
        for case, history in histories.items():
            for decision_id, id in members[case].items():
                if summary := _summary(history, classes):
                    rows.append({"name": self._name, "decision_id": decision_id, **summary})
                else:
                    bare.append({"id": decision_id})
                if _outcome(history) != before[case]:
                    news.append(history.feed_entry(decision_id, id, history[-1].time))
        if rows:
            connection.execute(self._database.upsert(labels), rows)
        if bare:
            ours = labels.c.name == self._name, labels.c.decision_id == bindparam("id")
            connection.execute(labels.delete().where(*ours), bare)
        add_events(connection, self._name, "case.labelled", news)
        self._update_added(connection, {row["new_class"] for row in rows} - {None})

    def _is_open(self, case: Row[Any], history: History) -> bool:
        if not history.reviews:
            return True
        is_drawn = crc32(case.decision_id[:24].encode()) < self._second_opinion * 2**32
        return self._second_opinion > 0 and history.wants_another_opinion(
            is_drawn=is_drawn, answer=case.prediction
        )

    def _update_added(self, connection: Connection, in_use: Collection[object]) -> None:
        """A class is offered for as long as it stands for some decision."""
        now = datetime.now(UTC)
        if rows := [{"name": self._name, "label": label, "time": now} for label in in_use]:
            connection.execute(self._database.upsert(added_classes, "label"), rows)
        stands = exists().where(
            labels.c.name == added_classes.c.name, labels.c.new_class == added_classes.c.label
        )
        connection.execute(added_classes.delete().filter_by(name=self._name).where(~stands))


def _outcome(history: History) -> tuple[str | None, str | None]:
    standing, reviewed = history.standing, history.reviewed
    return standing.label if standing else None, reviewed.label if reviewed else None


def _summary(history: History, classes: Collection[str]) -> dict[str, object] | None:
    standing, review = history.standing, history.reviewed
    if standing is None:
        return None
    return {
        "label": standing.label,
        "time": standing.time,
        "reviewed": review.label if review else None,
        "assisted": review.assisted if review else None,
        "new_class": None if standing.label in classes else standing.label,
    }
