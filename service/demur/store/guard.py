"""The guard's evidence, and its state, which all workers and replicas share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from sqlalchemy import ColumnElement, Row, Select, exists, func, select

from demur.contract.policy import PolicyChange
from demur.contract.promise import Promise
from demur.selection.guard_evidence import (
    NEWEST_CASES,
    NEWEST_DECISIONS,
    UNLABELLED,
    WINDOW_AUDITS,
    WINDOW_CASES,
    Evidence,
)
from demur.selection.guard_state import GuardState
from demur.selection.rule import Rule
from demur.selection.scores import Scores, shared_doubt
from demur.store.database import Database
from demur.store.events import add_events
from demur.store.tables import (
    decisions,
    guards,
    is_audited,
    is_case,
    is_repeat,
    labels,
    of_decision,
    with_labels,
)
from demur.store.totals import read_totals

_STANDING = 0  # Its row's number. The rules that decisions name are numbered from 1.

_Rows = Sequence[Row[*tuple[Any, ...]]]


@dataclass(frozen=True)
class Progress:
    """How far the log has got. While this stays the same, so does the evidence."""

    event: int
    decision_id: str | None


class Standing(BaseModel):
    """The result of the last look at the evidence."""

    turn: int  # Counts the looks.
    progress: Progress
    model_version: str
    policy_version: int
    guard: GuardState
    number: int  # Of the rule, or 0 before there has been one.
    promise: Promise
    cleared: str | None = None  # A model that recent cases have cleared of this one's trouble.


class Guards:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name
        self._state = select(guards.c.state).filter_by(name=name, number=_STANDING)

    def poll(self, known: Standing | None) -> tuple[Standing | None, Progress]:
        """Return the standing, which is `known` itself unless it has changed."""
        newest = select(func.max(decisions.c.decision_id)).where(decisions.c.name == self._name)
        with self._database.transaction() as connection:
            event = read_totals(connection, self._name).events
            progress = Progress(event, connection.scalar(newest))
            stored = connection.scalar(self._state)
        if stored and known and stored["turn"] == known.turn:
            return known, progress
        return Standing.model_validate(stored) if stored else None, progress

    def save(
        self, standing: Standing, *, is_new_rule: bool = False, change: PolicyChange | None = None
    ) -> bool:
        """Return False, and store nothing, if another process has taken this turn."""
        row = {
            "name": self._name,
            "time": datetime.now(UTC),
            "model_version": standing.model_version,
            "policy_version": standing.policy_version,
        }
        with self._database.exclusive() as connection:
            stored = connection.scalar(self._state)
            if stored and stored["turn"] >= standing.turn:
                return False
            present = {"number": _STANDING, "state": to_jsonable_python(standing), "change": None}
            connection.execute(self._database.upsert(guards), row | present)
            if is_new_rule:
                rule = {"number": standing.number, "state": standing.guard, "change": change}
                connection.execute(guards.insert(), row | to_jsonable_python(rule))
            if change:
                add_events(connection, self._name, "promise.changed", [standing.promise])
        return True

    def evidence(
        self,
        model_versions: Sequence[str],
        classes: Sequence[str],
        rule: Rule,
        due: datetime,
        *,
        with_probabilities: bool,
    ) -> Evidence:
        """Read the window. Repeats apart, each query takes a bounded number of rows."""
        id, index = decisions.c.decision_id, {label: i for i, label in enumerate(classes)}
        scores = select(decisions.c.best_candidate, decisions.c.u_score, decisions.c.reason).where(
            decisions.c.name == self._name,
            decisions.c.model_version.in_(model_versions),
            ~is_repeat,
        )
        labelled = scores.select_from(with_labels)
        labelled = labelled.add_columns(id, decisions.c.audit_probability, labels.c.reviewed)
        if with_probabilities:
            labelled = labelled.add_columns(decisions.c.probabilities, decisions.c.confidence)
        with self._database.transaction() as connection:

            def newest(
                query: Select[*tuple[Any, ...]], count: int, *kind: ColumnElement[bool]
            ) -> _Rows:
                # A range with two ends would make SQLite pass over the index, and read the log.
                ids = select(id).where(decisions.c.name == self._name, *kind).correlate(None)
                query = query.where(id.in_(ids.order_by(id.desc()).limit(count)))
                return connection.execute(query.order_by(id)).all()

            last = connection.scalar(self._newest_labelled(1)) or ""
            complete = newest(labelled, WINDOW_CASES, is_case, ~is_repeat, id <= last)
            audits = [row[5] is not None for row in complete if row[4]]
            if 2 * sum(audits) < len(audits):  # A few outcomes came early, and most come late.
                earlier = self._newest_labelled(WINDOW_CASES)
                earlier = earlier.where(labels.c.decision_id < complete[0].decision_id)
                query = labelled.where(id.in_(earlier.correlate(None))).order_by(id)
                complete = [*connection.execute(query), *complete]
            first = complete[0].decision_id if complete else ""
            older = newest(labelled, WINDOW_AUDITS, is_audited, ~is_repeat, id < first)
            pending = newest(labelled, NEWEST_CASES, is_case, id > last)
            recent = newest(scores, NEWEST_DECISIONS)

        rows = [*older, *complete, *pending]
        cases = _scores(rows, index, with_probabilities=with_probabilities)
        live = _scores(recent, index)
        # Only cases keep their probabilities, so the reason tells what a miss limit referred.
        is_possible_miss = np.array([row[2] == "possible_miss" for row in recent], np.bool_)
        is_sure = Rule(rule.threshold, rule.reviewed_classes).answers(live)
        label = [UNLABELLED if row[5] is None else index.get(row[5], -1) for row in rows]
        return Evidence(
            cases=cases.labelled(label),
            certified=rule.answers(cases),
            audit_chance=np.array([row[4] or 0.0 for row in rows]),
            time=np.array([int(row[3][:14], 16) for row in rows]) / 1e6,
            recent=live,
            recent_certified=is_sure & ~is_possible_miss,
            complete_from=len(older),
            due=due.timestamp(),
        )

    def _newest_labelled(self, count: int) -> Select[str]:
        is_of_case = exists().where(of_decision(labels), is_case, ~is_repeat)
        query = select(labels.c.decision_id).where(
            labels.c.name == self._name, labels.c.reviewed.is_not(None), is_of_case
        )
        return query.order_by(labels.c.decision_id.desc()).limit(count)


def _scores(rows: _Rows, index: dict[str, int], *, with_probabilities: bool = False) -> Scores:
    """Rows are read by place, which is many times quicker than by name."""
    predicted = np.array([index[row[0]] for row in rows], np.int64)
    u_score = np.nan_to_num(np.array([row[1] for row in rows], np.float64), nan=np.inf)
    unfamiliar = np.array([row[2] == "unfamiliar" for row in rows], np.bool_)
    absent = np.full(len(rows), np.nan)
    confidence, probabilities = absent, np.empty((len(rows), 0))
    if with_probabilities:
        confidence = np.array([row[7] or 0 for row in rows], np.float64)
        probabilities = shared_doubt(predicted, confidence, len(index))
        is_kept = np.array([row[6] is not None for row in rows], np.bool_)
        kept = np.frombuffer(b"".join(row[6] or b"" for row in rows), "<f4")
        probabilities[is_kept] = kept.reshape(-1, len(index))
    return Scores(probabilities, predicted, u_score, confidence, absent, absent, unfamiliar)
