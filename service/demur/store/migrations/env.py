"""Alembic runs this, inside the transaction that `Database.migrate` holds."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="demur_schema")
context.run_migrations()
