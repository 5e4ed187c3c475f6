"""Copy detection on PostgreSQL, by cluster, database, table, anchor row and timeline.

A process remembers its last commits, so that it can look for them on another server. Each write
counts itself in a row, its lane, which no other write uses meanwhile. That also gives it something
to replicate, so that it cannot be acknowledged ahead of an earlier commit that it has seen. The
usual commit needs no lane: its last record is its evidence.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql

from casework.db.appending import AppendRequest
from casework.db.home import CopyDetector, Home, Location, MaybeCopied
from casework.db.transaction import Table, Transaction

# The state of the error with which `enter_lane` refuses a write.
_DISPLACED = "CW001"

_TABLE = "'casework.casework_home'::regclass::oid"
_FACTS = {
    "database": "(SELECT oid FROM pg_database WHERE datname = current_database())",
    "table": _TABLE,
    "anchor": "(SELECT max(xmin::text) FROM casework.casework_anchor)",
}
# A compatible service may lack these, or keep them from the role.
_OPTIONAL = {
    "system": "(pg_control_system()).system_identifier",
    # The control file's timeline changes only with the next checkpoint.
    "timeline": "CASE WHEN NOT pg_is_in_recovery()"
    " THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END",
    "started": "extract(epoch FROM pg_postmaster_start_time())",
}
# `enter_lane` deletes lanes after twice this, so a process looks for none that is older.
_MEMORY_SECONDS = 24 * 3600
_LANES = Table.of("casework_lanes", "id commits", key=1)
_HASHES = Table.of("journal", "tenant run_id seq hash", key=3)
# A commit that is there proves all before it. With several workers, answers can overtake others.
_APPENDS_KEPT = 16


class PostgresCopyDetector(CopyDetector):
    def __init__(self) -> None:
        self._facts: dict[str, str] | None = None
        self._home_since: int | None = None
        #: True on the server, and in the database, that this process has accepted. Every write
        #: asks, since a pooler can change both under an open connection.
        self.at_home = "false"
        self._lock = threading.Lock()
        self._free: list[tuple[str, int]] = []
        #: Each lane's last acknowledged commit, and when that was.
        self._lanes: dict[str, tuple[int, float]] = {}
        #: Records that were acknowledged after the last write in a lane began, and when.
        self._appended: deque[tuple[float, tuple[str, str, int, bytes]]] = deque(
            maxlen=_APPENDS_KEPT
        )

    def probe(self, connection: psycopg.Connection[Any]) -> None:
        """Finds out what the server can tell. Outside a transaction, which a refusal would end."""
        if self._facts is None:
            facts = dict(_FACTS)
            for name, expression in _OPTIONAL.items():
                try:
                    connection.execute(f"SELECT {expression}".encode())
                    facts[name] = expression
                except psycopg.Error as error:
                    # Not supported, not allowed or not there; or not in this server's state.
                    if (error.sqlstate or "")[:2] not in ("0A", "42", "55", "XX"):
                        raise
            self._facts = facts

    def place(self, tx: Transaction) -> Location:
        facts = {name: each for name, each in (self._facts or {}).items() if name != "started"}
        [found] = tx.all(f"SELECT {', '.join(facts.values())}")
        return {name: str(fact) for name, fact in zip(facts, found, strict=True) if fact}

    def recall(self) -> Callable[[Transaction, Home], bool]:
        with self._lock:
            home_since, since = self._home_since, time.time() - _MEMORY_SECONDS
            lanes = {lane: number for lane, (number, at) in self._lanes.items() if at > since}
            records = {record for _, record in self._appended}

        def has_lost(tx: Transaction, home: Home) -> bool:
            if home.since != home_since:
                return home.since < (home_since or 0)
            counted: dict[str, int] = dict(tx.fetch(_LANES, [(lane,) for lane in lanes]))
            if any(counted.get(lane, 0) < number for lane, number in lanes.items()):
                return True
            found = tx.fetch(_HASHES, [record[:3] for record in records])
            return not records <= set(found)

        return has_lost

    def accept(self, tx: Transaction, home: Home) -> Callable[[], None]:
        started = (self._facts or {}).get("started", "0")
        server = f"concat_ws(' ', {started}, pg_is_in_recovery(), {_TABLE}, current_database())"
        [(found,)] = tx.all(f"SELECT {server}")

        def accepted() -> None:
            with self._lock:
                if home.since != self._home_since:
                    self._home_since = home.since
                    self._lanes.clear()
                    self._appended.clear()
                self.at_home = f"{server} = {sql.quote(found)}"

        return accepted

    @contextmanager
    def lane(self, connection: psycopg.Connection[Any]) -> Iterator[str]:
        """The call with which a write begins. The block must end with its commit, or raise."""
        if self._home_since is None:
            raise MaybeCopied
        with self._lock:
            lane, number = self._free.pop() if self._free else (os.urandom(8).hex(), 0)
            number, began, at_home = number + 1, time.monotonic(), self.at_home
        try:
            yield f"enter_lane({at_home}, '{lane}', {number})"
            with self._lock:
                self._lanes[lane] = (number, time.time())
                while self._appended and self._appended[0][0] < began:
                    self._appended.popleft()
        except psycopg.Error as error:
            if error.sqlstate == _DISPLACED:
                raise MaybeCopied from None
            raise
        finally:
            if not connection.closed:  # else its transaction may live on, and hold the row
                self._free.append((lane, number))

    def appended(self, last: AppendRequest) -> None:
        record = (last.tenant, last.id, last.length, last.head)
        with self._lock:
            self._appended.append((time.monotonic(), record))
