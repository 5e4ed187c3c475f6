"""Which run trees and cases pruning must leave alone, and why."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from casework.db import Transaction
from casework.db.transaction import Table
from casework.erasure import holds
from casework.journal.rows import FINAL

_STANDING = Table.of("runs", "tenant id length status flag updated_at first_id", key=2)
_LAST_IN_LINE = (
    "(SELECT l.id FROM runs l WHERE l.tenant = r.tenant"
    " AND l.first_id = coalesce(r.first_id, r.id) AND l.successor_id IS NULL)"
)


class PruneScope(NamedTuple):
    """The tenant to prune, and the time before which its rows must have finished."""

    tenant: str
    cutoff: int
    now: int


class Node(NamedTuple):
    id: str
    #: The run that must not go before this one: its parent, or the last of its restarts.
    parent: str | None
    root: str
    length: int


def tree(tx: Transaction, tenant: str, top: Node) -> list[Node]:
    """Lists a run and its descendants, parents first."""
    nodes, level = [top], [top]
    sql = "SELECT id, parent_id, length FROM runs WHERE tenant = ? AND parent_id IN ({})"
    while level:
        found = tx.among(sql, (tenant,), [node.id for node in level])
        level = [Node(run_id, parent, top.root, length) for run_id, parent, length in found]
        nodes += level
    return nodes


def predecessors(tx: Transaction, tenant: str, last: Node) -> Iterable[Node]:
    """The runs that restarted until they became this one, latest first."""
    sql, at = "SELECT id, length FROM runs WHERE tenant = ? AND successor_id = ?", last.id
    while found := tx.one(sql, tenant, at):
        yield Node(at := found[0], last.id, last.root, found[1])


def root_of(tx: Transaction, tenant: str, run_id: str) -> Node | None:
    """The run with whose tree this one would go."""
    sql = (
        f"SELECT coalesce(parent_id, CASE WHEN successor_id IS NOT NULL THEN {_LAST_IN_LINE} END),"
        " length FROM runs r WHERE tenant = ? AND id = ?"
    )
    while found := tx.one(sql, tenant, run_id):
        if found[0] is None:
            return Node(run_id, None, run_id, found[1])
        run_id = found[0]
    return None


def kept_trees(
    tx: Transaction, scope: PruneScope, nodes: Collection[Node], *, lock: bool = False
) -> set[str]:
    """The roots that these runs keep. With `lock`, the answer stands until the commit."""
    ids, tenant = [node.id for node in nodes], scope.tenant
    found = tx.fetch(_STANDING, [(tenant, run_id) for run_id in ids], locking(lock))
    finished = {
        (run_id, length)
        for _, run_id, length, status, flag, updated_at, _ in found
        if status in FINAL and flag is None and updated_at < scope.cutoff
    }
    # The same length means that it has not been retried, and so has no new child.
    kept = {run_id for run_id, _ in {(node.id, node.length) for node in nodes} - finished}
    kept.update(run_id for run_id, _ in holds.among(tx, tenant, "run", ids))
    kept.update(_in_held_lines(tx, tenant, [row[1] for row in found if row[-1]]))
    kept.update(quoted(tx, scope, "run", ids))
    of_runs = "WHERE tenant = ? AND run_id IN ({})"
    observed = tx.among(f"SELECT run_id FROM operations {of_runs}", (tenant,), ids)
    kept.update(run_id for (run_id,) in observed)
    tasks = tx.among(f"SELECT run_id, case_id, id, queue_due FROM tasks {of_runs}", (tenant,), ids)
    needed = quoted(tx, scope, "task", [task[2] for task in tasks])
    kept.update(run_id for run_id, _, task, due in tasks if due is not None or task in needed)
    links = tx.among(f"SELECT run_id, case_id FROM case_runs {of_runs}", (tenant,), ids)
    links += [task[:2] for task in tasks if task[1]]
    cases = kept_cases(tx, scope, sorted({case_id for _, case_id in links}), lock=lock)
    kept.update(run_id for run_id, case_id in links if case_id in cases)
    return {node.root for node in nodes if node.id in kept}


def _in_held_lines(tx: Transaction, tenant: str, ids: list[str]) -> list[str]:
    """Finds the runs whose chain of restarts has a legal hold on its first or last run."""
    sql = f"SELECT id, first_id, {_LAST_IN_LINE} FROM runs r WHERE tenant = ? AND id IN ({{}})"
    found = tx.among(sql, (tenant,), ids)
    known_as = sorted({name for _, *names in found for name in names if name})
    held = {run_id for run_id, _ in holds.among(tx, tenant, "run", known_as)}
    return [run_id for run_id, *names in found if held.intersection(names)]


def kept_cases(
    tx: Transaction, scope: PruneScope, ids: list[str], *, lock: bool = False
) -> set[str]:
    """Finds the cases that are retained, together with all their runs."""
    tenant = scope.tenant
    closed = tx.among(
        "SELECT id FROM cases WHERE tenant = ? AND status || '' = 'closed' AND closed_at + 0 < ?"
        " AND id IN ({})" + locking(lock),
        (tenant, scope.cutoff),
        ids,
    )
    kept = {*ids} - {case_id for (case_id,) in closed}
    kept.update(case_id for case_id, _ in holds.among(tx, tenant, "case", ids))
    kept.update(quoted(tx, scope, "case", ids))
    for unfinished in (
        "deadlines WHERE state || '' NOT IN ('met', 'cancelled') AND acknowledged_by IS NULL",
        "tasks WHERE queue_due + 0 IS NOT NULL",
    ):
        sql = f"SELECT DISTINCT case_id FROM {unfinished} AND tenant = ? AND case_id IN ({{}})"
        kept.update(case_id for (case_id,) in tx.among(sql, (tenant,), ids))
    return kept


def quoted(tx: Transaction, scope: PruneScope, kind: str, things: Sequence[str]) -> set[str]:
    """Finds the things that an unexpired saved response quotes. Erasure needs them to find it."""
    found = tx.among(
        "SELECT thing FROM inbox_quotes q WHERE tenant = ? AND kind = ? AND (SELECT expires_at"
        " FROM inbox i WHERE i.tenant = q.tenant AND i.scope = q.scope AND i.id = q.id) > ?"
        " AND thing IN ({})",
        (scope.tenant, kind, scope.now),
        things,
    )
    return {thing for (thing,) in found}


def runs_of_cases(tx: Transaction, tenant: str, ids: list[str]) -> list[tuple[str, str]]:
    """Cases with the runs that still exist and are attached to them, or opened their tasks."""
    return [
        (case_id, run_id)
        for table in ("case_runs", "tasks")
        for case_id, run_id in tx.among(
            f"SELECT case_id, run_id FROM {table} t WHERE tenant = ? AND case_id IN ({{}})"
            " AND (SELECT 1 FROM runs r WHERE r.tenant = t.tenant AND r.id = t.run_id) = 1",
            (tenant,),
            ids,
        )
    ]


def locking(lock: bool) -> str:
    """The locking clause. It skips rows in use, which a later pruning gets."""
    return " FOR UPDATE SKIP LOCKED" if lock else ""
