"""Referrals and audits as reviewers' work: what waits, who has it, and what is done."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, Select, exists, func, select

from demur.contract.decision_ids import earliest_id, time_of
from demur.contract.quality import Backlog
from demur.contract.review import Case, CaseRequest
from demur.selection.reviewed import LabelledCase, ReviewedPeriod
from demur.store.database import Database
from demur.store.tables import (
    awaits_review,
    claims,
    decisions,
    inputs,
    is_case,
    is_kept,
    is_referred,
    labels,
    of_decision,
    policy_changes,
    with_labels,
)

CLAIM_TIME = timedelta(minutes=5)
SKIP_TIME = timedelta(hours=1)

decision_id = decisions.c.decision_id
_HAS_INPUT = exists().where(of_decision(inputs), is_kept)


class Cases:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    def backlog(self, since: datetime) -> Backlog:
        query = (
            self._since(since).add_columns(func.count(), func.min(decision_id)).where(awaits_review)
        )
        with self._database.transaction() as connection:
            count, oldest = connection.execute(query).one()
        return Backlog(cases=count, oldest=time_of(oldest) if oldest else None)

    def claim(self, request: CaseRequest, since: datetime, settled: datetime) -> Case | None:
        """Return the case that the reviewer holds, or else give them the oldest that is free.

        Cases with no kept input come last. One made after `settled` may be about to get its own.
        """
        is_theirs = claims.c.reviewer == request.reviewer
        held = select(claims.c.decision_id).where(
            claims.c.name == self._name, is_theirs, ~claims.c.skipped
        )
        # Held by another, or skipped by this one.
        is_barred = exists().where(of_decision(claims), is_theirs == claims.c.skipped)
        free = (
            self._since(since)
            .add_columns(decision_id, decisions.c.id)
            .where(awaits_review, ~is_barred)
        )
        others = free.where(decision_id.not_in(request.held)).order_by(decision_id).limit(1)

        with self._database.exclusive() as connection:
            connection.execute(claims.delete().where(claims.c.until < datetime.now(UTC)))
            if request.skip:
                self._mark(connection, request.skip, request.reviewer, skipped=True)
            for id in connection.scalars(free.where(decision_id.in_(request.held))).all():
                self._mark(connection, id, request.reviewer)
            first_kept = self._first_kept(connection)
            for query in (
                others.where(decision_id.in_(held)),
                others.where(decision_id >= first_kept, _HAS_INPUT),
                others.where(decision_id < earliest_id(settled)),
            ):
                row = connection.execute(query).first()
                if row:
                    self._mark(connection, row.decision_id, request.reviewer)
                    return Case(
                        decision_id=row.decision_id, id=row.id, time=time_of(row.decision_id)
                    )
        return None

    def reviewed(self, since: datetime, until: datetime) -> list[ReviewedPeriod]:
        """Return what was labelled under each policy, from the first kept input on."""
        version = decisions.c.policy_version
        with self._database.transaction() as connection:
            within = (decision_id >= self._first_kept(connection), decision_id < earliest_id(until))
            cases = self._since(since).where(*within, is_case)
            labelled = cases.add_columns(
                version,
                decision_id,
                labels.c.label,
                labels.c.reviewed,
                decisions.c.audit_probability,
            ).where(labels.c.label.is_not(None), _HAS_INPUT)
            by_policy: dict[int, list[LabelledCase]] = {}
            for row in connection.execute(labelled.order_by(decision_id)):
                case = LabelledCase(
                    row.decision_id, row.label, row.reviewed is None, row.audit_probability
                )
                by_policy.setdefault(row.policy_version, []).append(case)

            counts = cases.add_columns(
                version, func.count(decisions.c.reason), func.count(decisions.c.audit_probability)
            )
            made = {row[0]: row[1:] for row in connection.execute(counts.group_by(version))}
            answers = (
                self._since(since).add_columns(decision_id).where(*within, ~is_referred).limit(1)
            )
            return [
                ReviewedPeriod(
                    found,
                    referrals=made[number][0],
                    audits=made[number][1],
                    has_unaudited_answers=not self._audit_rate(connection, number)
                    and connection.scalar(answers.where(version == number)) is not None,
                )
                for number, found in by_policy.items()
            ]

    def _since(self, since: datetime) -> Select[()]:
        ours = decisions.c.name == self._name
        return select().select_from(with_labels).where(ours, decision_id > earliest_id(since))

    def _first_kept(self, connection: Connection) -> str:
        """The id of the oldest input or, if there is none, text that sorts after every id."""
        query = select(func.min(inputs.c.decision_id)).where(inputs.c.name == self._name)
        return connection.scalar(query) or "z"

    def _audit_rate(self, connection: Connection, version: int) -> float:
        query = select(policy_changes.c.policy).filter_by(name=self._name, version=version)
        return float((connection.scalar(query) or {}).get("audit_rate", 0))

    def _mark(
        self, connection: Connection, id: str, reviewer: str, *, skipped: bool = False
    ) -> None:
        until = datetime.now(UTC) + (SKIP_TIME if skipped else CLAIM_TIME)
        key = {"name": self._name, "decision_id": id, "reviewer": reviewer}
        connection.execute(
            self._database.upsert(claims), key | {"skipped": skipped, "until": until}
        )
