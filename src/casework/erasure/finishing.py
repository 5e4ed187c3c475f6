"""Finishing the erasures that had to leave live runs, as those runs end."""

from functools import partial

from casework.db import Database, Transaction
from casework.erasure import receipts
from casework.erasure.plans import Plan
from casework.errors import Corrupt, OnHold
from casework.journal.rows import UNFINISHED
from casework.runs.audit import AuditStamp
from casework.session import Scope

_ENDED = (
    "NOT EXISTS (SELECT 1 FROM runs WHERE runs.tenant = w.tenant AND runs.id = w.run_id"
    f" AND {UNFINISHED})"
)


def due(tx: Transaction) -> list[tuple[str, str]]:
    """The tenant and id of each open erasure that has a run to take."""
    sql = f"SELECT DISTINCT tenant, erasure_id FROM erasure_waits w WHERE {_ENDED}"
    return [(tenant, erasure_id) for tenant, erasure_id in tx.all(sql)]


async def finish(
    database: Database, erasures: list[tuple[str, str]], now: int
) -> list[tuple[str, str]]:
    """Returns those that damage keeps open. One that a hold keeps open is tried again later."""
    damaged = []
    for tenant, erasure_id in erasures:
        try:
            await database.write(partial(_go_on, scope=Scope.at(tenant, now), id=erasure_id))
        except OnHold:
            continue
        except Corrupt as damage:
            damaged.append((tenant, damage.row))
    return damaged


def _go_on(tx: Transaction, scope: Scope, id: str) -> None:
    receipt = receipts.get(tx, scope.tenant, id, "FOR UPDATE")
    ended = tx.all(
        "SELECT run_id, why, digests FROM erasure_waits w"
        f" WHERE tenant = ? AND erasure_id = ? AND {_ENDED}",
        *(scope.tenant, id),
    )
    if ended:
        plan = Plan(tx, scope)
        reasons = {run_id: why for run_id, why, _ in ended}
        plan.add_leftovers(reasons, ended[0][2].split())
        plan.go_on(AuditStamp(receipt.by, receipt.reason, scope.now), receipt, list(reasons))
