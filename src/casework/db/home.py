"""Detecting that a store is a copy, which may lag behind the outside world.

A store records its home: the location where it was last found to be the original. Each commit also
leaves evidence outside the store. A process writes nothing until it has compared both with what it
finds, and compares again whenever a write raises `MaybeCopied`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from casework.clock import SECOND
from casework.db.transaction import Transaction
from casework.errors import Corrupt

#: How long workers have to vouch for a new timeline. Writes wait, so it is below their timeout.
VOUCH_TIMEOUT_SECONDS = 25.0

#: Facts that a copy does not inherit. One that this system cannot tell is left out.
Location = dict[str, str]
#: Marks the whole store as a copy, for this reason.
OnCopy = Callable[[Transaction, str], object]

_MEANINGS = {
    "inode": "its file was copied, or put back",
    "born": "its file was copied, or put back",
    "system": "it was restored into another PostgreSQL cluster",
    "database": "it was restored or cloned into another database",
    "table": "its tables were restored from a dump",
    "anchor": "its rows were restored from a dump",
    "timeline": "its server was recovered or promoted, and may lack the last commits",
}
_LOST = "it lacks commits that were made to it"


class MaybeCopied(Exception):
    """A write was not made, since the store may not be the one that this process knew."""


class Home(NamedTuple):
    since: int
    place: Location
    mark: int
    doubted_at: int | None


class CopyDetector(ABC):
    """Finds a store's location, and remembers this process's commits to it."""

    @abstractmethod
    def place(self, tx: Transaction) -> Location: ...

    @abstractmethod
    def recall(self) -> Callable[[Transaction, Home], bool]:
        """Returns a test of whether a later snapshot lacks commits that are known by now."""

    @abstractmethod
    def accept(self, tx: Transaction, home: Home) -> Callable[[], None]:
        """Returns a function that enables this process's writes. Call it after the commit."""

    def last_mark(self) -> int:
        """The commit counter that is kept outside the store, if there is one."""
        return 0


class Suspicion(NamedTuple):
    reason: str
    #: Whether all that speaks against it is a new timeline, as after a failover.
    is_open: bool = False


def read(tx: Transaction) -> Home | None:
    """`None` for a store that nothing has been written to, and for casework's own backups."""
    found = tx.one("SELECT since, place, mark, doubted_at FROM casework_home")
    try:
        return (
            Home(found[0], dict(json.loads(found[1])), int(found[2]), found[3]) if found else None
        )
    except (TypeError, ValueError):
        raise Corrupt(
            "the note of where the store is cannot be read", row="casework_home"
        ) from None


def examine(tx: Transaction, detector: CopyDetector) -> Suspicion | None:
    """Looks for signs of a copy, without writing. It must come first in a read transaction."""
    has_lost = detector.recall()
    if (home := read(tx)) is None:
        return None
    place = detector.place(tx)
    changed = [f for f in _MEANINGS if f in place and home.place.get(f, place[f]) != place[f]]
    if changed and changed != ["timeline"]:
        return Suspicion(_MEANINGS[changed[0]])
    if has_lost(tx, home):
        return Suspicion(_LOST)
    return Suspicion(_MEANINGS["timeline"], is_open=True) if changed else None


def settle(tx: Transaction, detector: CopyDetector) -> Home:
    """Records the current location as the store's home, and forgets earlier commits."""
    before = read(tx) or Home(0, {}, 0, None)
    since, mark = max(tx.lease_time(), before.since + 1), max(detector.last_mark(), before.mark + 1)
    leave(tx)
    tx.execute("INSERT INTO casework_anchor (since) VALUES (?)", since)
    home = Home(since, detector.place(tx), mark, None)
    sql = "INSERT INTO casework_home (since, place, mark) VALUES (?, ?, ?)"
    tx.execute(sql, since, json.dumps(home.place), mark)
    return home


def leave(tx: Transaction) -> None:
    """Forgets the home, for a store whose runs are already marked as copies."""
    tx.execute("DELETE FROM casework_home")
    tx.execute("DELETE FROM casework_anchor")


class Decision(NamedTuple):
    #: `None` while workers may still vouch for a new timeline.
    home: Home | None
    #: Why it has just been marked as a copy.
    reason: str | None = None


def decide(
    tx: Transaction,
    detector: CopyDetector,
    on_copy: OnCopy,
    workers: Collection[str] = (),
    *,
    wait: bool,
) -> Decision:
    """Calls `on_copy` if this is a copy. `workers`, of this process, vouch for what it finds."""
    tx.lock_names(["casework home"])
    suspicion, home = examine(tx, detector), read(tx)
    if home is None:
        return Decision(settle(tx, detector))
    if suspicion is None:
        return Decision(home)
    if suspicion.is_open:
        place = json.dumps(detector.place(tx))
        tx.among("UPDATE workers SET vouches_for = ? WHERE id IN ({})", (place,), list(workers))
        votes = {vote for (vote,) in tx.all("SELECT vouches_for FROM workers")}
        if votes == {place}:
            tx.execute("UPDATE casework_home SET place = ?, doubted_at = NULL", place)
            return Decision(home)
        now = tx.lease_time()
        if wait and votes and now < (home.doubted_at or now) + VOUCH_TIMEOUT_SECONDS * SECOND:
            tx.execute("UPDATE casework_home SET doubted_at = ? WHERE doubted_at IS NULL", now)
            return Decision(None)
    on_copy(tx, suspicion.reason)
    return Decision(settle(tx, detector), suspicion.reason)
