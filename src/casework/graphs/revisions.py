"""The tables of graphs, their revisions and their logs. A change locks the graph's name."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from casework import codec
from casework.clock import to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Conflict, Corrupt, NotFound
from casework.feed import log as feed
from casework.graphs import plans
from casework.graphs.records import Diagram, Graph, GraphChange, Revision
from casework.paging import HIGHEST, Page, make_page, start_after
from casework.session import Scope

_GRAPH = "SELECT name, active, latest, archived FROM graphs WHERE tenant = ?"
_REVISION = "name number digest source package actor published_at titles"
_REVISIONS = Table.of("graph_revisions", f"tenant {_REVISION}")
_OF_NAME = (
    f"SELECT {', '.join(_REVISION.split())} FROM graph_revisions WHERE tenant = ? AND name = ?"
)


class Stored(NamedTuple):
    record: Revision
    titles: dict[str, str]


def text(stored: object, row: str) -> str:
    try:
        return str(stored, "utf-8")  # type: ignore[call-overload, no-any-return]
    except (TypeError, ValueError):
        raise Corrupt(f"{row} is unreadable", row=row) from None


def stale(what: str, expected: int | None, actual: int | None) -> Conflict:
    problem = f"{what} is at generation {actual}, not {expected}: read it again"
    if expected is None:
        problem = f"{what} is there already: to replace it, name its generation, {actual}"
    return Conflict(problem, expected=expected, actual=actual)


def lock(tx: Transaction, tenant: str, names: Iterable[str]) -> None:
    tx.lock_names(f"graph\0{tenant}\0{name}" for name in names)


def _graph(row: Row) -> Graph:
    return Graph(row[0], row[1], row[2], bool(row[3]))


def find(tx: Transaction, scope: Scope, name: str) -> Graph | None:
    found = tx.one(f"{_GRAPH} AND name = ?", scope.tenant, name)
    return _graph(found) if found else None


def graph(tx: Transaction, scope: Scope, name: str) -> Graph:
    if found := find(tx, scope, name):
        return found
    raise NotFound(f"there is no graph {name!r}", what="graph", id=name)


def graphs(tx: Transaction, scope: Scope, limit: int, after: str | None) -> Page[Graph]:
    [last] = start_after(after, "")
    found = tx.all(f"{_GRAPH} AND name > ? ORDER BY name LIMIT ?", scope.tenant, last, limit + 1)
    return make_page(found, limit, _graph, lambda row: row[:1])


def ensure(tx: Transaction, scope: Scope, name: str) -> Graph:
    lock(tx, scope.tenant, [name])
    tx.execute(
        "INSERT INTO graphs (tenant, name, archived) VALUES (?, ?, 0) ON CONFLICT DO NOTHING",
        *(scope.tenant, name),
    )
    return graph(tx, scope, name)


def unless_archived(found: Graph, verb: str) -> Graph:
    if found.archived:
        raise Conflict(
            f"the graph {found.name} is archived: restore it to {verb} it", name=found.name
        )
    return found


def _stored(row: Row) -> Stored:
    name, number, digest, source, package, by, at, titles = row
    what = f"revision {number} of the graph {name}"
    record = Revision(name, number, digest, text(source, what), package, by, to_datetime(at))
    return Stored(record, codec.typed(titles, dict[str, str], what))


def resolve(tx: Transaction, scope: Scope, name: str, number: int | None) -> tuple[int, str]:
    """A revision's number and digest. With no number: the active one, or else the latest."""
    found = graph(tx, scope, name)
    number = number or found.active or found.latest
    sql = "SELECT number, digest FROM graph_revisions WHERE tenant = ? AND name = ? AND number = ?"
    if number and (row := tx.one(sql, scope.tenant, name, number)):
        return row[0], row[1]
    problem = f"the graph {name} has no revision {number or 'yet: publish a draft'}"
    raise NotFound(problem, what="revision", id=str(number))


def get(tx: Transaction, scope: Scope, name: str, number: int | None) -> Stored:
    number, _ = resolve(tx, scope, name, number)
    return _stored(tx.all(f"{_OF_NAME} AND number = ?", scope.tenant, name, number)[0])


def with_digest(tx: Transaction, scope: Scope, name: str, digest: str) -> Stored | None:
    sql = f"{_OF_NAME} AND digest = ? ORDER BY number LIMIT 1"
    found = tx.one(sql, scope.tenant, name, digest)
    return _stored(found) if found else None


def every(tx: Transaction, scope: Scope, name: str) -> list[Stored]:
    return list(map(_stored, tx.all(f"{_OF_NAME} ORDER BY number", scope.tenant, name)))


