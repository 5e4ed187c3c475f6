"""Checkpoints of SQLite's write-ahead log, made so that they cannot meet its WAL-reset bug.

Before 3.51.3, a checkpoint that begins just as another connection's commit starts the log afresh
can lose that commit and corrupt the file: https://sqlite.org/wal.html#the_wal_reset_bug
Automatic checkpoints run beside writers, and so does one of any mode that finds a writer at work.
So each checkpoint here is made while a second connection holds the write lock.
"""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

# A log that starts afresh is cut to this size, so a larger file means that a checkpoint is due.
_MOST_BYTES = 4 * 2**20
SETTINGS = ("wal_autocheckpoint = 0", f"journal_size_limit = {_MOST_BYTES}")
_LOOK_SECONDS = 0.05
_EMPTYING_SECONDS = 1.0
_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24


class Log:
    def __init__(self, database: Path, settings: Sequence[str]) -> None:
        self._database, self._settings = database, settings
        self._next_look = 0.0

    def keep_short(self, writer: sqlite3.Connection) -> None:
        """Call it after a commit, which a failure here does not undo."""
        if time.monotonic() >= self._next_look:
            with suppress(sqlite3.Error, OSError):
                if self._size() > _MOST_BYTES:
                    self._checkpoint(writer)
                self._next_look = time.monotonic() + _LOOK_SECONDS

    def empty(self, writer: sqlite3.Connection) -> bool:
        """Leaves only the file's first page in the log. False if a reader still needs more."""
        [(page_bytes,)] = writer.execute("PRAGMA page_size").fetchall()
        [(version,)] = writer.execute("PRAGMA user_version").fetchall()
        deadline = time.monotonic() + _EMPTYING_SECONDS
        writer.execute("PRAGMA journal_size_limit = 0")
        try:
            while time.monotonic() < deadline:
                if self._checkpoint(writer):
                    # The next write starts the log afresh, and cuts off all that lies behind it.
                    writer.execute(f"PRAGMA user_version = {version}")
                    if self._size() <= _HEADER_BYTES + _FRAME_HEADER_BYTES + page_bytes:
                        return True
                time.sleep(0.01)
            return False
        finally:
            writer.execute(f"PRAGMA journal_size_limit = {_MOST_BYTES}")

    def _size(self) -> int:
        return os.stat(f"{self._database}-wal").st_size

    def _checkpoint(self, writer: sqlite3.Connection) -> bool:
        """Returns whether the whole log is in the database's file now."""
        try:
            writer.execute("BEGIN IMMEDIATE")
            address = f"{self._database.as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, timeout=0, uri=True)) as other:
                for setting in self._settings:
                    other.execute(f"PRAGMA {setting}")
                [(busy, frames, copied)] = other.execute("PRAGMA wal_checkpoint").fetchall()
        finally:
            writer.rollback()
        return bool(not busy and frames == copied)
