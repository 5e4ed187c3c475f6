"""Which runs are held up by a descendant that waits for an operator.

This is worked out when it is asked for. Storing it would have a child lock all its ancestors.
"""

from collections.abc import Collection, Sequence

from casework.db import Transaction
from casework.db.transaction import Pending, marks
from casework.journal import rows
from casework.journal.rows import UNFINISHED, RunRow, RunStatus

_HALTED_CHILDREN = "FROM runs WHERE tenant = ? AND status IN ({}) AND parent_id || '' <> ''"
_PARENTS = (
    "SELECT id FROM runs r WHERE tenant = ? AND id IN ({}) AND"
    " (SELECT 1 FROM runs c WHERE c.tenant = r.tenant AND c.parent_id = r.id LIMIT 1) = 1"
)


def any_halted(
    tx: Transaction, tenant: str, statuses: Sequence[RunStatus] = (RunStatus.NEEDS_REPAIR,)
) -> Pending:
    """Gives a row if any of the tenant's children is in one of these statuses."""
    sql = f"SELECT 1 {_HALTED_CHILDREN.format(marks(statuses))} LIMIT 1"
    return tx.soon(sql, tenant, *map(str, statuses))


def halted(
    tx: Transaction,
    tenant: str,
    live_ids: Collection[str],
    statuses: Sequence[RunStatus] = (RunStatus.NEEDS_REPAIR,),
) -> dict[str, RunRow]:
    """Maps each run that has descendants in one of these statuses to one of them."""
    if not (live_ids and any_halted(tx, tenant, statuses)()):
        return {}
    children, values = _HALTED_CHILDREN.format(marks(statuses)), (tenant, *map(str, statuses))
    parents = [run_id for (run_id,) in tx.among(_PARENTS, (tenant,), list(live_ids))]
    # Walks upwards, since few runs are halted and a tree can be huge. It stops at a finished run.
    found = tx.among(
        "WITH RECURSIVE above (id, halted) AS ("
        f"SELECT parent_id, min(id) {children} GROUP BY parent_id UNION ALL"
        " SELECT (SELECT parent_id FROM runs r WHERE r.tenant = ? AND r.id = above.id"
        f" AND {UNFINISHED}), halted FROM above WHERE above.id IS NOT NULL"
        ") SELECT id, min(halted) FROM above WHERE id IN ({}) GROUP BY id",
        (*values, tenant),
        parents,
    )
    return {run_id: rows.get(tx, tenant, descendant) for run_id, descendant in found}
