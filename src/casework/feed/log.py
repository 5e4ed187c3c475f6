"""The feed's table. Changes are numbered after they commit, so that readers never skip one."""

from collections.abc import Sequence

from casework.clock import to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import marks
from casework.errors import Conflict, Invalid
from casework.feed.records import Change, Changes, Checkpoint

_NEW = Table.of("changes", "tenant kind id at position")
_NUMBERED = Table.of("changes", "arrival position", key=1)
_NUMBERED_AT_ONCE = 5000


def note(tx: Transaction, tenant: str, kind: str, thing: str, at: int) -> None:
    tx.insert(_NEW, (tenant, kind, thing, at, 0))


def _unnumbered(tx: Transaction, tenant: str, limit: int) -> list[int]:
    sql = "SELECT arrival FROM changes WHERE tenant = ? AND position = 0 ORDER BY arrival LIMIT ?"
    return [arrival for (arrival,) in tx.all(sql, tenant, limit)]


def has_news(tx: Transaction, tenant: str) -> bool:
    return bool(_unnumbered(tx, tenant, 1))


def lock(tx: Transaction, tenant: str) -> None:
    """Takes the lock that is needed to number or remove changes."""
    tx.lock_names([f"feed\0{tenant}"])


def number(tx: Transaction, tenant: str) -> bool:
    """Numbers a batch of committed changes. Returns whether more remain."""
    lock(tx, tenant)
    last = head(tx, tenant)
    arrivals = _unnumbered(tx, tenant, _NUMBERED_AT_ONCE)
    for position, arrival in enumerate(arrivals, last + 1):
        tx.update(_NUMBERED, (arrival, position))
    tx.execute(
        "INSERT INTO feed_heads (tenant, position) VALUES (?, ?)"
        " ON CONFLICT (tenant) DO UPDATE SET position = excluded.position",
        *(tenant, last + len(arrivals)),
    )
    return len(arrivals) == _NUMBERED_AT_ONCE


def head(tx: Transaction, tenant: str) -> int:
    found = tx.one("SELECT position FROM feed_heads WHERE tenant = ?", tenant)
    return int(found[0]) if found else 0


def _within(tx: Transaction, tenant: str, position: int) -> int:
    if position > (last := head(tx, tenant)):
        raise Invalid(f"position {position} lies past the end of the feed, which is {last}")
    return last


def read(tx: Transaction, tenant: str, after: int, kinds: Sequence[str], limit: int) -> Changes:
    last = _within(tx, tenant, after)
    only = f"AND kind IN ({marks(kinds)})" if kinds else ""
    found = tx.all(
        f"SELECT position, kind, id, at FROM changes WHERE tenant = ? AND position > ? {only}"
        " ORDER BY position LIMIT ?",
        *(tenant, after, *kinds, limit),
    )
    changes = tuple(Change(position, kind, id, to_datetime(at)) for position, kind, id, at in found)
    return Changes(changes, changes[-1].position if len(changes) == limit else last)


def checkpoint(tx: Transaction, tenant: str, name: str) -> Checkpoint:
    sql = "SELECT position, version FROM feed_checkpoints WHERE tenant = ? AND name = ?"
    return Checkpoint(name, *(tx.one(sql, tenant, name) or (0, 0)))


def save(tx: Transaction, tenant: str, name: str, position: int, version: int) -> Checkpoint:
    tx.lock_names([f"checkpoint\0{tenant}\0{name}"])
    stored = checkpoint(tx, tenant, name)
    if stored.version != version:
        raise Conflict(
            f"the checkpoint {name!r} is at version {stored.version}, not {version}:"
            " another reader has moved it",
            expected=version,
            actual=stored.version,
        )
    if position < stored.position:
        problem = f"the checkpoint {name!r} is at {stored.position}, and cannot go back"
        raise Conflict(problem, position=stored.position)
    _within(tx, tenant, position)
    tx.execute(
        "INSERT INTO feed_checkpoints (tenant, name, position, version) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (tenant, name)"
        " DO UPDATE SET position = excluded.position, version = excluded.version",
        *(tenant, name, position, version + 1),
    )
    return Checkpoint(name, position, version + 1)
