"""Packages: several graphs that are drafted and published together."""

from casework import codec
from casework.db import Transaction
from casework.errors import Conflict, NotFound
from casework.graphs import drafts, publishing, revisions
from casework.graphs.publishing import Prepared
from casework.graphs.records import Package
from casework.session import Scope


def _find(tx: Transaction, scope: Scope, name: str) -> Package | None:
    sql = "SELECT generation, digests FROM graph_packages WHERE tenant = ? AND name = ?"
    if not (found := tx.one(sql, scope.tenant, name)):
        return None
    digests = codec.typed(found[1], dict[str, str], f"the package {name}")
    return Package(name, found[0], drafts.of_package(tx, scope, name), digests)


def get(tx: Transaction, scope: Scope, name: str) -> Package:
    if found := _find(tx, scope, name):
        return found
    raise NotFound(f"there is no package {name!r}", what="package", id=name)


def pending(tx: Transaction, scope: Scope, name: str, generation: int) -> Package:
    package = get(tx, scope, name)
    if package.generation != generation:
        raise revisions.stale(f"the package {name}", generation, package.generation)
    if not package.drafts:
        raise Conflict(f"the package {name} has no drafts: apply it first", name=name)
    return package


def _lock(tx: Transaction, scope: Scope, name: str) -> None:
    """Before its graphs' locks, which are then taken all at once."""
    tx.lock_names([f"package\0{scope.tenant}\0{name}"])


def _advance(tx: Transaction, scope: Scope, package: Package, also: list[Prepared]) -> int:
    """Removes its drafts, and returns its new generation."""
    names = [*(draft.name for draft in package.drafts), *(each.plan.name for each in also)]
    revisions.lock(tx, scope.tenant, names)
    for draft in package.drafts:
        drafts.remove(tx, scope, draft)
    tx.execute(
        "INSERT INTO graph_packages (tenant, name, generation, digests) VALUES (?, ?, ?, '{}')"
        " ON CONFLICT (tenant, name) DO UPDATE SET generation = excluded.generation",
        *(scope.tenant, package.name, package.generation + 1),
    )
    return package.generation + 1


def apply(
    tx: Transaction,
    scope: Scope,
    name: str,
    generation: int | None,
    prepared: list[Prepared],
    by: str,
) -> Package:
    _lock(tx, scope, name)
    package = _find(tx, scope, name) or Package(name, 0, (), {})
    if generation != package.generation and (generation or package.drafts):
        raise revisions.stale(f"the package {name}", generation, package.generation)
    new = _advance(tx, scope, package, prepared)
    for each in prepared:
        drafts.create(tx, scope, each.plan.name, each.source.text, by, generation=new, package=name)
    return get(tx, scope, name)


def publish(
    tx: Transaction,
    scope: Scope,
    name: str,
    generation: int,
    prepared: list[Prepared],
    by: str,
    activate: bool,
) -> Package:
    _lock(tx, scope, name)
    _advance(tx, scope, pending(tx, scope, name, generation), prepared)
    for each in prepared:
        publishing.publish(tx, scope, each, by, activate, package=name)
    digests = codec.dump({each.plan.name: each.plan.digest for each in prepared}).decode()
    sql = "UPDATE graph_packages SET digests = ? WHERE tenant = ? AND name = ?"
    tx.execute(sql, digests, scope.tenant, name)
    return get(tx, scope, name)


def discard(tx: Transaction, scope: Scope, name: str, generation: int) -> None:
    _lock(tx, scope, name)
    _advance(tx, scope, pending(tx, scope, name, generation), [])
