"""A database whose commits are durable and whose waits are bounded, brought up to date."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, inspect, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError

from demur.base.errors import DatabaseError, SettingsError

_WAIT_SECONDS = 3

_FORMS = "give sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"
_POSTGRES_OPTIONS = {
    "connect_timeout": str(_WAIT_SECONDS),
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "application_name": "demur",
}
SCHEMA = "4"
# Rows in one transaction of the background work, so that it never keeps others waiting for long.
MAX_ROWS = 2000
_POSTGRES_MAX_VALUES = 65_535

_MIGRATIONS = Path(__file__).with_name("migrations")
_LOCK = int.from_bytes(b"demur")


class Database:
    """Opened and brought up to date. Every method blocks, and may be called from any thread."""

    def __init__(self, address: str | None) -> None:
        self._engine = _open_engine(address)
        self._is_sqlite = self._engine.name == "sqlite"
        try:
            self._migrate()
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
                yield connection
        except (exc.IntegrityError, exc.DataError):
            raise  # The statement's fault, so trying again would not help.
        except (exc.DBAPIError, exc.TimeoutError) as error:
            raise DatabaseError("the database is unavailable; try again") from error

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """A transaction that no other process's exclusive one overlaps."""
        with self.transaction() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # The second limit frees the lock from a replica that has vanished.
                connection.exec_driver_sql(
                    f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'; "
                    "SET LOCAL idle_in_transaction_session_timeout = '10s'; "
                    f"SELECT pg_advisory_xact_lock({_LOCK})"
                )
            yield connection

    def upsert(self, table: Table, *columns: str) -> Any:
        """An INSERT that updates a row with the same key: these columns, or else all."""
        insert = sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)
        names = columns or [column.name for column in table.columns if not column.primary_key]
        rest = {name: insert.excluded[name] for name in names}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=rest)

    def insert(self, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
        """Add rows, given in the order of the columns, unless their keys are there already.

        So it is safe to repeat, as it must be when the reply to a commit is lost.
        """
        names = table.columns.keys()
        marks = f"({','.join(['?' if self._is_sqlite else '%s'] * len(names))})"
        with self.transaction() as connection:
            # As few statements as will do: `executemany` fights the event loop for the GIL.
            step = self._max_values(connection) // len(names)
            for start in range(0, len(rows), step):
                some = rows[start : start + step]
                connection.exec_driver_sql(
                    f"INSERT INTO {table.name} ({','.join(names)}) "
                    f"VALUES {','.join([marks] * len(some))} ON CONFLICT DO NOTHING",
                    tuple(chain.from_iterable(some)),
                )

    def clear_journal(self) -> None:
        """Leave no copy of what was deleted in SQLite's write-ahead log."""
        if self._is_sqlite:
            with self.transaction() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _max_values(self, connection: Connection) -> int:
        """In one statement. Before 3.32, SQLite takes only 999."""
        driver = connection.connection.driver_connection
        if isinstance(driver, sqlite3.Connection):
            return driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        return _POSTGRES_MAX_VALUES

    def _migrate(self) -> None:
        with self.exclusive() as connection:
            stored = "0"
            if inspect(connection).has_table("demur_schema"):
                stored = connection.exec_driver_sql("SELECT * FROM demur_schema").scalar_one()
            if int(stored) > int(SCHEMA):
                raise DatabaseError(
                    f"it has schema {stored}, newer than the {SCHEMA} that this release reads; "
                    "upgrade Demur"
                )
            if stored != SCHEMA:
                _upgrade(connection)


def cause(error: BaseException) -> str:
    """The driver's own words, for the log: they name hosts, so no reply holds them."""
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0]


def _upgrade(connection: Connection) -> None:
    # Imported here, since most starts need no migration.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, SCHEMA)


def _open_engine(address: str | None) -> Engine:
    """With no address, use a file in the user's state folder."""
    if address is None:
        return _sqlite(user_state_path("demur", appauthor=False) / "demur.db")
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        # Not chained, since the cause may quote the password.
        raise SettingsError(f"--database is not a URL; {_FORMS}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _postgres(url)
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return _sqlite(Path(str(url.database)).expanduser())
    raise SettingsError(f"--database names neither an SQLite file nor PostgreSQL; {_FORMS}")


def _sqlite(path: Path) -> Engine:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(
            f"cannot make a folder for the database {path}: {error.strerror}; name another place "
            "with --database"
        ) from error
    engine = create_engine(
        URL.create("sqlite", database=str(path.absolute())),
        # Each size of batch is a statement of its own, too large to keep.
        connect_args={"timeout": _WAIT_SECONDS, "cached_statements": 0},
        pool_timeout=_WAIT_SECONDS,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")  # Or an erased input stays in the file.
    # SQLite does not wait for this lock, which workers that start together contend for.
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _postgres(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})
    try:
        return create_engine(
            url,
            connect_args={"prepare_threshold": None},  # As for SQLite; poolers also need it.
            pool_pre_ping=True,
            pool_timeout=_WAIT_SECONDS,
            hide_parameters=True,
        )
    except ImportError as error:
        raise SettingsError("PostgreSQL needs Demur's postgres extra") from error
