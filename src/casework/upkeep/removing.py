"""Removing run trees.

Restarts make a chain of them. Its first run has the key, and its last has the result, so these
two go together. One in between goes by itself, and the chain is joined across the gap.
"""

from collections.abc import Iterator
from functools import partial

from casework.db import Database, Transaction
from casework.erasure import payloads
from casework.journal import rows
from casework.upkeep import retention, tables
from casework.upkeep.retention import Node, PruneScope

_RECORDS_A_BATCH = 2000


class TreeRemover:
    def __init__(self, database: Database, scope: PruneScope, *, dry_run: bool) -> None:
        self._database, self._reach, self._tenant = database, scope, scope.tenant
        self._dry_run = dry_run

    async def remove(self, root_ids: list[str]) -> int:
        """Removes the trees that nothing retains. Returns how many runs they had."""
        count, waiting = 0, await self._database.read(partial(self._roots, root_ids))
        while waiting:
            taken, nodes = await self._database.read(partial(self._gather, waiting))
            waiting = waiting[taken:]
            count += len(nodes) if self._dry_run else await self._remove_trees(nodes)
        return count

    def _roots(self, ids: list[str], tx: Transaction) -> list[tuple[Node, bool, bool]]:
        """Reads each root, whether it has children, and whether it ends a chain of restarts."""
        other = "SELECT 1 FROM runs o WHERE o.tenant = r.tenant AND o.{} = r.id LIMIT 1"
        found = tx.among(
            f"SELECT id, length, ({other.format('parent_id')}), CASE WHEN successor_id IS NULL THEN"
            f" ({other.format('successor_id')}) END FROM runs r WHERE tenant = ? AND id IN ({{}})",
            (self._tenant,),
            ids,
        )
        return [(Node(id, None, id, n), bool(parent), bool(last)) for id, n, parent, last in found]

    def _gather(
        self, roots: list[tuple[Node, bool, bool]], tx: Transaction
    ) -> tuple[int, list[Node]]:
        """How many of the roots make a batch, and those of their trees that may go."""
        nodes: list[Node] = []
        taken = records = 0
        while taken < len(roots) and records < _RECORDS_A_BATCH:
            root, has_children, ends_chain = roots[taken]
            tree = retention.tree(tx, self._tenant, root) if has_children else [root]
            if ends_chain:
                tree = self._with_first(tx, tree)
            nodes += tree
            taken, records = taken + 1, records + sum(node.length for node in tree)
        kept = retention.kept_trees(tx, self._reach, nodes)
        return taken, [node for node in nodes if node.root not in kept]

    def _with_first(self, tx: Transaction, last: list[Node]) -> list[Node]:
        """Adds the first tree of the chain. Returns nothing if a run in between is retained."""
        first: list[Node] = []
        for earlier in retention.predecessors(tx, self._tenant, last[0]):
            if first and (not self._dry_run or retention.kept_trees(tx, self._reach, first)):
                return []
            first = retention.tree(tx, self._tenant, earlier)
        return last + first

    async def _remove_trees(self, nodes: list[Node]) -> int:
        """Children go before their parents, so that an interruption leaves no orphan."""
        by_id, kept, count = {node.id: node for node in nodes}, set[str](), 0
        for batch in _batches(nodes[::-1]):
            doomed = {node.id: node for node in batch if node.root not in kept}
            above: dict[str, Node] = {}
            for node in doomed.values():
                while node.parent and node.parent not in doomed and node.parent not in above:
                    above[node.parent] = by_id[node.parent]
                    node = above[node.parent]
            if doomed:
                work = partial(self._remove_runs, [*doomed.values()], [*above.values()])
                kept |= await self._database.write(work)
                count += sum(node.root not in kept for node in doomed.values())
        return count

    def _remove_runs(self, doomed: list[Node], above: list[Node], tx: Transaction) -> set[str]:
        tenant = self._tenant
        tx.lock_names([f"prune\0{tenant}"])  # two could each join a chain to the other's gap
        kept = retention.kept_trees(tx, self._reach, above + doomed, lock=True)
        # A run that has lost a child must not be retried, so its payloads go with the first.
        bereaved = [rows.lock(tx, tenant, node.id) for node in above if node.root not in kept]
        payloads.erase_runs(tx, tenant, [row for row in bereaved if not row.erased])
        going = [node for node in doomed if node.root not in kept]
        sql = "SELECT id FROM runs WHERE tenant = ? AND successor_id || '' <> '' AND id IN ({})"
        for (run_id,) in tx.among(sql, (tenant,), [node.id for node in going if not node.parent]):
            tx.execute(
                "UPDATE runs SET successor_id = (SELECT successor_id FROM runs"
                " WHERE tenant = ? AND id = ?) WHERE tenant = ? AND successor_id = ?",
                *(tenant, run_id) * 2,
            )
        tables.delete(tx, tenant, "runs", [node.id for node in going])
        return kept


def _batches(nodes: list[Node]) -> Iterator[list[Node]]:
    """Makes batches of twice the size that is gathered, so that only a large tree is split."""
    batch, records = [], 0
    for node in nodes:
        batch.append(node)
        if (records := records + node.length) >= 2 * _RECORDS_A_BATCH:
            yield batch
            batch, records = [], 0
    yield batch
