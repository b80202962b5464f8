"""Policy changes, decisions and labels."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "policy_changes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("author", sa.Text),
        sa.Column("note", sa.Text),
        sa.Column("policy", sa.JSON, nullable=False),
        sa.Column("effective", sa.JSON, nullable=False),
    )
    op.create_table(
        "starts", sa.Column("name", sa.Text, primary_key=True), sa.Column("policy", sa.JSON)
    )
    op.create_table(
        "decisions",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("decision_id", sa.Text, primary_key=True),
        sa.Column("id", sa.Text),
        sa.Column("input_hash", sa.Text, nullable=False),
        sa.Column("best_candidate", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("u_score", sa.Double),
        sa.Column("mc_variance", sa.Double),
        sa.Column("confidence", sa.Double),
        sa.Column("threshold", sa.Double, nullable=False),
        sa.Column("audit_probability", sa.Double),
        sa.Column("model_version", sa.Text, nullable=False),
        sa.Column("policy_version", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    is_audited = sa.text("audit_probability IS NOT NULL")
    op.create_index(
        "audited_decisions",
        "decisions",
        ["name", "decision_id"],
        sqlite_where=is_audited,
        postgresql_where=is_audited,
    )
    op.create_table(
        "labels",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("decision_id", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sqlite_with_rowid=False,
    )
