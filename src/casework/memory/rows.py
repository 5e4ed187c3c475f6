"""Reading memories. Writing, holding, erasing or reading one for a run locks its subject."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

from casework import codec
from casework.clock import is_instant, to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt, Forgotten, NotFound
from casework.memory.records import Memory, Sensitivity, Trust

Version = tuple[str, int]

_VERSIONS = Table.of(
    "memory_versions",
    "tenant id version untrusted sensitivity written_by created_at superseded_at expires_at"
    " keep_for digest provenance content",
    key=3,
)
LINEAGE = Table.of("memory_lineage", "tenant id version source_id source_version", key=3)
_HEADS = Table.of("memories", "tenant id position version subject purpose ends_at", key=2)


class Head(NamedTuple):
    """A memory's row, apart from its versions. Without a subject it is a tombstone."""

    id: str
    position: int
    version: int
    subject: str | None
    purpose: str | None
    ends_at: int | None

    def has_expired(self, now: int) -> bool:
        if self.ends_at is not None and not is_instant(self.ends_at):
            raise unreadable(self.id)
        return self.ends_at is not None and self.ends_at <= now


def unreadable(memory_id: str) -> Corrupt:
    return Corrupt(f"memory {memory_id!r} is unreadable", row=f"memory {memory_id!r}")


def missing(memory_id: str) -> NotFound:
    return NotFound(f"there is no memory {memory_id!r}", what="memory", id=memory_id)


def subject_lock(tenant: str, subject: str) -> str:
    return f"subject\0{tenant}\0{subject}"


def heads(tx: Transaction, tenant: str, ids: Iterable[str]) -> dict[str, Head]:
    found = tx.fetch(_HEADS, [(tenant, memory_id) for memory_id in dict.fromkeys(ids)])
    return {columns[1]: Head(*columns[1:]) for columns in found}


def head_of(tx: Transaction, tenant: str, memory_id: str) -> Head | None:
    return heads(tx, tenant, [memory_id]).get(memory_id)


def lock_heads(tx: Transaction, tenant: str, ids: Sequence[str]) -> dict[str, Head]:
    """Reads twice, since the subject to lock is in the row. An id's subject never changes."""
    before = heads(tx, tenant, ids)
    tx.lock_names(subject_lock(tenant, head.subject) for head in before.values() if head.subject)
    return heads(tx, tenant, before)


def require_live(head: Head | None, memory_id: str, now: int) -> Head:
    if head is None:
        raise missing(memory_id)
    if head.subject is None or head.has_expired(now):
        how = "has been forgotten" if head.subject is None else "has expired"
        raise Forgotten(f"memory {memory_id!r} {how}", what="memory", id=memory_id)
    return head


def get(tx: Transaction, tenant: str, head: Head, version: int) -> Memory:
    if version == head.version:
        return load_current(tx, tenant, [(head.id, version)])[0]
    if found := load(tx, tenant, [(head.id, version)]):
        return found[0]
    name = f"version {version} of memory {head.id!r}"
    if version < head.version:
        raise Forgotten(f"{name} has been forgotten", what="memory", id=head.id)
    raise NotFound(f"there is no {name}", what="memory", id=head.id)


def load_current(tx: Transaction, tenant: str, wanted: Sequence[Version]) -> list[Memory]:
    """Loads versions that must exist, so that a missing one is corruption."""
    found = load(tx, tenant, wanted)
    if lost := set(wanted) - {(memory.id, memory.version) for memory in found}:
        raise unreadable(min(lost)[0])
    return found


def load(tx: Transaction, tenant: str, wanted: Sequence[Version]) -> list[Memory]:
    """Loads the versions that still exist, expired or not, in the order given."""
    keys = [(tenant, *version) for version in wanted]
    versions, links = tx.fetch_soon(_VERSIONS, keys), tx.fetch_soon(LINEAGE, keys)
    owners = heads(tx, tenant, (memory_id for memory_id, _ in wanted))
    stored = {columns[1:3]: columns for columns in versions()}
    sources: dict[Row, list[Version]] = {version: [] for version in wanted}
    for link in links():
        sources[link[1:3]].append((link[3], link[4]))
    return [_memory(owners[key[0]], stored[key], sources[key]) for key in wanted if key in stored]


def _memory(head: Head, columns: Row, sources: list[Version]) -> Memory:
    version, untrusted, sensitivity, by, created, superseded, expires, keep_for = columns[2:10]
    digest, provenance, content = columns[10:]
    name = f"memory {head.id!r}"
    if head.ends_at is not None and not is_instant(head.ends_at):
        raise unreadable(head.id)
    try:
        if sha256(content).hexdigest() != digest or head.subject is None or head.purpose is None:
            raise unreadable(head.id)
        return Memory(
            id=head.id,
            version=version,
            subject=head.subject,
            purpose=head.purpose,
            content=codec.load(content, name),
            digest=digest,
            provenance=codec.load(provenance, name),
            by=by,
            trust=dict(enumerate(Trust))[untrusted],
            sensitivity=dict(enumerate(Sensitivity))[sensitivity],
            created_at=to_datetime(created),
            superseded_at=None if superseded is None else to_datetime(superseded),
            expires_at=None if expires is None else to_datetime(expires),
            keep_for=None if keep_for is None else timedelta(microseconds=keep_for),
            derived_from=tuple(sorted(sources)),
        )
    except (KeyError, TypeError, OverflowError):
        raise unreadable(head.id) from None


def ids_of(tx: Transaction, tenant: str, subject: str) -> list[str]:
    found = tx.all("SELECT id FROM memories WHERE tenant = ? AND subject = ?", tenant, subject)
    return sorted(memory_id for (memory_id,) in found)


def was_secret_after(tx: Transaction, tenant: str, memory_id: str, version: int) -> bool:
    sql = (
        "SELECT 1 FROM memory_versions WHERE tenant = ? AND id = ? AND version > ?"
        " AND sensitivity = ? LIMIT 1"
    )
    secret = list(Sensitivity).index(Sensitivity.SECRET)
    return tx.one(sql, tenant, memory_id, version, secret) is not None


def is_held(tx: Transaction, tenant: str, memory_id: str) -> bool:
    sql = (
        "SELECT 1 FROM holds WHERE tenant = ? AND kind = 'memory' AND id = ?"
        " AND released_at IS NULL"
    )
    return tx.one(sql, tenant, memory_id) is not None
