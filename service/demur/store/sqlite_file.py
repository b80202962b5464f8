"""SQLite's file: private to its owner, shrinking as rows go, and usable on a full disk."""

import logging
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, inspect

from demur.base.errors import DatabaseError, SettingsError

logger = logging.getLogger(__name__)

_OLDEST_VERSION = (3, 35)
_MIB = 2**20
_MARGIN_BYTES = 64 * _MIB  # Of the disk, which the log leaves for labels and erasure.
_INCREMENTAL = 2  # Of `auto_vacuum`.


class SqliteFile:
    def __init__(self, path: Path, wait_seconds: float) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise SettingsError(f"Python has SQLite {sqlite3.sqlite_version}, and 3.35 is needed")
        self._path = path
        self._wait_seconds = wait_seconds
        # Even deleting writes to the journal first, so this holds room for when the disk is full.
        self._reserve = Path(f"{path}-reserve")
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SettingsError(
                f"cannot make a folder for the database {path}: {error.strerror}; name another "
                "place with --database"
            ) from error
        self._margin = min(_MARGIN_BYTES, shutil.disk_usage(path.parent).total // 3)
        self.release_reserve_if_full()
        self._make_private()
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # Each size of batch is a statement of its own, too large to keep.
            connect_args={"timeout": wait_seconds, "cached_statements": 0},
            pool_timeout=wait_seconds,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", self._configure)

    def clear_journal(self) -> bool:
        """Leave no copy of what was deleted. False if a reader is in the way."""
        # Writers wait meanwhile, so this does not wait for long.
        with self._connect(wait_seconds=0.25) as connection:
            is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not is_busy

    def make_shrinkable(self) -> None:
        """This rewrites the file. If it cannot, freed space is reused but never given back."""
        if self._free_bytes() < 3 * self._path.stat().st_size:
            return
        with suppress(DatabaseError), self._connect(self._wait_seconds) as connection:
            if _pragma(connection, "auto_vacuum") != _INCREMENTAL:
                connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")

    def missing_bytes(self, size: int = 0, share: float = 1) -> int:
        """How much more room it would take to write `size` and leave a share of the margin."""
        # What is written goes to the journal, and from there to the file.
        wanted, free = 2 * size + int(share * self._margin), self._free_bytes()
        if free >= wanted:
            return 0
        with self._connect(self._wait_seconds) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")  # So that the journal is reused.
            journal = Path(f"{self._path}-wal").stat().st_size
            return max(0, wanted - free - _unused_bytes(connection), 2 * size - free - journal)

    def tidy(self) -> None:
        """Give some freed space back to the disk, and renew the reserve, unless room is short."""
        if self._free_bytes() < self._margin:
            return
        size = self._path.stat().st_size
        wanted = min(self._margin // 4, max(size, _MIB))
        with suppress(OSError):
            if not self._reserve.exists() or 2 * self._reserve.stat().st_size < wanted:
                self._reserve.touch(0o600)
                self._reserve.write_bytes(bytes(wanted))
        with self._connect(self._wait_seconds) as connection:
            if _unused_bytes(connection) > max(size // 10, _MIB):
                connection.executescript(
                    "PRAGMA incremental_vacuum(4096); PRAGMA wal_checkpoint(PASSIVE)"
                )

    def release_reserve_if_full(self) -> None:
        with suppress(OSError):
            if self._free_bytes() < self._margin // 16:
                self._reserve.unlink()
                logger.warning("The disk of %s is full, so its reserve is now in use", self._path)

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def _make_private(self) -> None:
        """SQLite gives its journals the file's mode. A mode that keeps others out is left alone."""
        with suppress(OSError):  # Closing a file that is open here would drop SQLite's locks.
            self._path.touch(0o600, exist_ok=False)
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                file = Path(f"{self._path}{suffix}")
                if file.is_file() and file.stat().st_mode & stat.S_IRWXO:
                    file.chmod(0o600)

    @contextmanager
    def _connect(self, wait_seconds: float) -> Iterator[sqlite3.Connection]:
        """For the statements that no transaction may hold."""
        try:
            with closing(sqlite3.connect(self._path, wait_seconds)) as connection:
                self._configure(connection, None)
                yield connection
        except sqlite3.Error as error:
            self.release_reserve_if_full()
            raise DatabaseError("the database is unavailable; try again") from error

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")  # Or an erased input stays in the file.
        connection.execute(f"PRAGMA journal_size_limit = {8 * _MIB}")
        # SQLite does not wait for this lock, which workers that start together contend for.
        deadline = time.monotonic() + self._wait_seconds
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)


def set_statistics(connection: Connection) -> None:
    """Tell the planner that tables are large, and that `name` and a flag narrow nothing down.

    Left to guess, it takes a name to pick ten rows, and reads a whole log in place of an index.
    """
    run = connection.exec_driver_sql
    run("ANALYZE sqlite_schema")
    run("DELETE FROM sqlite_stat1")
    for table in inspect(connection).get_table_names():
        for index in run(f"PRAGMA index_list({table})").all():
            rows = 10**5 if index.partial else 10**6
            if index.name == "audited_decisions":  # Or audits are sought among all the cases.
                rows //= 10
            columns = [column.name for column in run(f"PRAGMA index_info({index.name})")]
            matches = [{"name": rows, "has_input": rows // 2}.get(each, 1) for each in columns]
            stat = " ".join(map(str, [rows, *matches]))
            run("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", (table, index.name, stat))
    run("ANALYZE sqlite_schema")  # Which loads them.


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def _unused_bytes(connection: sqlite3.Connection) -> int:
    return _pragma(connection, "freelist_count") * _pragma(connection, "page_size")
