"""The schema as it is now. A change here needs a migration, and a test holds the two together."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    DateTime,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()


def _table(name: str, *parts: Column[Any] | Index, **options: Any) -> Table:
    """Every table is keyed by the service's name, so several services can share a database."""
    return Table(name, metadata, Column("name", Text, primary_key=True), *parts, **options)


policy_changes = _table(
    "policy_changes",
    Column("version", Integer, primary_key=True),
    Column("time", DateTime(timezone=True), nullable=False),
    Column("author", Text),
    Column("note", Text),
    Column("policy", JSON, nullable=False),
    Column("effective", JSON, nullable=False),
)

# What the last start asked for.
starts = _table(
    "starts",
    Column("policy", JSON),  # Null if its flags named none.
    Column("retention_days", Double),
    Column("label_retention_days", Double),
    # Of the bundle that owns the name. Empty if --name gave it, and null while it is free.
    Column("path", Text),
)

# The bundle that was last accepted, for a restart that finds a refused one at the path.
accepted_files = _table(
    "accepted_files",
    Column("file", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# Each state of the guard, numbered from 1, and its present standing as number 0.
guards = _table(
    "guards",
    Column("number", Integer, primary_key=True),
    Column("time", DateTime(timezone=True), nullable=False),
    Column("model_version", Text, nullable=False),
    Column("policy_version", Integer, nullable=False),
    Column("state", JSON, nullable=False),
    Column("change", JSON(none_as_null=True)),  # Its entry in the policy's history, if it has one.
)

# Running sums, so that no request has to count the log. They change with the rows that they sum.
totals = _table(
    "totals",
    *(
        Column(name, BigInteger, nullable=False, server_default="0")
        for name in ("waiting", "expired", "lost", "input_bytes", "answer_bytes", "events")
    ),
)

# An id begins with its time, so the key also serves paging and expiry.
decisions = _table(
    "decisions",
    Column("decision_id", Text, primary_key=True),
    Column("id", Text),
    Column("input_hash", Text, nullable=False),
    Column("best_candidate", Text, nullable=False),
    Column("reason", Text),
    Column("u_score", Double),
    Column("mc_variance", Double),
    Column("confidence", Double),
    Column("threshold", Double, nullable=False),
    Column("audit_probability", Double),  # Null unless it was drawn for audit.
    Column("model_version", Text, nullable=False),
    Column("policy_version", Integer, nullable=False),
    Column("prediction", Text),  # Null on abstention.
    Column("warnings", Text),  # JSON.
    Column("candidates", Text),  # JSON, for referrals and audits alone.
    Column("guard", Integer),
    Column("probabilities", LargeBinary),  # float32, for referrals and audits alone.
    # A case with the id and the input of an earlier one shares that one's input and labels.
    Column("repeat_key", Text),  # A hash of the two, on the earlier one.
    Column("repeat_of", Text),  # The earlier one's decision id, on the later.
    Column("lost", Boolean),  # True for a case whose input could not be stored.
    sqlite_with_rowid=False,
)
is_referred = decisions.c.reason.is_not(None)
is_audited = decisions.c.audit_probability.is_not(None)
is_case = is_referred | is_audited  # One for a reviewer.
is_repeat = decisions.c.repeat_of.is_not(None)  # And so no evidence.


def _partial_index(
    name: str, *columns: Column[Any], where: ColumnElement[bool], using: str = "btree"
) -> None:
    Index(name, *columns, sqlite_where=where, postgresql_where=where, postgresql_using=using)


_partial_index("audited_decisions", decisions.c.name, decisions.c.decision_id, where=is_audited)
_partial_index("cases", decisions.c.name, decisions.c.decision_id, where=is_case)
# A long id would not fit in PostgreSQL's B-tree.
_partial_index("callers_ids", decisions.c.id, where=decisions.c.id.is_not(None), using="hash")
_partial_index("guard_changes", guards.c.name, guards.c.number, where=guards.c.change.is_not(None))
for _column in (decisions.c.repeat_key, decisions.c.repeat_of):
    _partial_index(f"by_{_column.name}", decisions.c.name, _column, where=_column.is_not(None))

# The tables below have no foreign key: a row may arrive before its decision's batch is written.

# Every label that a decision has had. A null label records that one was taken back.
label_history = _table(
    "label_history",
    Column("decision_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("label", Text),
    Column("reviewer", Text),
    Column("note", Text),
    Column("source", Text, nullable=False),
    Column("assisted", Boolean, nullable=False),
    Column("time", DateTime(timezone=True), nullable=False),
    # An opinion is weighed with the others. Any other label corrects what went before.
    Column("opinion", Boolean, nullable=False, server_default=false()),
    Column("taken_back", Boolean, nullable=False, server_default=false()),
    Column("key", Text),  # The sender's, by which a repeated request is known.
    Index("labels_by_time", "name", "time"),
    sqlite_with_rowid=False,
)

# What that history comes to, for the decisions that have a label standing.
labels = _table(
    "labels",
    Column("decision_id", Text, primary_key=True),
    Column("label", Text, nullable=False),
    Column("time", DateTime(timezone=True), nullable=False),
    Column("reviewed", Text),  # The label that stands if complaints are left out.
    Column("assisted", Boolean),  # Of that label.
    Column("new_class", Text),  # The label again, if the model lacked it.
    sqlite_with_rowid=False,
)
_partial_index(
    "new_classes", labels.c.name, labels.c.new_class, where=labels.c.new_class.is_not(None)
)

# The values of `new_class`, with the time of each one's first use.
added_classes = _table(
    "added_classes",
    Column("label", Text, primary_key=True),
    Column("time", DateTime(timezone=True), nullable=False),
)

inputs = _table(
    "inputs",
    Column("decision_id", Text, primary_key=True),
    Column("size", Integer, nullable=False),
    # Both are null once it is erased. The row stays, so that a late write cannot bring it back.
    Column("media_type", Text),
    Column("content", LargeBinary),
)
is_kept = inputs.c.media_type.is_not(None)

# The cases that await a label, or another opinion.
queue = _table(
    "queue",
    Column("decision_id", Text, primary_key=True),
    Column("has_input", Boolean, nullable=False),
    # Whose opinions it has, with an empty name for one who gave none.
    Column("first_reviewer", Text),
    Column("second_reviewer", Text),
    Index("queue_order", "name", "has_input", "decision_id"),
    sqlite_with_rowid=False,
)
has_opinion = queue.c.first_reviewer.is_not(None)
_partial_index("second_opinions", queue.c.name, queue.c.first_reviewer, where=has_opinion)

# Until `until`, a case is this reviewer's alone or, if skipped, anyone's but theirs.
claims = _table(
    "claims",
    Column("decision_id", Text, primary_key=True),
    Column("reviewer", Text, primary_key=True),
    Column("skipped", Boolean, nullable=False),
    Column("until", DateTime(timezone=True), nullable=False),
    # Whether they asked for the guess.
    Column("assisted", Boolean, nullable=False, server_default=false()),
    Index("claims_by_time", "name", "until"),
    sqlite_with_rowid=False,
)

# What the feed of labels and the webhook tell, numbered in the order of its commits.
events = _table(
    "events",
    Column("number", BigInteger, primary_key=True),
    Column("time", DateTime(timezone=True), nullable=False),
    Column("type", Text, nullable=False),
    Column("decision_id", Text),
    Column("data", JSON, nullable=False),
    sqlite_with_rowid=False,
)

# How far the webhook has got. Until `until`, only `sender` delivers.
webhooks = _table(
    "webhooks",
    Column("delivered", BigInteger, nullable=False),
    Column("sender", Text, nullable=False),
    Column("until", DateTime(timezone=True), nullable=False),
)


def storable(text: str) -> str:
    return text.replace("\0", "\ufffd")  # PostgreSQL's text has no NUL.


def of_decision(table: Table) -> ColumnElement[bool]:
    """The condition that joins a table's rows to their decisions."""
    return (table.c.name == decisions.c.name) & (table.c.decision_id == decisions.c.decision_id)


with_labels = decisions.outerjoin(labels, of_decision(labels))
awaits_review = is_case & labels.c.reviewed.is_(None)
