"""Which memories were derived from which, and so what a cascading erasure removes."""

from collections import defaultdict
from typing import Literal

from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.memory import rows
from casework.memory.records import Derivation, Memory
from casework.memory.rows import Head, Version
from casework.session import Scope

Direction = Literal["down", "up"]

_NUMBERS = Table.of("memory_versions", "tenant id version", key=2)


def _walk(direction: Direction) -> tuple[str, str]:
    """SQL for the ids that can be reached, whatever their versions, and for one step from them."""
    near, far = ("source_id", "id") if direction == "down" else ("id", "source_id")
    # Given the tenant as a value, PostgreSQL may think it small and read all of it at each step.
    step = (
        "FROM reached CROSS JOIN memory_lineage l"
        f" WHERE l.tenant = reached.tenant AND l.{near} = reached.id"
    )
    start = "SELECT tenant, id FROM memories WHERE tenant = ? AND id = ?"
    return f"WITH RECURSIVE reached AS ({start} UNION SELECT l.tenant, l.{far} {step})", step


def _links(tx: Transaction, tenant: str, memory_id: str, direction: Direction) -> list[Row]:
    reached, step = _walk(direction)
    sql = f"{reached} SELECT l.source_id, l.source_version, l.id, l.version {step}"
    return tx.all(sql, tenant, memory_id)


def lock(tx: Transaction, tenant: str, memory_id: str) -> Head | None:
    """Locks a memory and all that was derived from it. `None` if it does not exist."""
    head = rows.head_of(tx, tenant, memory_id)
    if head is None:
        return None
    # A tombstone has no subject. One statement looks for it below, since between two a memory
    # could hand its content on and be forgotten.
    sql = (
        f"{_walk('down')[0]} SELECT DISTINCT (SELECT subject FROM memories m"
        " WHERE m.tenant = reached.tenant AND m.id = reached.id) FROM reached"
    )
    found = [(head.subject,)] if head.subject else tx.all(sql, tenant, memory_id)
    tx.lock_names(rows.subject_lock(tenant, subject) for (subject,) in found if subject)
    return rows.head_of(tx, tenant, memory_id)


def existing(tx: Transaction, tenant: str, ids: list[str]) -> set[Version]:
    found = tx.fetch(_NUMBERS, [(tenant, memory_id) for memory_id in ids])
    return {(memory_id, version) for _, memory_id, version in found}


def describe(tx: Transaction, tenant: str, memory_id: str) -> list[Derivation]:
    if rows.head_of(tx, tenant, memory_id) is None:
        raise rows.missing(memory_id)
    links = sorted({*_links(tx, tenant, memory_id, "up"), *_links(tx, tenant, memory_id, "down")})
    kept = existing(tx, tenant, sorted({link[end] for link in links for end in (0, 2)}))
    return [
        Derivation(source, old, derived, new, (source, old) not in kept, (derived, new) not in kept)
        for source, old, derived, new in links
    ]


def derivatives(tx: Transaction, scope: Scope, source: Head | None) -> list[Memory]:
    if source is None:
        return []
    sql = "SELECT id, version FROM memory_lineage WHERE tenant = ? AND source_id = ?"
    derived = {(each, version) for each, version in tx.all(sql, scope.tenant, source.id)}
    heads = rows.heads(tx, scope.tenant, (each for each, _ in derived)).values()
    live = (head for head in heads if head.subject and not head.has_expired(scope.now))
    current = {(head.id, head.version) for head in live}
    return rows.load_current(tx, scope.tenant, sorted(derived & current))


def cascade(tx: Transaction, tenant: str, root: Head) -> set[Version]:
    """The versions that absorbed anything of the root, whether or not they still have content."""
    derived: defaultdict[Version, list[Version]] = defaultdict(list)
    for source_id, source_version, memory_id, version in _links(tx, tenant, root.id, "down"):
        derived[source_id, source_version].append((memory_id, version))
    heads = rows.heads(tx, tenant, (each for below in derived.values() for each, _ in below))
    doomed: set[Version] = set()
    remaining = every_version(root)
    while remaining:
        if (version := remaining.pop()) in doomed:
            continue
        doomed.add(version)
        head = heads.get(version[0])
        if head and head.subject and head.version == version[1]:  # a tombstone has no current one
            remaining += every_version(head)
        remaining += derived.get(version, ())
    return doomed


def every_version(head: Head) -> list[Version]:
    return [(head.id, number) for number in range(1, head.version + 1)]
