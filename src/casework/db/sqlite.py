"""SQLite: one file, for any number of processes on one machine."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import astuple

from casework.clock import system_clock
from casework.db import driver, schema, wal
from casework.db.appending import RECORDS, Answer, Appender, AppendRequest
from casework.db.home import MaybeCopied
from casework.db.home_sqlite import SqliteCopyDetector
from casework.db.pool import Pool
from casework.db.transaction import Pending, Row, Table, Transaction, marks
from casework.errors import CaseworkError, Corrupt, Invalid, Unavailable

T = TypeVar("T")

OLDEST = (3, 35)
TYPES = {"SERIAL": "INTEGER"}
SETTINGS = ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON", *wal.SETTINGS)
_WATCH_SECONDS = 0.015
_TICKS_TO_REST = 10
# Short, and retried: SQLite's own waits grow to 100 ms, so a busy neighbour would starve us.
_BUSY_SECONDS = 0.008
_ROWS_A_STATEMENT = 64
_NULL = float("nan")  # as SQLite stores it
_CREATING = threading.Lock()
_TIPS = Table.of("runs", "unread tenant id owner generation length updated_at length head", key=6)
_HEADS = Table.of("runs", "tenant id generation head", key=2)


@lru_cache(maxsize=1024)
def _without_row_locks(sql: str) -> str:
    return re.sub(r"\bFOR (UPDATE|KEY SHARE)( SKIP LOCKED)?", "", sql)


@lru_cache(maxsize=1024)
def _insert_sql(table: Table, count: int) -> str:
    rows = ", ".join([f"({marks(table.columns)})"] * count)
    return f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES {rows}"


@lru_cache(maxsize=1024)
def _fetch_sql(table: Table, count: int) -> str:
    keys = table.columns[: table.key]
    if count == 1:  # a lone run's commit is all latency, and this saves a temporary table
        match = " AND ".join(f"{key} = ?" for key in keys)
        return f"SELECT {', '.join(table.columns)} FROM {table.name} WHERE {match}"
    wanted = ", ".join([f"({marks(keys)})"] * count)
    match = " AND ".join(f"t.{key} = k.column{at}" for at, key in enumerate(keys, 1))
    columns = ", ".join(f"t.{column}" for column in table.columns)
    return f"SELECT {columns} FROM (VALUES {wanted}) k CROSS JOIN {table.name} t ON {match}"


@lru_cache(maxsize=1024)
def _delete_sql(table: Table, count: int) -> str:
    keys = table.columns[: table.key]
    wanted = ", ".join([f"({marks(keys)})"] * count)
    return (
        f"DELETE FROM {table.name} WHERE ({', '.join(keys)}) IN (SELECT * FROM (VALUES {wanted}))"
    )


@lru_cache(maxsize=1024)
def _update_sql(table: Table, count: int) -> str:
    """One statement for many rows: `executemany` would give up the GIL for each."""
    given = [f"{'?' if count == 1 else 'given.column'}{at + 1}" for at in range(len(table.columns))]
    parts = [f"{column} = {value}" for column, value in zip(table.columns, given, strict=True)]
    changes, match = ", ".join(parts[table.key :]), " AND ".join(parts[: table.key])
    rows = ", ".join([f"({marks(table.columns)})"] * count)
    source = "" if count == 1 else f"FROM (VALUES {rows}) given"
    return f"UPDATE {table.name} SET {changes} {source} WHERE {match}"


class SqliteTransaction(Transaction):
    leaves_traces = True

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    def fetch(self, table: Table, keys: Sequence[Row], lock: str = "") -> list[Row]:
        if not keys:
            return []
        self.flush()
        return self._in_chunks(_fetch_sql, table, keys)

    def append(self, requests: list[AppendRequest]) -> list[bool]:
        self.flush()
        before = self._connection.total_changes
        self._update(_TIPS, [(0, *astuple(each)[:-1]) for each in requests])
        stored = [True] * len(requests)
        if self._connection.total_changes - before < len(requests):
            # With the generation, since a worker that has lost a run may share this writer.
            now = set(self.fetch(_HEADS, [(each.tenant, each.id) for each in requests]))
            stored = [
                (each.tenant, each.id, each.generation, each.head) in now for each in requests
            ]
        self._insert(
            RECORDS, [record for each in compress(requests, stored) for record in each.records]
        )
        return stored

    def lock_names(self, names: Iterable[str], *, shared: bool = False) -> None:
        """Does nothing, since a SQLite writer already excludes every other."""

    def lease_time(self) -> int:
        return system_clock()

    def index_words(self, tenant: str, position: int, words: Sequence[str]) -> None:
        sql = "INSERT INTO memory_words (rowid, tenant, words) VALUES (?, ?, ?)"
        self.execute(sql, position, tenant, " ".join(words))

    def unindex_words(self, positions: Sequence[int]) -> None:
        self.among("DELETE FROM memory_words WHERE rowid IN ({})", (), positions)

    def match_words(self, words: Sequence[str]) -> list[int]:
        sql = "SELECT rowid FROM memory_words WHERE memory_words MATCH ?"
        return [position for (position,) in self.all(sql, " OR ".join(words))]

    def _query(self, sql: str, values: Row) -> list[Row]:
        return self._connection.execute(_without_row_locks(sql), values).fetchall()

    def _execute(self, sql: str, values: Row) -> None:
        self._connection.execute(_without_row_locks(sql), values)

    def _insert(self, table: Table, rows: Sequence[Row]) -> None:
        self._in_chunks(_insert_sql, table, rows)

    def _insert_returning(self, table: Table, rows: Sequence[Row], tail: str) -> Pending:
        return self._in_chunks(lambda *each: f"{_insert_sql(*each)} {tail}", table, rows).copy

    def _delete(self, table: Table, keys: Sequence[Row]) -> None:
        self._in_chunks(_delete_sql, table, keys)

    def _update(self, table: Table, rows: Sequence[Row]) -> None:
        self._in_chunks(_update_sql, table, rows)

    def _in_chunks(
        self, sql: Callable[[Table, int], str], table: Table, rows: Sequence[Row]
    ) -> list[Row]:
        found: list[Row] = []
        done = 0
        while left := len(rows) - done:
            # Powers of two, because preparing a statement costs more than running it.
            count = min(1 << left.bit_length() - 1, _ROWS_A_STATEMENT)
            values = [
                # `sqlite3` looks for an adapter for these two, which costs more than storing them.
                _NULL if value is None else bytearray(value) if type(value) is bytes else value
                for row in rows[done : done + count]
                for value in row
            ]
            found += self._connection.execute(sql(table, count), values).fetchall()
            done += count
        return found

    def is_driver_error(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.Error)


class _Appender:
    """Hands the writer a whole round. Woken earlier, it would only fight for the GIL."""

    def __init__(self, post_in_bulk: Callable[..., None]) -> None:
        self._post_in_bulk = post_in_bulk
        self._waiting: list[tuple[AppendRequest, Answer]] = []

    def add(self, request: AppendRequest, answer: Answer) -> None:
        self._waiting.append((request, answer))

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._post_in_bulk(SqliteTransaction.append, waiting)

    def close(self) -> None:
        """It has no connection of its own."""


class _UnchangedPolls:
    """Counts the polls in a row that found a file unchanged, which is cheaper than a query."""

    def __init__(self, path: str) -> None:
        self._path, self._changed_at, self._looks = path, 0, 0

    def count(self) -> int:
        try:
            changed_at = os.stat(self._path).st_mtime_ns
        except OSError:
            return 0
        self._looks = self._looks + 1 if changed_at == self._changed_at else 0
        self._changed_at = changed_at
        return self._looks


class Sqlite(driver.Driver):
    single_writer = True
    detector: SqliteCopyDetector
    lock_folder: Path

    def __init__(self, path: str) -> None:
        if path in ("", ":memory:"):
            raise Invalid("casework needs a database file: work in memory would not survive")
        _check_library()
        self.path = Path(path).resolve()
        self._log = wal.Log(self.path, SETTINGS)
        self._looked = False
        self.lock_folder = self.path.with_name(self.path.name + "-workers")
        self.detector = SqliteCopyDetector(self.path, self.lock_folder)

    def connect(self) -> sqlite3.Connection:
        if not self._looked:
            self._look_without_touching()
            self.create()
            self._looked = True
        connection = sqlite3.connect(
            self.path,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def connect_when_free(self) -> sqlite3.Connection:
        """Like `connect`, but waits for whoever is setting the database up or writing to it."""
        pool = Pool(self.connect)
        self._retry_while_busy(pool, lambda _: None)
        connection: sqlite3.Connection = pool.take()
        return connection

    def create(self) -> None:
        """Makes a missing file for its owner alone. SQLite gives its log the same mode."""
        # Closing the file would drop the locks of another thread that had just opened it.
        with _CREATING, suppress(OSError):  # it exists, or SQLite will say what is wrong
            self.path.touch(0o600, exist_ok=False)
            self.lock_folder.mkdir(0o700)

    def check_path(self) -> None:
        path = self.path
        if not path.parent.is_dir():
            raise Invalid(f"cannot open {path}: its folder does not exist")
        if path.is_dir():
            raise Invalid(f"{path} is a folder: name a file in it")
        if path.exists() and path.stat().st_size == 1:  # which SQLite would take for empty
            raise Invalid(f"{path} is not a SQLite database")

    def _look_without_touching(self) -> None:
        self.check_path()
        path = self.path
        # Closing a connection that can write would fold a log left by a crash into the file.
        if path.exists() and path.with_name(path.name + "-wal").exists():
            uri = f"{path.as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, timeout=_BUSY_SECONDS, uri=True)) as connection:
                self._once(connection, self._is_set_up, write=False)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        # Looked at first: even switching to WAL would change a file that is not ours.
        ready, _ = self._once(connection, self._is_set_up, write=False)
        (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
        if mode != "wal":
            raise Unavailable(f"{self.path} cannot be put in WAL mode: use a local disk")
        for setting in SETTINGS:
            connection.execute(f"PRAGMA {setting}")
        if not ready:
            self._once(connection, self._set_up, write=True)

    def _is_set_up(self, tx: Transaction) -> bool:
        tables = [name for (name,) in tx.all("SELECT name FROM sqlite_master")]
        return schema.is_set_up(tx, tables, str(self.path)) and self.admits(tx)

    def _set_up(self, tx: Transaction) -> None:
        if not self._is_set_up(tx):
            for statement in schema.statements("sqlite", TYPES):
                tx.execute(statement)

    def transact(
        self, pool: Pool, work: Callable[[Transaction], T], *, write: bool, at_home: bool = True
    ) -> tuple[T, set[Hashable]]:
        once = partial(self._once, work=work, write=write, counted=write and at_home)
        return self._retry_while_busy(pool, once)

    def transact_at_once(
        self, pool: Pool, work: Callable[[Transaction], T]
    ) -> tuple[T, set[Hashable]] | None:
        if (connection := pool.take_if_idle()) is None:
            return None
        try:
            return self._once(connection, work, write=True, counted=True)
        except MaybeCopied:
            return None
        except sqlite3.Error as error:
            if is_contention(error):
                return None
            raise self.explain(error) from error
        finally:
            pool.give_back(connection)

    def appender(self, post_in_bulk: Callable[..., None]) -> Appender:
        return _Appender(post_in_bulk)

    def _retry_while_busy(self, pool: Pool, work: Callable[[sqlite3.Connection], T]) -> T:
        deadline = time.monotonic() + driver.LOCK_TIMEOUT_SECONDS
        while True:
            try:
                connection = pool.take()
                try:
                    return work(connection)
                finally:
                    pool.give_back(connection)
            except sqlite3.Error as error:
                if not is_contention(error) or time.monotonic() > deadline:
                    raise self.explain(error) from error
                time.sleep(0.001)

    def _once(
        self,
        connection: sqlite3.Connection,
        work: Callable[[Transaction], T],
        *,
        write: bool,
        counted: bool = False,
    ) -> tuple[T, set[Hashable]]:
        if counted:
            self.detector.require_accepted()
        tx, changes, mark = SqliteTransaction(connection), connection.total_changes, 0
        try:  # the BEGIN too: on the main thread, Ctrl-C can come just as it returns
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            result = work(tx)
            tx.flush()
            if counted and connection.total_changes != changes:
                mark = self.detector.count(connection)
            self._commit(connection, write=write)
        except BaseException:
            with suppress(sqlite3.Error):
                connection.rollback()
            raise
        if mark:
            self.detector.committed(mark)
        if write:
            self._log.keep_short(connection)
        return result, tx.signals

    def _commit(self, connection: sqlite3.Connection, *, write: bool) -> None:
        try:
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            if write and _code(error) == sqlite3.SQLITE_IOERR:
                problem = f"{self.path} failed during a commit: {error}"
                raise Unavailable(problem, may_have_committed=True) from error
            raise

    def explain(self, error: sqlite3.Error) -> CaseworkError:
        if _code(error) == sqlite3.SQLITE_NOTADB:
            return Invalid(f"{self.path} is not a SQLite database")
        if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CONSTRAINT):
            return Corrupt(f"{self.path} is damaged: {error}", row=str(self.path))
        if "no such module: fts5" in str(error):
            return Invalid("this Python's SQLite lacks FTS5: use another build, or PostgreSQL")
        if is_contention(error):
            return Unavailable(
                f"another program has held {self.path} for {driver.LOCK_TIMEOUT_SECONDS:g} seconds"
            )
        return Unavailable(f"cannot use {self.path}: {error}")

    def rebuild_file(self, writer: Pool) -> None:
        def rebuild(connection: sqlite3.Connection) -> None:
            # The index keeps deleted words until its segments are merged.
            connection.execute("INSERT INTO memory_words (memory_words) VALUES ('optimize')")
            # `secure_delete` misses the copies that rebalancing has left in pages' free space.
            connection.execute("VACUUM")

        self._retry_while_busy(writer, rebuild)

    def empty_log(self, writer: Pool) -> bool:
        return self._retry_while_busy(writer, self._log.empty)

    def watch(
        self, writer: Pool, changed: Callable[[], None], pause: Callable[[float], bool]
    ) -> None:
        seen, log = None, _UnchangedPolls(f"{self.path}-wal")
        while pause(_WATCH_SECONDS):
            # A commit shows only some time after its write, and the file's time is coarse.
            if (still := log.count()) > _TICKS_TO_REST and still % _TICKS_TO_REST:
                continue
            with suppress(sqlite3.Error, CaseworkError):
                # Asked on the writer's connection, the version ignores this process's commits.
                connection = writer.take()
                try:
                    version = connection.execute("PRAGMA data_version").fetchall()
                finally:
                    writer.give_back(connection)
                if version != seen:
                    seen = version
                    changed()


def _check_library() -> None:
    if sqlite3.sqlite_version_info < OLDEST:
        raise Invalid(
            f"this Python has SQLite {sqlite3.sqlite_version}; casework needs"
            f" {OLDEST[0]}.{OLDEST[1]} or later: use a newer Python build, or PostgreSQL"
        )


def is_contention(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
