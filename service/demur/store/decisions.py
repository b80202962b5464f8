"""One service's log of decisions."""

from collections.abc import Sequence

from pydantic_core import from_json, to_json
from sqlalchemy import RowMapping, select

from demur.base.arrays import Floats
from demur.contract.decision import Decision
from demur.contract.decision_ids import earliest_id, time_of
from demur.contract.review import DecisionRecord, Filters, LoggedDecision
from demur.store.database import Database
from demur.store.labels import read_history
from demur.store.tables import (
    answer,
    awaits_review,
    decisions,
    is_audited,
    is_referred,
    labels,
    policy_changes,
    with_labels,
)

DecisionRow = tuple[object, ...]  # In the order of the table's columns.


class Decisions:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self.name = name
        self._logged = (
            select(decisions, labels.c.label, answer.label("answer"))
            .select_from(with_labels)
            .where(decisions.c.name == name)
        )

    def row(
        self,
        decision: Decision,
        input_digest: int,
        audit_rate: float,
        guard: int | None = None,
        probabilities: Floats | None = None,
    ) -> DecisionRow:
        is_case = decision.abstained or decision.audit
        return (
            self.name,
            decision.decision_id,
            decision.id and _storable(decision.id),
            f"{input_digest:016x}",
            decision.candidates[0].label,
            decision.reason,
            decision.u_score,
            decision.mc_variance,
            decision.confidence,
            decision.threshold,
            audit_rate if decision.audit else None,
            decision.model_version,
            decision.policy_version,
            decision.prediction,
            to_json(decision.warnings).decode() if decision.warnings else "[]",
            to_json(decision.candidates).decode() if is_case else None,
            guard,
            probabilities.astype("<f4").tobytes()
            if is_case and probabilities is not None
            else None,
            None,
            None,
            None,
        )

    def write(self, rows: Sequence[DecisionRow]) -> None:
        self._database.insert(decisions, rows)

    def page(self, filters: Filters) -> list[LoggedDecision]:
        """Oldest first."""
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
            query = query.where(decisions.c.id == _storable(filters.id))
        query = query.order_by(decisions.c.decision_id).limit(filters.limit)
        with self._database.transaction() as connection:
            rows = connection.execute(query).mappings()
            return [LoggedDecision.model_validate(_fields(row)) for row in rows]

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
            history = read_history(connection, self.name, [decision_id])[decision_id]
        if row is None:
            return None
        parsed = {name: from_json(row[name] or "null") for name in ("warnings", "candidates")}
        return DecisionRecord.model_validate(_fields(row) | parsed | {"labels": history})


def _storable(text: str) -> str:
    return text.replace("\0", "\ufffd")  # PostgreSQL's text has no NUL.


def _fields(row: RowMapping) -> dict[str, object]:
    abstained = row["reason"] is not None
    return {
        **row,
        "time": time_of(row["decision_id"]),
        "prediction": None if abstained else row["answer"],
        "abstained": abstained,
        "audit": row["audit_probability"] is not None,
    }
