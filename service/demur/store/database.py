"""A database whose commits are durable and whose waits are bounded, brought up to date."""

import logging
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain, count
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from sqlalchemy import (
    URL,
    Column,
    ColumnClause,
    ColumnElement,
    Connection,
    Engine,
    Row,
    Table,
    create_engine,
    exc,
    inspect,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

from demur.base.errors import DatabaseError, SettingsError
from demur.store.sqlite_file import SqliteFile, set_statistics

logger = logging.getLogger(__name__)

SCHEMA = "4"
# Rows in one transaction of the background work, so that it never keeps others waiting for long.
MAX_ROWS = 2000
# How long the caller will wait, after which PostgreSQL stops a statement.
patience = ContextVar("patience", default=60.0)

_WAIT_SECONDS = 3  # For a lock or a connection.
_MIGRATION_SECONDS = 3600
_MAX_VALUES = 32_000  # In one statement.
_FORMS = "give sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"
_POSTGRES_OPTIONS = {
    "connect_timeout": str(_WAIT_SECONDS),
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "application_name": "demur",
    "client_encoding": "utf8",
}
_MIGRATIONS = Path(__file__).with_name("migrations")
_LOCK = int.from_bytes(b"demur")


class Database:
    """Opened and brought up to date. Every method blocks, and may be called from any thread."""

    def __init__(self, address: str | None) -> None:
        place = _place(address)
        self.file: SqliteFile | None = None
        if isinstance(place, Path):
            self.file = SqliteFile(place, _WAIT_SECONDS)
            self._engine = self.file.engine
        else:
            self._engine = _postgres(place)
        # SQLite makes a writer poll for its lock, so this process's threads queue here instead.
        self._writing = threading.Lock()
        try:
            self._prepare()
        except (DatabaseError, exc.DBAPIError) as error:
            self.close()
            raise SettingsError(f"cannot open the database {self}: {cause(error)}") from error

    def __str__(self) -> str:
        """The address, without the password or the query, which may hold one."""
        return self._engine.url.set(query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if not self.file:  # For each transaction, since a pooler shares its sessions.
                    connection.exec_driver_sql(
                        f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'; "
                        f"SET LOCAL statement_timeout = '{patience.get():.0f}s'"
                    )
                yield connection
        except (exc.IntegrityError, exc.DataError):
            raise  # The statement's fault, so trying again would not help.
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if self.file:
                self.file.release_reserve_if_full()
            raise DatabaseError("the database is unavailable; try again") from error

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """A transaction that no other exclusive one overlaps, in any process."""
        if not self._writing.acquire(timeout=_WAIT_SECONDS):
            raise DatabaseError("the database is busy; try again")
        try:
            with self.transaction() as connection:
                if self.file:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:  # The limit frees the lock from a replica that has vanished.
                    connection.exec_driver_sql(
                        "SET LOCAL idle_in_transaction_session_timeout = '10s'; "
                        f"SELECT pg_advisory_xact_lock({_LOCK})"
                    )
                yield connection
        finally:
            self._writing.release()

    def has_room(self, size: int, share: float) -> bool:
        """Whether writing so many bytes would leave this share of the disk's margin."""
        return not (self.file and self.file.missing_bytes(size, share))

    def upsert(self, table: Table, *columns: str) -> Any:
        """An INSERT that updates a row with the same key: these columns, or else all."""
        insert = sqlite.insert(table) if self.file else postgresql.insert(table)
        names = columns or [column.name for column in table.columns if not column.primary_key]
        rest = {name: insert.excluded[name] for name in names}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=rest)

    def insert(
        self, connection: Connection, table: Table, rows: Sequence[tuple[object, ...]]
    ) -> int:
        """Add rows unless their keys are there already, and return how many were new.

        Values go in the order of the columns, and may leave out the last ones.
        """
        if not rows:
            return 0
        names = table.columns.keys()[: len(rows[0])]
        marks = f"({','.join(['?' if self.file else '%s'] * len(names))})"
        # As few statements as will do: `executemany` fights the event loop for the GIL.
        added, step = 0, _MAX_VALUES // len(names)
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            added += connection.exec_driver_sql(
                f"INSERT INTO {table.name} ({','.join(names)}) "
                f"VALUES {','.join([marks] * len(some))} ON CONFLICT DO NOTHING",
                tuple(chain.from_iterable(some)),
            ).rowcount
        return added

    def _prepare(self) -> None:
        """Another replica may be migrating a large log, so wait for the lock as long as that."""
        if not self.file:
            self._check_encoding()
        deadline = time.monotonic() + _MIGRATION_SECONDS
        for attempt in count():
            try:
                with self.exclusive() as connection:
                    has_migrated = _migrate(connection)
                break
            except DatabaseError as error:
                if not _is_locked(error) or time.monotonic() > deadline:
                    raise
                if not attempt:
                    logger.info("Waiting for another process, which has locked the database")
        if has_migrated and self.file:
            self.file.make_shrinkable()

    def _check_encoding(self) -> None:
        with self.transaction() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise DatabaseError(
                f"its encoding is {encoding}, which cannot hold every id and label; use one made "
                "with `createdb --encoding UTF8 --template template0`, and move any data there "
                "with pg_dump"
            )


def rows_with(
    connection: Connection,
    name: str,
    key: ColumnClause[Any],
    values: Collection[str],
    *columns: ColumnElement[Any],
) -> Iterator[Row[*tuple[Any, ...]]]:
    """A service's rows whose `key` has one of any number of values: these columns, or else all."""
    assert key.table is not None
    ordered = sorted(set(values))
    for start in range(0, len(ordered), MAX_ROWS):
        query = select(*columns or key.table.c).where(key.table.c.name == name)
        yield from connection.execute(query.where(key.in_(ordered[start : start + MAX_ROWS])))


def by_decision(
    connection: Connection, name: str, column: Column[Any], decision_ids: Collection[str]
) -> dict[str, Any]:
    """The column's value for each of these decisions that has a row in its table."""
    id = column.table.c.decision_id
    return {row[0]: row[1] for row in rows_with(connection, name, id, decision_ids, id, column)}


def cause(error: BaseException) -> str:
    """The driver's own words, for the log: they name hosts, so no reply holds them."""
    return str(_root(error)).partition("\n")[0]


def _root(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error


def _is_locked(error: DatabaseError) -> bool:
    root = _root(error)
    if isinstance(root, sqlite3.Error):
        return root.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return getattr(root, "sqlstate", None) == "55P03"  # PostgreSQL's lock_not_available.


def _migrate(connection: Connection) -> bool:
    """Return whether there was anything to do."""
    stored = "0"
    if inspect(connection).has_table("demur_schema"):
        stored = connection.exec_driver_sql("SELECT * FROM demur_schema").scalar_one()
    if int(stored) > int(SCHEMA):
        raise DatabaseError(
            f"it has schema {stored}, newer than the {SCHEMA} that this release reads; "
            "upgrade Demur"
        )
    if stored == SCHEMA:
        return False
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(
            "SET LOCAL statement_timeout = 0; "
            "SET LOCAL idle_in_transaction_session_timeout = '5min'"
        )
    # Imported here, since most starts need no migration.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, SCHEMA)
    if connection.dialect.name == "sqlite":
        set_statistics(connection)
    return True


def _place(address: str | None) -> Path | URL:
    """With no address, use a file in the user's state folder."""
    if address is None:
        folder = user_state_path("demur", appauthor=False)
        with suppress(OSError):
            folder.chmod(0o700)
        return folder / "demur.db"
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        # Not chained, since the cause may quote the password.
        raise SettingsError(f"--database is not a URL; {_FORMS}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return Path(str(url.database)).expanduser().absolute()
    raise SettingsError(f"--database names neither an SQLite file nor PostgreSQL; {_FORMS}")


def _postgres(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})
    try:
        return create_engine(
            url,
            connect_args={"prepare_threshold": None},  # As for SQLite; poolers also need it.
            # At a stricter level, a transaction would not see what it had waited for.
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_timeout=_WAIT_SECONDS,
            hide_parameters=True,
        )
    except ImportError as error:
        raise SettingsError("PostgreSQL needs Demur's postgres extra") from error
