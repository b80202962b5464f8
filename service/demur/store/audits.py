"""Count what reviewers' labels say of the decisions. Complaints and repeats do not count."""

from datetime import datetime

from sqlalchemy import ColumnElement, Table, case, func, select

from demur.contract.decision_ids import earliest_id
from demur.selection.audits import AuditCount, LabelCount
from demur.store.database import Database
from demur.store.tables import (
    decisions,
    is_audited,
    is_case,
    is_referred,
    is_repeat,
    labels,
    of_decision,
    with_labels,
)


class Audits:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    def counts(self, since: datetime, due_before: datetime) -> list[AuditCount]:
        """An audit without a label is overdue if it is old, or if a later audit has one.

        Reviewers take the oldest first, so an audit that was passed over may have been passed
        over for a reason, as when only wrong answers are reported.
        """
        id, reviewed = decisions.c.decision_id, labels.c.reviewed
        # Without a range, SQLite passes over the index of audits and reads the whole log.
        audits = select().select_from(with_labels).where(self._since(decisions, since))
        audits = audits.where(is_audited, ~is_repeat)
        newest = audits.add_columns(id).where(reviewed.is_not(None)).order_by(id.desc()).limit(1)
        keys = (decisions.c.policy_version, decisions.c.model_version)
        with self._database.transaction() as connection:
            due = max(earliest_id(due_before), connection.scalar(newest) or "")
            query = audits.add_columns(
                *keys,
                decisions.c.audit_probability.label("probability"),
                func.count().label("sampled"),
                func.count(reviewed).label("labelled"),
                func.count().filter(reviewed != decisions.c.prediction).label("wrong"),
                func.count().filter(reviewed.is_(None) & (id < due)).label("overdue"),
                func.count().filter(labels.c.assisted).label("assisted"),
            )
            query = query.group_by(*keys, decisions.c.audit_probability).order_by(*keys)
            return [AuditCount(**row) for row in connection.execute(query).mappings()]

    def label_counts(self, since: datetime, model: str, policy: int) -> list[LabelCount]:
        """Count labelled audits and referrals under these versions, by true class and outcome."""
        reviewed = labels.c.reviewed
        is_right = reviewed == decisions.c.prediction
        outcome = case((is_referred, "referred"), (is_right, "right"), else_="wrong")
        # A subquery for each label, so that the cost follows the labels and not the whole log.
        found = select(outcome).where(of_decision(labels), is_case, _made_under(model, policy))
        labelled = (
            select(reviewed, found.scalar_subquery().label("outcome"))
            .where(self._since(labels, since), reviewed.is_not(None))
            .subquery()
        )
        query = select(labelled, func.count()).group_by(*labelled.c)
        with self._database.transaction() as connection:
            return [LabelCount(*row) for row in connection.execute(query) if row.outcome]

    def referral_count(self, since: datetime, model: str, policy: int) -> int:
        referrals = self._since(decisions, since) & is_referred & _made_under(model, policy)
        with self._database.transaction() as connection:
            return connection.execute(select(func.count()).where(referrals)).scalar_one()

    def _since(self, table: Table, moment: datetime) -> ColumnElement[bool]:
        return (table.c.name == self._name) & (table.c.decision_id > earliest_id(moment))


def _made_under(model: str, policy: int) -> ColumnElement[bool]:
    is_the_models = decisions.c.model_version == model
    return is_the_models & (decisions.c.policy_version == policy) & ~is_repeat
