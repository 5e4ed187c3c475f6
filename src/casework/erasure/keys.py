"""Which keys an erasure destroys. Without a key store, none of this does anything.

The erasure's transaction dooms them, and they are destroyed once it has committed. So a crash
loses no key that is in use, and whoever comes next finishes the job.
"""

from collections.abc import Iterable
from functools import partial

from casework import subjects
from casework.db import Database, Transaction
from casework.db.keys.columns import BINDINGS, name_of
from casework.db.transaction import Row
from casework.events.matching import EventRow

#: The part under which a thing lists the keys of its copies: saved responses and outbox rows.
QUOTED = "response"

#: The `origin` of an erasure of which nothing was ever stored in the clear.
ALWAYS_ENCRYPTED = 1

_BIND = (
    "INSERT INTO content_keys (tenant, kind, id, part, key, was_clear)"
    " SELECT tenant, ?, ?, ?, key, was_clear FROM content_keys"
    " WHERE tenant = ? AND kind = ? AND id = ? ON CONFLICT DO NOTHING"
)
_PORTION = 2000
_PRUNED: dict[str, subjects.Kind] = {
    "runs": "run",
    "cases": "case",
    "tasks": "task",
    "threads": "thread",
}


def doom(
    tx: Transaction, tenant: str, kind: str, ids: Iterable[str], parts: Iterable[str] | None = None
) -> None:
    """Dooms all the keys of these things, or those of some `parts`. `claim` must follow."""
    if not tx.is_encrypted:
        return
    wanted = None if parts is None else {*parts, QUOTED}
    sql = (
        "SELECT part, key, was_clear FROM content_keys WHERE tenant = ? AND kind = ? AND id IN ({})"
    )
    found = tx.among(sql, (tenant, kind), sorted(ids))
    doomed = {key: clear for part, key, clear in found if wanted is None or part in wanted}
    for key, was_clear in doomed.items():
        tx.execute(
            "INSERT INTO doomed_keys (tenant, erasure_id, key, was_clear) VALUES (?, '', ?, ?)"
            " ON CONFLICT DO NOTHING",
            *(tenant, key, was_clear),
        )
    tx.among("DELETE FROM content_keys WHERE key IN ({})", (), list(doomed))
    tx.renew_keys()


def claim(tx: Transaction, tenant: str, erasure_id: str) -> int:
    """Gives an erasure the keys that this transaction has doomed. Returns their `origin`."""
    if not tx.is_encrypted:
        return 0
    found = tx.all(
        "UPDATE doomed_keys SET erasure_id = ? WHERE tenant = ? AND erasure_id = ''"
        " RETURNING was_clear",
        *(erasure_id, tenant),
    )
    return max((ALWAYS_ENCRYPTED + was_clear for (was_clear,) in found), default=0)


async def destroy(database: Database) -> None:
    """A copy shares its keys with the original, so it destroys none until it is answered for."""
    sql = (
        "SELECT tenant, erasure_id, key FROM doomed_keys"
        f" WHERE tenant NOT IN (SELECT tenant FROM copies) LIMIT {_PORTION}"
    )

    def done(doomed: list[Row], tx: Transaction) -> None:
        for each in doomed:
            tx.execute(
                "DELETE FROM doomed_keys WHERE tenant = ? AND erasure_id = ? AND key = ?", *each
            )

    # Asked again in a write, since only that notices that the store is a copy.
    while await database.read(lambda tx: tx.one(sql)):
        doomed = await database.write(lambda tx: tx.all(sql))
        await database.catch_up([key for _, _, key in doomed])
        await database.write(partial(done, doomed))
    await database.catch_up()


def share_response(tx: Transaction, tenant: str, scope: str, entry_id: str) -> None:
    """Lists a saved response's keys for all that it quotes, which outlasts the entry itself."""
    if tx.is_encrypted:
        sql = "SELECT kind, thing FROM inbox_quotes WHERE tenant = ? AND scope = ? AND id = ?"
        for kind, thing in tx.all(sql, tenant, scope, entry_id):
            tx.execute(_BIND, kind, thing, QUOTED, tenant, "response", name_of(scope, entry_id))


