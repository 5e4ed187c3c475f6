"""Calls that wait for something of casework's own to change, such as a task or a deadline.

Whoever changes the thing locks its watchers first, since runs are locked before all else.
"""

from collections.abc import Iterable, Sequence

from casework.db import Table, Transaction
from casework.db.transaction import Row, marks
from casework.journal import mailbox, rows
from casework.journal.records import Cleared, Failed, Gate, Succeeded

_WATCHES = Table.of("watches", "tenant run_id call topic gate")


def begin(
    tx: Transaction, tenant: str, run_id: str, call: int, topic: str, gate: Gate | None = None
) -> None:
    """The caller holds the lock of the thing that it watches."""
    tx.insert(_WATCHES, (tenant, run_id, call, topic, gate and str(gate)))


def _watchers(tx: Transaction, tenant: str, topics: Sequence[str]) -> list[Row]:
    sql = f"SELECT run_id, call, gate FROM watches WHERE tenant = ? AND topic IN ({marks(topics)})"
    return sorted(tx.all(sql, tenant, *topics)) if topics else []


def lock_watchers(tx: Transaction, tenant: str, topics: Sequence[str]) -> None:
    for run_id, _, _ in _watchers(tx, tenant, topics):
        rows.lock(tx, tenant, run_id)


def tell(
    tx: Transaction,
    tenant: str,
    topic: str,
    outcome: type[Succeeded | Failed],
    body: bytes,
    at: int,
    approved_by: str | None = None,
) -> None:
    """Ends every watch on the topic with this outcome. A gate opens only for an approval."""
    for run_id, call, gate in _watchers(tx, tenant, [topic]):
        row = rows.lock(tx, tenant, run_id)
        if not end(tx, tenant, run_id, [call]):
            continue
        if gate is None:
            mailbox.post(tx, row, outcome(at, call, body))
        elif approved_by is not None:
            mailbox.post(tx, row, Cleared(at, call, body, gate=Gate(gate), approved_by=approved_by))
        else:
            decided = outcome is Succeeded
            mailbox.post(tx, row, Failed(at, call, body, gate=Gate(gate), decided=decided))


def end(tx: Transaction, tenant: str, run_id: str, calls: Iterable[int] | None) -> list[str]:
    """Removes these watches of a run, or all, and returns their topics."""
    sql = "DELETE FROM watches WHERE tenant = ? AND run_id = ?{} RETURNING topic"
    if calls is None:
        return [topic for (topic,) in tx.all(sql.format(""), tenant, run_id)]
    one = sql.format(" AND call = ?")
    return [topic for call in calls for (topic,) in tx.all(one, tenant, run_id, call)]
