"""Forgetting memories that have expired. Routine expiry never strands a run."""

from casework.db import Table, Transaction
from casework.erasure import holds
from casework.erasure.plans import Plan
from casework.errors import Corrupt
from casework.journal.rows import FINAL
from casework.memory import references, rows
from casework.memory.records import MemorySweep
from casework.paging import LOWEST
from casework.runs.orders import Order
from casework.session import Scope
from casework.sweeping import Portion

_BATCH = 200
_STATUS = Table.of("runs", "tenant id status", key=2)


def sweep(tx: Transaction, scope: Scope, after: tuple[int, str] | None) -> Portion[MemorySweep]:
    tenant = scope.tenant
    found = tx.all(
        "SELECT sweep_at, id FROM memories WHERE tenant = ? AND sweep_at <= ?"
        " AND (sweep_at, id) > (?, ?) ORDER BY sweep_at, id LIMIT ?",
        *(tenant, scope.now, *(after or (LOWEST, "")), _BATCH),
    )
    expired, unreadable = {}, []
    for head in rows.lock_heads(tx, tenant, [memory_id for _, memory_id in found]).values():
        try:
            if head.has_expired(scope.now):
                expired[head.id] = head
        except Corrupt as damage:
            unreadable.append(damage.row)
    for memory_id, _ in holds.among(tx, tenant, "memory", list(expired)):
        del expired[memory_id]
    needed = _needed_by_live_runs(tx, tenant, list(expired))
    if due := [head for head in expired.values() if head.id not in needed]:
        plan = Plan(tx, scope)
        plan.add_memories(due)
        plan.erase(Order("sweep", "expired", scope.real_now))
    swept = MemorySweep(len(due), len(needed), tuple(unreadable))
    return Portion(swept, found[-1] if len(found) == _BATCH else None)


def _needed_by_live_runs(tx: Transaction, tenant: str, ids: list[str]) -> set[str]:
    readers = [each for each in references.readers(tx, tenant, ids) if each[2]]
    statuses = tx.fetch(_STATUS, sorted({(tenant, run_id) for _, run_id, _ in readers}))
    live = {run_id for _, run_id, status in statuses if status not in FINAL}
    return {version[0] for version, run_id, _ in readers if run_id in live}
