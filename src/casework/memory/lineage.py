"""What was derived from what, and so what a cascade must take."""

from collections import defaultdict
from typing import Literal

from casework.db import Transaction
from casework.db.transaction import Row
from casework.memory import rows
from casework.memory.records import Derivation, Memory
from casework.memory.rows import Head, Version
from casework.session import Scope

Direction = Literal["down", "up"]


def _links(tx: Transaction, tenant: str, memory_id: str, direction: Direction) -> list[Row]:
    """Every link between the ids that can be reached, whatever their versions, in one query."""
    near, far = ("source_id", "id") if direction == "down" else ("id", "source_id")
    step = f"FROM reached CROSS JOIN memory_lineage l WHERE l.tenant = ? AND l.{near} = reached.id"
    return tx.all(
        "WITH RECURSIVE reached (id) AS (SELECT id FROM memories WHERE tenant = ? AND id = ?"
        f" UNION SELECT l.{far} {step})"
        f" SELECT l.source_id, l.source_version, l.id, l.version {step}",
        *(tenant, memory_id, tenant, tenant),
    )


def existing(tx: Transaction, tenant: str, ids: list[str]) -> set[Version]:
    sql = "SELECT id, version FROM memory_versions WHERE tenant = ? AND id IN ({})"
    return {(memory_id, version) for memory_id, version in tx.among(sql, (tenant,), ids)}


def describe(tx: Transaction, tenant: str, memory_id: str) -> list[Derivation]:
    if not rows.heads(tx, tenant, [memory_id]):
        rows.require_live(None, memory_id, 0)
    links = sorted({*_links(tx, tenant, memory_id, "up"), *_links(tx, tenant, memory_id, "down")})
    kept = existing(tx, tenant, sorted({link[end] for link in links for end in (0, 2)}))
    return [
        Derivation(source, old, derived, new, (source, old) not in kept, (derived, new) not in kept)
        for source, old, derived, new in links
    ]


def derivatives(tx: Transaction, scope: Scope, memory_id: str) -> list[Memory]:
    sql = "SELECT id, version FROM memory_lineage WHERE tenant = ? AND source_id = ?"
    derived = {(each, version) for each, version in tx.all(sql, scope.tenant, memory_id)}
    heads = rows.heads(tx, scope.tenant, (each for each, _ in derived)).values()
    current = {(head.id, head.version) for head in heads if not head.has_expired(scope.now)}
    return rows.load(tx, scope.tenant, sorted(derived & current))


def subjects_below(tx: Transaction, tenant: str, memory_id: str) -> set[str]:
    """For a tombstone, which has no subject of its own to lock."""
    below = rows.heads(tx, tenant, (link[2] for link in _links(tx, tenant, memory_id, "down")))
    return {head.subject for head in below.values() if head.subject}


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
