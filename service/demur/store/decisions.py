"""One service's log of decisions."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import RowMapping, func, select

from demur.contract.decision_ids import earliest_id, time_of
from demur.contract.review import DecisionRecord, Filters, GivenLabel, LoggedDecision, Page
from demur.store.database import Database
from demur.store.opinions import read_histories
from demur.store.tables import (
    awaits_review,
    decisions,
    is_audited,
    is_referred,
    labels,
    policy_changes,
    storable,
    with_labels,
)
from demur.store.totals import add_to_totals

# About what a plain answer takes in the database. Its id is in an index too.
_ROW_BYTES = 200
answer_bytes = (
    _ROW_BYTES
    + 2 * func.coalesce(func.length(decisions.c.id), 0)
    + func.coalesce(func.length(decisions.c.warnings), 0)
)


class DecisionRow(NamedTuple):
    """The table's first columns, in order."""

    name: str
    decision_id: str
    id: str | None
    input_hash: str
    best_candidate: str
    reason: str | None
    u_score: float | None
    mc_variance: float | None
    confidence: float | None
    threshold: float
    audit_probability: float | None
    model_version: str
    policy_version: int
    prediction: str | None
    warnings: str
    candidates: str | None
    guard: int | None
    probabilities: bytes | None


class Decisions:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name
        self._logged = (
            select(decisions, labels.c.label)
            .select_from(with_labels)
            .where(decisions.c.name == name)
        )

    def add_answers(self, rows: Sequence[DecisionRow]) -> bool:
        """Return False if the disk has no room. Safe to repeat, as after a commit's lost reply."""
        size = sum(_ROW_BYTES + 2 * len(row.id or "") + len(row.warnings) for row in rows)
        if not self._database.has_room(size, share=1 / 2):
            return False
        with self._database.exclusive() as connection:
            added = self._database.insert(connection, decisions, rows)
            add_to_totals(connection, self._name, answer_bytes=size * added // len(rows))
        return True

    def page(self, filters: Filters) -> Page:
        tests = (
            (filters.abstained, is_referred),
            (filters.audited, is_audited),
            (filters.labelled, labels.c.label.is_not(None) & ~awaits_review),
        )
        after = max(filters.after, earliest_id(filters.since) if filters.since else "")
        query = self._logged.where(
            decisions.c.decision_id > after,
            *(test if wanted else ~test for wanted, test in tests if wanted is not None),
        )
        if filters.until:
            query = query.where(decisions.c.decision_id < earliest_id(filters.until))
        if filters.id is not None:
            query = query.where(decisions.c.id == storable(filters.id))
        query = query.order_by(decisions.c.decision_id).limit(filters.limit + 1)
        with self._database.transaction() as connection:
            rows = connection.execute(query).mappings().all()
        page = [LoggedDecision.model_validate(_fields(row)) for row in rows[: filters.limit]]
        return Page(decisions=page, next=page[-1].decision_id if len(rows) > len(page) else None)

    def record(self, decision_id: str) -> DecisionRecord | None:
        """Return the decision with its policy and its labels, if it has been written."""
        policy = select(policy_changes.c.policy).where(
            policy_changes.c.name == decisions.c.name,
            policy_changes.c.version == decisions.c.policy_version,
        )
        query = self._logged.add_columns(policy.scalar_subquery().label("policy"))
        with self._database.transaction() as connection:
            found = connection.execute(query.where(decisions.c.decision_id == decision_id))
            row = found.mappings().first()
            if row is None:
                return None
            case = row["repeat_of"] or decision_id
            history = read_histories(connection, self._name, [case])[case]
        given = [GivenLabel.model_validate(entry, from_attributes=True) for entry in history]
        parsed = {name: from_json(row[name] or "null") for name in ("warnings", "candidates")}
        return DecisionRecord.model_validate(_fields(row) | parsed | {"labels": given})


def _fields(row: RowMapping) -> dict[str, object]:
    return {
        **row,
        "time": time_of(row["decision_id"]),
        "abstained": row["reason"] is not None,
        "audit": row["audit_probability"] is not None,
    }
