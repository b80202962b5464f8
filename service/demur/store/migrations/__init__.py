"""Alembic's scripts. The service applies them as it starts."""
