"""`RawStore` for SQLite."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from casework.db import driver, raw, schema, sqlite
from casework.db.raw import Access, Column, RawStore
from casework.db.sqlite import Sqlite, SqliteTransaction
from casework.db.transaction import Row, Table, marks

_PAGES_A_STEP = 1024
# The word index keeps its own bookkeeping in tables that go with it.
_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table'"
    " AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'memory_words_*'"
)


class RawSqlite(RawStore):
    dialect, types = "sqlite", sqlite.TYPES

    def __init__(self, file: Sqlite, connection: sqlite3.Connection, begin: str) -> None:
        self.path, self.address, self.name = file.path, str(file.path), file.path.name
        self._file, self._connection, self._begin = file, connection, begin
        self.detector = file.detector
        self._tx: SqliteTransaction | None = None

    @property
    def tx(self) -> SqliteTransaction:
        if self._tx is None:
            self._connection.execute(self._begin)
            self._tx = SqliteTransaction(self._connection)
        return self._tx

    def explaining(self) -> AbstractContextManager[None]:
        return _explaining(self._file)

    def state(self) -> schema.State:
        names = [name for (name,) in self.tx.all("SELECT name FROM sqlite_master")]
        return schema.state(self.tx, names, self.address)

    def tables(self) -> list[str]:
        return [name for (name,) in self.tx.all(_TABLES)]

    def columns(self, table: str) -> list[Column]:
        found = self.tx.all("SELECT name, type FROM pragma_table_info(?)", table)
        words = {own: shared for shared, own in self.types.items()}
        return [Column(name, words.get(kind) or kind) for name, kind in found]

    def commit(self) -> None:
        with self.explaining():
            self.tx.flush()
            self._file._commit(self._connection, write=True)
        self._tx = None

    def compact(self) -> None:
        self._connection.executescript(
            "INSERT INTO memory_words (memory_words) VALUES ('optimize');"
            " VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"
        )

    def end_snapshot(self) -> None:
        self._connection.rollback()
        self._tx = None

    def load(self, table: Table, rows: Sequence[Row]) -> None:
        self.tx.flush()
        columns = ", ".join(table.columns)
        sql = f"INSERT INTO {table.name} ({columns}) VALUES ({marks(table.columns)})"
        with self.explaining():
            self._connection.executemany(sql, rows)

    def reserve(self, table: str, column: str, first: int, last: int) -> int:
        [(taken,)] = self.tx.all(f"SELECT max({column}) FROM {table}")
        return max((taken or 0) + 1 - first, 0)

    def indexed_words(self, tenant: str | None) -> AbstractContextManager[Iterator[Row]]:
        sql = "SELECT tenant, rowid, words FROM memory_words WHERE tenant = coalesce(?, tenant)"
        return self.stream(sql, tenant)

    def damage(self) -> list[str]:
        lines = [line for (line,) in self.tx.all("PRAGMA integrity_check(20)")]
        # Some releases of SQLite cannot check the word index without writing.
        return [line for line in lines if line != "ok" and "readonly database" not in line]

    def copy_pages(self, path: Path, step: Callable[[int, int], None]) -> None:
        """Copies this transaction's snapshot to a file. Call it before writing anything."""
        self.tables()  # begins the snapshot, without which each commit elsewhere restarts the copy
        with _explaining(Sqlite(str(path))), closing(_connect_draft(path)) as copy:
            self._connection.backup(
                copy, pages=_PAGES_A_STEP, progress=lambda _, left, total: step(total - left, total)
            )

    def _stream(self, sql: str, values: Row) -> Iterable[Row]:
        self.tx.flush()
        return self._connection.execute(sql, values)


@contextmanager
def _explaining(file: Sqlite) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise file.explain(error) from error


@contextmanager
def opened(file: Sqlite, access: Access) -> Iterator[RawSqlite]:
    connect = {Access.READ: _read, Access.WRITE: _write, Access.EXCLUSIVE: _take}[access]
    with _explaining(file), closing(connect(file)) as connection:
        yield RawSqlite(file, connection, "BEGIN IMMEDIATE" if access is Access.WRITE else "BEGIN")


@contextmanager
def draft(path: Path) -> Iterator[RawSqlite]:
    """A file that nobody else knows of yet, and that is thrown away if anything fails."""
    file = Sqlite(str(path))
    with _explaining(file), closing(_connect_draft(path)) as connection:
        yield RawSqlite(file, connection, "BEGIN")


def _connect(address: str, timeout: float = driver.LOCK_TIMEOUT_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(address, timeout=timeout, isolation_level=None, uri=True)


def _connect_draft(path: Path) -> sqlite3.Connection:
    connection = _connect(path.resolve().as_uri())
    # Out of WAL mode, it is one file, and can be read where nothing can be written.
    connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    return connection


def _read(file: Sqlite) -> sqlite3.Connection:
    file.check_path()
    if not file.path.exists():
        return _connect(":memory:")
    # One that can write would fold a log left by a crash into the file. One that cannot would
    # leave an empty log behind.
    has_log = file.path.with_name(file.path.name + "-wal").exists()
    connection = _connect(f"{file.path.as_uri()}?mode={'ro' if has_log else 'rw'}")
    connection.execute("PRAGMA query_only = ON")
    return connection


def _write(file: Sqlite) -> sqlite3.Connection:
    connection = file.connect_when_free()
    connection.execute(f"PRAGMA busy_timeout = {round(driver.LOCK_TIMEOUT_SECONDS * 1000)}")
    return connection


def _take(file: Sqlite) -> sqlite3.Connection:
    """Locks the file. In WAL mode, that works only while no other connection is open."""
    with opened(file, Access.READ) as look:
        look.state()
    file.create()
    connection = _connect(file.path.as_uri(), raw.EXCLUSIVE_TIMEOUT_SECONDS)
    try:
        for setting in ("locking_mode = EXCLUSIVE", *sqlite.SETTINGS):
            connection.execute(f"PRAGMA {setting}")
        connection.executescript("BEGIN EXCLUSIVE; ROLLBACK")
    except sqlite3.Error as error:
        connection.close()
        if sqlite.is_contention(error):
            raise raw.in_use(str(file.path), "another program, which has it open") from None
        raise
    return connection
