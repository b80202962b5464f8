"""The guard, the queue, the feed and second opinions. Fills in what older rows lack."""

import os
from itertools import groupby
from pathlib import Path

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"

_IS_CASE = "(reason IS NOT NULL OR audit_probability IS NOT NULL)"
_BYTES = "200 + 2 * coalesce(length(id), 0) + coalesce(length(warnings), 0)"
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _add_columns()
    _add_tables()
    op.execute(
        "UPDATE decisions SET prediction = best_candidate "
        "WHERE prediction IS NULL AND reason IS NULL"
    )
    _fill_policies()
    _fill_starts()
    op.drop_column("starts", "model")
    _mark_what_was_taken_back()
    _fill_queue_and_feed()


def _add_columns() -> None:
    op.add_column("starts", sa.Column("label_retention_days", sa.Double))
    op.add_column("starts", sa.Column("path", sa.Text))

    op.add_column("decisions", sa.Column("guard", sa.Integer))
    op.add_column("decisions", sa.Column("probabilities", sa.LargeBinary))
    for column in ("repeat_key", "repeat_of"):
        op.add_column("decisions", sa.Column(column, sa.Text))
        _index_where_set(f"by_{column}", "decisions", column)
    op.add_column("decisions", sa.Column("lost", sa.Boolean))

    for table, flag in (
        ("label_history", "opinion"),
        ("label_history", "taken_back"),
        ("claims", "assisted"),
    ):
        op.add_column(table, sa.Column(flag, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("label_history", sa.Column("key", sa.Text))
    op.create_index("labels_by_time", "label_history", ["name", "time"])
    op.create_index("claims_by_time", "claims", ["name", "until"])


def _add_tables() -> None:
    op.create_table(
        "guards",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("time", _TIME, nullable=False),
        sa.Column("model_version", sa.Text, nullable=False),
        sa.Column("policy_version", sa.Integer, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("change", sa.JSON),
    )
    _index_where_set("guard_changes", "guards", "change", by="number")
    op.create_table(
        "accepted_files",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("file", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "added_classes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("time", _TIME, nullable=False),
    )
    sums = ("waiting", "expired", "lost", "input_bytes", "answer_bytes", "events")
    op.create_table(
        "totals",
        sa.Column("name", sa.Text, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in sums),
    )
    op.create_table(
        "queue",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("decision_id", sa.Text, primary_key=True),
        sa.Column("has_input", sa.Boolean, nullable=False),
        sa.Column("first_reviewer", sa.Text),
        sa.Column("second_reviewer", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("queue_order", "queue", ["name", "has_input", "decision_id"])
    _index_where_set("second_opinions", "queue", "first_reviewer")
    op.create_table(
        "events",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("time", _TIME, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("decision_id", sa.Text),
        sa.Column("data", sa.JSON, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "webhooks",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("delivered", sa.BigInteger, nullable=False),
        sa.Column("sender", sa.Text, nullable=False),
        sa.Column("until", _TIME, nullable=False),
    )


def _fill_policies() -> None:
    """Write out the defaults that held when each was stored."""
    changes = sa.table(
        "policy_changes", sa.column("name"), sa.column("version"), sa.column("policy", sa.JSON)
    )
    for name, version, policy in op.get_bind().execute(changes.select()).all():
        if policy.get("max_miss"):
            defaults: dict[str, object] = {"audit_rate": 0}
        elif policy.get("max_error") is not None:
            defaults = {"audit_rate": 0, "bound": "band"}
        else:
            continue
        change = changes.update().where(changes.c.name == name, changes.c.version == version)
        op.get_bind().execute(change.values(policy=defaults | policy))


def _fill_starts() -> None:
    """These periods hold only until the name's next start. Where in doubt, they are the longer."""
    op.execute("UPDATE starts SET retention_days = 730 WHERE retention_days IS NULL")
    op.execute(
        "UPDATE starts SET label_retention_days = "
        "CASE WHEN retention_days = 30 THEN 730 ELSE retention_days END"
    )
    starts = sa.table("starts", sa.column("name"), sa.column("model", sa.JSON), sa.column("path"))
    for name, model, _ in op.get_bind().execute(starts.select()).all():
        if model:
            path = os.path.normpath(model["path"])
            owner = path if Path(path).exists() else None  # A bundle that has moved finds it free.
            if not path.endswith(os.sep + name):
                owner = ""  # It came from --name.
            op.execute(starts.update().where(starts.c.name == name).values(path=owner))


def _mark_what_was_taken_back() -> None:
    """Each null label took back the last that stood."""
    connection = op.get_bind()
    entries = connection.exec_driver_sql(
        "SELECT name, decision_id, number, label FROM label_history WHERE (name, decision_id) IN "
        "(SELECT name, decision_id FROM label_history WHERE label IS NULL) ORDER BY 1, 2, 3"
    )
    mark = sa.text(
        "UPDATE label_history SET taken_back = TRUE "
        "WHERE name = :name AND decision_id = :decision_id AND number = :number"
    )
    for _, history in groupby(entries.all(), lambda entry: entry[:2]):
        standing = []
        for entry in history:
            if entry.label is not None:
                standing.append(entry)
            elif standing:
                connection.execute(mark, standing.pop()._asdict())


def _fill_queue_and_feed() -> None:
    op.execute(
        "INSERT INTO queue (name, decision_id, has_input) "
        "SELECT name, decision_id, media_type IS NOT NULL FROM decisions "
        "LEFT JOIN labels USING (name, decision_id) LEFT JOIN inputs USING (name, decision_id) "
        f"WHERE {_IS_CASE} AND reviewed IS NULL"
    )
    op.execute(
        "INSERT INTO added_classes SELECT name, new_class, min(time) FROM labels "
        "WHERE new_class IS NOT NULL GROUP BY name, new_class"
    )
    to_json = "json_object" if op.get_bind().dialect.name == "sqlite" else "json_build_object"
    reviewer = (
        "SELECT reviewer FROM label_history AS h WHERE h.name = l.name AND h.decision_id = "
        "l.decision_id AND label IS NOT NULL AND NOT taken_back ORDER BY number DESC LIMIT 1"
    )
    op.execute(
        "INSERT INTO events (name, number, time, type, decision_id, data) "
        "SELECT name, row_number() OVER (PARTITION BY name ORDER BY time, decision_id), time, "
        f"'case.labelled', decision_id, {to_json}('decision_id', decision_id, 'id', id, "
        f"'label', label, 'reviewer', ({reviewer}), 'time', time) "
        "FROM labels AS l LEFT JOIN decisions USING (name, decision_id)"
    )
    op.execute(
        "INSERT INTO totals (name, waiting, input_bytes, answer_bytes, events) SELECT name, "
        "(SELECT count(*) FROM queue WHERE name = s.name), "
        "(SELECT coalesce(sum(size), 0) FROM inputs WHERE name = s.name), "
        f"(SELECT coalesce(sum({_BYTES}), 0) FROM decisions WHERE name = s.name "
        f"AND NOT {_IS_CASE}), "
        "(SELECT count(*) FROM events WHERE name = s.name) FROM starts AS s"
    )


def _index_where_set(name: str, table: str, column: str, by: str | None = None) -> None:
    test = sa.text(f"{column} IS NOT NULL")
    op.create_index(name, table, ["name", by or column], sqlite_where=test, postgresql_where=test)
