"""Calls that wait for something of casework's own to change, such as a task or a deadline.

Whoever changes the thing locks its watchers first, since runs are locked before all else.
"""

from collections.abc import Callable, Iterable, Sequence

from casework.db import Table, Transaction
from casework.db.transaction import Row, marks
from casework.journal import mailbox, rows
from casework.journal.records import Cleared, Failed, Gate, Succeeded

_WATCHES = Table.of("watches", "tenant run_id call topic gate", key=3)


def begin(
    tx: Transaction, tenant: str, run_id: str, call: int, topic: str, gate: Gate | None = None
) -> None:
    """The caller holds the lock of the thing that it watches."""
    tx.insert(_WATCHES, (tenant, run_id, call, topic, gate and str(gate)))


def _watchers(tx: Transaction, tenant: str, topics: Sequence[str]) -> list[Row]:
    sql = f"SELECT run_id, call, gate FROM watches WHERE tenant = ? AND topic IN ({marks(topics)})"
    return sorted(tx.all(sql, tenant, *topics)) if topics else []


def lock_watchers(tx: Transaction, tenant: str, topics: Sequence[str]) -> None:
    lock_watchers_soon(tx, tenant, topics)()


def lock_watchers_soon(tx: Transaction, tenant: str, topics: Sequence[str]) -> Callable[[], None]:
    return rows.lock_soon(tx, ((tenant, each[0]) for each in _watchers(tx, tenant, topics)))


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
    watchers = _watchers(tx, tenant, [topic])
    locked = {run_id for run_id, _, _ in watchers if (tenant, run_id) in tx.locked}
    for run_id, call, gate in watchers:
        row = rows.lock(tx, tenant, run_id)
        if run_id in locked:  # so its watch cannot have ended since it was read
            tx.delete(_WATCHES, (tenant, run_id, call))
        elif not end(tx, tenant, run_id, [call]):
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
