"""Copy detection on SQLite, by the file's identity and a mark beside it that counts commits.

The mark is the name of an empty file. A rename is never torn, fails if another process was quicker,
and is not undone by copying an older folder over this one. It follows its commit and is never
synced, so it can lag behind the store, and never leads it.
"""

import os
import re
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from casework.db.home import CopyDetector, Home, Location, MaybeCopied
from casework.db.transaction import Transaction

_MARK = re.compile(r"([1-9][0-9]{0,17})\.mark")
# Of Linux's `statx`: the flag of the birth time, and where that is in the answer.
_STATX_BTIME, _STATX_BYTES, _BTIME = 0x800, 256, slice(80, 92)


class SqliteCopyDetector(CopyDetector):
    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._folder = path, str(folder)
        self._home_since: int | None = None
        #: The last commit that this process knows of.
        self._mark = 0
        self._lock = threading.Lock()

    def place(self, tx: Transaction) -> Location:
        # Neither the path nor the device: a folder may be renamed, and a disk mounted anew.
        try:
            facts = {"inode": self._path.stat().st_ino, "born": _born(self._path)}
        except OSError:  # it was renamed while open
            return {}
        return {name: str(fact) for name, fact in facts.items() if fact}

    def last_mark(self) -> int:
        return max(self._marks(), default=0)

    def recall(self) -> Callable[[Transaction, Home], bool]:
        with self._lock:
            home_since, own = self._home_since, self._mark
        outside = self.last_mark()
        return lambda _, home: home.mark < max(outside, own if home.since == home_since else 0)

    def accept(self, tx: Transaction, home: Home) -> Callable[[], None]:
        def accepted() -> None:
            with self._lock:
                if home.since != self._home_since:
                    self._home_since, self._mark = home.since, home.mark

        return accepted

    def require_accepted(self) -> None:
        if self._home_since is None:
            raise MaybeCopied

    def count(self, connection: sqlite3.Connection) -> int:
        """The mark of a write that is about to commit. Raises if the store has gone back."""
        sql = "UPDATE casework_home SET mark = mark + 1 RETURNING since, mark"
        home_since, mark = next(iter(connection.execute(sql).fetchall()), (0, 0))
        if home_since != self._home_since or (
            mark != self._mark + 1 and mark <= max(self._mark, self.last_mark())
        ):
            raise MaybeCopied
        return int(mark)

    def committed(self, mark: int) -> None:
        with self._lock, suppress(OSError):  # the commit stands, and a later one tries again
            self._mark = max(self._mark, mark)
            try:
                os.rename(self._file(mark - 1), self._file(mark))
            except FileNotFoundError:
                self._catch_up(mark)

    def _catch_up(self, mark: int) -> None:
        os.makedirs(self._folder, exist_ok=True)
        Path(self._file(mark)).touch(0o600)
        for older in sorted(self._marks())[:-1]:
            os.unlink(self._file(older))

    def _file(self, mark: int) -> str:
        return f"{self._folder}/{mark}.mark"

    def _marks(self) -> list[int]:
        try:
            names = os.listdir(self._folder)
        except OSError:
            return []
        return [int(found[1]) for name in names if (found := _MARK.fullmatch(name))]


def _born(path: Path) -> object:
    """A file that replaces a deleted one often gets its inode, but not its time of birth.

    The file is not opened, since closing it would drop this process's locks on it.
    """
    if sys.platform != "linux":
        return getattr(path.stat(), "st_birthtime", None)
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    answer = ctypes.create_string_buffer(_STATX_BYTES)
    if statx is None or statx(0, os.fsencode(path), 0, _STATX_BTIME, answer):
        return None
    has_it = int.from_bytes(answer.raw[:4], sys.byteorder) & _STATX_BTIME
    return has_it and answer.raw[_BTIME].hex()