def adopt(tx: Transaction, tenant: str, key: bytes, things: Iterable[tuple[str, str]]) -> None:
    """Lets a key from outside the store go with any of these, by kind and id, or now if none."""
    if not (rows := [(tenant, kind, id, QUOTED, key, 0) for kind, id in things]):
        sql = (
            "INSERT INTO doomed_keys (tenant, erasure_id, key, was_clear) VALUES (?, 'none', ?, 0)"
        )
        tx.execute(sql, tenant, key)
    for row in rows:
        tx.insert(BINDINGS, row)


def unbind(tx: Transaction, tenant: str, kind: str, ids: list[str]) -> None:
    if tx.is_encrypted:
        sql = "DELETE FROM content_keys WHERE tenant = ? AND kind = ? AND id IN ({})"
        tx.among(sql, (tenant, kind), ids)


def bequeath(tx: Transaction, tenant: str, table: str, ids: list[str]) -> None:
    """Before pruning: lists the things' keys under every subject whose erasure would reach them."""
    if not tx.is_encrypted or (kind := _PRUNED.get(table)) is None:
        return
    if kind == "run":
        _link_relatives(tx, tenant, ids)
    for id in ids:
        things: list[tuple[subjects.Kind, str]] = [(kind, id)]
        runs = [id] if kind == "run" else []
        if kind in ("task", "thread"):
            sql = f"SELECT run_id, {'case_id' if kind == 'task' else 'NULL'} FROM {table}"
            for run_id, case_id in tx.all(f"{sql} WHERE tenant = ? AND id = ?", tenant, id):
                runs.append(run_id or "")
                things.append(("case", case_id or ""))
        for run_id in runs:
            things += [("run", run_id), ("copy", run_id)]
        _pass_on(tx, tenant, kind, id, _digests(tx, tenant, things))


def bequeath_event(tx: Transaction, event: EventRow) -> None:
    if tx.is_encrypted:
        digests = _digests(tx, event.tenant, [("event", str(event.position))])
        _pass_on(tx, event.tenant, "event", name_of(event.source, event.id), digests)


def _pass_on(tx: Transaction, tenant: str, kind: str, id: str, digests: Iterable[str]) -> None:
    for digest in digests:
        tx.execute(_BIND, "subject", digest, "", tenant, kind, id)
    unbind(tx, tenant, kind, [id])


def _digests(tx: Transaction, tenant: str, things: list[tuple[subjects.Kind, str]]) -> set[str]:
    return {
        link.digest for kind, id in things for link in subjects.links_of(tx, tenant, kind, [id])[id]
    }


def _link_relatives(tx: Transaction, tenant: str, ids: list[str]) -> None:
    """Stores the links that an erasure would find through parents, children and cases."""
    found: dict[str, set[str]] = {}
    for run_id in ids:
        line = [run_id]
        sql = "SELECT parent_id FROM runs WHERE tenant = ? AND id = ? AND parent_id IS NOT NULL"
        while parent := tx.one(sql, tenant, line[-1]):
            line.append(parent[0])
        owners: list[tuple[subjects.Kind, str]] = []
        for each in line:
            sql = "SELECT case_id FROM case_runs WHERE tenant = ? AND run_id = ?"
            owners += [("run", each), *(("case", id) for (id,) in tx.all(sql, tenant, each))]
            links = subjects.links_of(tx, tenant, "run", [each])[each]
            if any(link.why == "given" for link in links):
                break
        digests = _digests(tx, tenant, [*owners, ("copy", run_id)])
        for each in line:
            found.setdefault(each, set()).update(digests)
    for run_id, digests in found.items():
        for digest in digests:
            subjects.link_digest(tx, tenant, "copy", run_id, digest, why="child")