def page(tx: Transaction, scope: Scope, name: str, limit: int, after: str | None) -> Page[Revision]:
    graph(tx, scope, name)
    sql = f"{_OF_NAME} AND number < ? ORDER BY number DESC LIMIT ?"
    found = tx.all(sql, scope.tenant, name, *start_after(after, HIGHEST), limit + 1)
    return make_page(found, limit, lambda row: _stored(row).record, lambda row: row[1:2])


def _change(row: Row) -> GraphChange:
    action, number, by, at, _ = row
    return GraphChange(action, number, by, to_datetime(at))


def history(
    tx: Transaction, scope: Scope, name: str, limit: int, after: str | None
) -> Page[GraphChange]:
    graph(tx, scope, name)
    found = tx.all(
        "SELECT action, revision, actor, at, seq FROM graph_log"
        " WHERE tenant = ? AND name = ? AND seq < ? ORDER BY seq DESC LIMIT ?",
        *(scope.tenant, name, *start_after(after, HIGHEST), limit + 1),
    )
    return make_page(found, limit, _change, lambda row: row[4:])


def contents(tx: Transaction, scope: Scope, digest: str) -> dict[str, str]:
    """What is stored under a digest and all that it pins, each checked against its digest."""

    def load(digest: str) -> str:
        sql = "SELECT content FROM graph_contents WHERE tenant = ? AND digest = ?"
        found, what = tx.one(sql, scope.tenant, digest), f"the graph with the digest {digest}"
        if not found or plans.digest_of(content := text(found[0], what)) != digest:
            raise Corrupt(f"{what} was changed or removed", row=what)
        return content

    return plans.closure(digest, load)


def plan(tx: Transaction, scope: Scope, name: str, number: int | None) -> plans.Plan:
    _, digest = resolve(tx, scope, name, number)
    return plans.plan_of(contents(tx, scope, digest)[digest])


def diagram(tx: Transaction, scope: Scope, name: str, number: int | None) -> Diagram:
    stored = get(tx, scope, name, number)
    return plan(tx, scope, name, stored.record.number).diagram(stored.titles)


def store_contents(tx: Transaction, scope: Scope, by_digest: Mapping[str, str]) -> None:
    for digest in sorted(by_digest):
        tx.execute(
            "INSERT INTO graph_contents (tenant, digest, content) VALUES (?, ?, ?)"
            " ON CONFLICT DO NOTHING",
            *(scope.tenant, digest, by_digest[digest].encode()),
        )


def add(tx: Transaction, scope: Scope, new: Stored, action: str) -> None:
    record = new.record
    columns = (record.name, record.number, record.digest, record.source.encode(), record.package)
    tx.insert(_REVISIONS, (scope.tenant, *columns, record.by, scope.now, codec.dump(new.titles)))
    tx.execute(
        "UPDATE graphs SET latest = ? WHERE tenant = ? AND name = ? AND coalesce(latest, 0) < ?",
        *(record.number, scope.tenant, record.name, record.number),
    )
    _log(tx, scope, record.name, action, record.number, record.by)


def _log(
    tx: Transaction, scope: Scope, name: str, action: str, number: int | None, by: str
) -> None:
    sql = "SELECT coalesce(max(seq), 0) FROM graph_log WHERE tenant = ? AND name = ?"
    [(last,)] = tx.all(sql, scope.tenant, name)
    tx.execute(
        "INSERT INTO graph_log (tenant, name, seq, action, revision, actor, at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(scope.tenant, name, last + 1, action, number, by, scope.now),
    )
    feed.note(tx, scope.tenant, f"graph.{action}", name, scope.now)


def activate(
    tx: Transaction, scope: Scope, name: str, number: int | None, replacing: int | None, by: str
) -> Graph:
    lock(tx, scope.tenant, [name])
    found = unless_archived(graph(tx, scope, name), "activate")
    if number is not None:
        resolve(tx, scope, name, number)
    if found.active != replacing:
        raise Conflict(
            f"the active revision of {name} is {found.active or 'none'}, not {replacing or 'none'}",
            expected=replacing,
            actual=found.active,
        )
    if found.active != number:
        sql = "UPDATE graphs SET active = ? WHERE tenant = ? AND name = ?"
        tx.execute(sql, number, scope.tenant, name)
        _log(tx, scope, name, "activated", number, by)
    return graph(tx, scope, name)


def set_archived(tx: Transaction, scope: Scope, name: str, archived: bool, by: str) -> Graph:
    lock(tx, scope.tenant, [name])
    if graph(tx, scope, name).archived != archived:
        sql = "UPDATE graphs SET archived = ? WHERE tenant = ? AND name = ?"
        tx.execute(sql, int(archived), scope.tenant, name)
        _log(tx, scope, name, "archived" if archived else "restored", None, by)
    return graph(tx, scope, name)
