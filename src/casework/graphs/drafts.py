"""The table of drafts. A change must give the generation that it read, or it conflicts."""

from casework.clock import to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Conflict, Invalid, NotFound
from casework.graphs import revisions
from casework.graphs.records import GraphDraft
from casework.names import new_id
from casework.paging import Page, make_page, start_after
from casework.session import Scope

_COLUMNS = "id name generation source base_revision base_draft package actor updated_at"
_DRAFTS = Table.of("graph_drafts", f"tenant {_COLUMNS}")
_SELECT = f"SELECT {', '.join(_COLUMNS.split())} FROM graph_drafts WHERE tenant = ?"


def _draft(row: Row) -> GraphDraft:
    id, name, generation, source, base_revision, base_draft, package, by, at = row
    source = revisions.text(source, f"draft {id}")
    return GraphDraft(
        id, name, generation, source, base_revision, base_draft, package, by, to_datetime(at)
    )


def get(tx: Transaction, scope: Scope, id: str) -> GraphDraft:
    if found := tx.one(f"{_SELECT} AND id = ?", scope.tenant, id):
        return _draft(found)
    problem = f"there is no draft {id!r}: it may have been published or discarded"
    raise NotFound(problem, what="draft", id=id)


def page(
    tx: Transaction, scope: Scope, name: str | None, limit: int, after: str | None
) -> Page[GraphDraft]:
    [last] = start_after(after, "")
    condition, named = ("", ()) if name is None else ("AND name = ?", (name,))
    sql = f"{_SELECT} {condition} AND id > ? ORDER BY id LIMIT ?"
    found = tx.all(sql, scope.tenant, *named, last, limit + 1)
    return make_page(found, limit, _draft, lambda row: row[:1])


def of_package(tx: Transaction, scope: Scope, package: str) -> tuple[GraphDraft, ...]:
    found = tx.all(f"{_SELECT} AND package = ? ORDER BY name", scope.tenant, package)
    return tuple(map(_draft, found))


def create(
    tx: Transaction,
    scope: Scope,
    name: str,
    source: str,
    by: str,
    *,
    generation: int = 1,
    base: tuple[int | None, str | None] = (None, None),
    package: str | None = None,
) -> GraphDraft:
    revisions.ensure(tx, scope, name)
    row = (new_id(), name, generation, source.encode(), *base, package, by, scope.now)
    tx.insert(_DRAFTS, (scope.tenant, *row))
    return _draft(row)


def fork(tx: Transaction, scope: Scope, name: str, number: int | None, by: str) -> GraphDraft:
    base = revisions.get(tx, scope, name, number).record
    return create(tx, scope, name, base.source, by, base=(base.number, None))


def fork_draft(tx: Transaction, scope: Scope, id: str, by: str) -> GraphDraft:
    base = get(tx, scope, id)
    return create(tx, scope, base.name, base.source, by, base=(base.base_revision, base.id))


def current(tx: Transaction, scope: Scope, id: str, generation: int) -> GraphDraft:
    draft = get(tx, scope, id)
    if draft.package is not None:
        raise Conflict(
            f"draft {id} is part of the package {draft.package}, which changes as a whole"
        )
    if draft.generation != generation:
        raise revisions.stale(f"draft {id}", generation, draft.generation)
    return draft


def _locked(tx: Transaction, scope: Scope, id: str, generation: int) -> GraphDraft:
    revisions.lock(tx, scope.tenant, [get(tx, scope, id).name])
    return current(tx, scope, id, generation)


def change(
    tx: Transaction, scope: Scope, id: str, generation: int, name: str, source: str, by: str
) -> GraphDraft:
    draft = _locked(tx, scope, id, generation)
    if draft.name != name:
        raise Invalid(f"draft {id} is of the graph {draft.name}: make a new draft for {name}")
    tx.execute(
        "UPDATE graph_drafts SET generation = ?, source = ?, actor = ?, updated_at = ?"
        " WHERE tenant = ? AND id = ?",
        *(generation + 1, source.encode(), by, scope.now, scope.tenant, id),
    )
    return get(tx, scope, id)


def discard(tx: Transaction, scope: Scope, id: str, generation: int) -> None:
    remove(tx, scope, _locked(tx, scope, id, generation))


def remove(tx: Transaction, scope: Scope, draft: GraphDraft) -> None:
    """A name that has never had more than drafts goes with the last of them."""
    tx.execute("DELETE FROM graph_drafts WHERE tenant = ? AND id = ?", scope.tenant, draft.id)
    tx.execute(
        "DELETE FROM graphs WHERE tenant = ? AND name = ? AND latest IS NULL"
        " AND NOT EXISTS (SELECT 1 FROM graph_drafts WHERE tenant = ? AND name = ?)"
        " AND NOT EXISTS (SELECT 1 FROM graph_log WHERE tenant = ? AND name = ?)",
        *(scope.tenant, draft.name) * 3,
    )
