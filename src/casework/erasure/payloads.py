"""Removing the content of memories, runs, cases, events and tasks. Ids, times and hashes stay."""

from casework import codec, subjects, tombstones
from casework.clock import system_clock
from casework.db import Transaction
from casework.db.keys.columns import NO_TASK
from casework.erasure import responses
from casework.events import matching
from casework.journal import rows
from casework.journal.rows import RunRow
from casework.memory import rows as memories
from casework.runs import outputs, updates
from casework.session import Scope
from casework.tasks import rows as task_rows
from casework.tasks import store as task_store


def erase_memories(tx: Transaction, tenant: str, losses: dict[str, tuple[int, ...]]) -> None:
    """Removes these versions of each memory. One that loses its current one is a tombstone."""
    responses.erase(tx, tenant, "memory", list(losses))
    heads = memories.heads(tx, tenant, losses).values()
    whole = [head for head in heads if head.version in losses[head.id]]
    tx.among(
        "DELETE FROM memory_versions WHERE (tenant, id) IN"
        " (SELECT tenant, id FROM memories WHERE position IN ({}))",
        (),
        [head.position for head in whole],
    )
    tx.among(
        "UPDATE memories SET subject = NULL, purpose = NULL, stemmer = NULL, untrusted = NULL,"
        " sensitivity = NULL, created_at = NULL, ends_at = NULL, sweep_at = NULL,"
        " folder = NULL, name = NULL WHERE position IN ({})",
        (),
        [head.position for head in whole],
    )
    subjects.unlink(tx, tenant, "memory", [head.id for head in whole])
    tx.unindex_words([head.position for head in whole])
    for head in heads:
        if head.version not in losses[head.id]:
            sql = "DELETE FROM memory_versions WHERE tenant = ? AND id = ? AND version IN ({})"
            tx.among(sql, (tenant, head.id), losses[head.id])


def erase_runs(tx: Transaction, tenant: str, runs: list[RunRow]) -> None:
    ids = [row.id for row in runs]
    emptying = "UPDATE journal SET salt = NULL, body = NULL WHERE tenant = ? AND run_id IN ({})"
    tx.among(emptying + " AND salt IS NOT NULL", (tenant,), ids)
    tx.among("UPDATE mailbox SET body = NULL WHERE tenant = ? AND run_id IN ({})", (tenant,), ids)
    tagged = [row.id for row in runs if row.tags]
    tx.among("DELETE FROM run_tags WHERE tenant = ? AND run_id IN ({})", (tenant,), tagged)
    for column in ("origin", "run_id"):
        sql = f"UPDATE cancellations SET reason = NULL WHERE tenant = ? AND {column} IN ({{}})"
        tx.among(sql, (tenant,), ids)
    outputs.erase(tx, tenant, ids)
    updates.erase(tx, tenant, ids)
    responses.erase(tx, tenant, "run", ids)
    for row in runs:
        rows.erase(tx, row)


def erase_threads(tx: Transaction, tenant: str, ids: list[str]) -> None:
    # The thread's own row first, whose lock each writer of a checkpoint holds.
    tx.among("DELETE FROM threads WHERE tenant = ? AND id IN ({})", (tenant,), ids)
    for table in ("thread_runs", "checkpoints", "checkpoint_values", "checkpoint_writes"):
        tx.among(f"DELETE FROM {table} WHERE tenant = ? AND thread_id IN ({{}})", (tenant,), ids)
    subjects.unlink(tx, tenant, "thread", ids)


def erase_case(tx: Transaction, tenant: str, case_id: str) -> None:
    _leave_tombstones(tx, tenant, case_id)
    for table in ("case_keys", "case_attachments", "case_history"):
        tx.execute(f"DELETE FROM {table} WHERE tenant = ? AND case_id = ?", tenant, case_id)
    sql = "UPDATE deadlines SET note = NULL, later_accounts = NULL WHERE tenant = ? AND case_id = ?"
    tx.execute(sql, tenant, case_id)
    # A new version, so that nobody who read the old state can write it back.
    sql = "UPDATE cases SET state = ?, version = version + 1 WHERE tenant = ? AND id = ?"
    tx.execute(sql, b"null", tenant, case_id)
    subjects.unlink(tx, tenant, "case", [case_id])
    responses.erase(tx, tenant, "case", [case_id])


def _leave_tombstones(tx: Transaction, tenant: str, case_id: str) -> None:
    now, own = system_clock(), ("WHERE tenant = ? AND case_id = ?", tenant, case_id)
    keys = tx.all(f"SELECT namespace, value, held FROM case_keys {own[0]}", *own[1:])
    held: list[tombstones.Name] = [("held key", key[:2]) for key in keys if key[2]]
    tombstones.leave(tx, tenant, [("case", case_id), *held], now)
    # A log's times can lie ahead, as those of planned work do.
    [(first,)] = tx.all(f"SELECT min(at) FROM case_history {own[0]}", *own[1:])
    tombstones.leave(tx, tenant, [("key", key[:2]) for key in keys], max(now, first or now))


def erase_event(tx: Transaction, event: matching.EventRow) -> None:
    tx.lock_names(event.routes)
    matching.withdraw_offers(tx, event)
    tx.execute(
        "UPDATE events SET keys = ?, payload = ?, erased = 1 WHERE position = ?",
        *(b"[]", b"null", event.position),
    )
    subjects.unlink(tx, event.tenant, "event", [str(event.position)])
    responses.erase(tx, event.tenant, "event", [responses.event_name(event.source, event.id)])


def unerased_tasks(tx: Transaction, tenant: str, column: str, values: list[str]) -> list[str]:
    sql = f"SELECT id FROM tasks WHERE tenant = ? AND content <> ? AND {column} IN ({{}})"
    return [task_id for (task_id,) in tx.among(sql, (tenant, NO_TASK), values)]


def erase_tasks(tx: Transaction, scope: Scope, ids: list[str], by: str) -> None:
    task_store.cancel_all(tx, scope, ids, by)
    for task_id in ids:
        row = task_rows.get(tx, scope.tenant, task_id, "FOR UPDATE")
        decision = None
        if row.decision is not None:
            verdict = codec.parse(row.decision, row.name)
            kept = {
                key: verdict[key] for key in ("approved", "by", "at", "approvers") if key in verdict
            }
            decision = codec.dump({**kept, "reason": None})
        sql = "UPDATE tasks SET content = ?, decision = ? WHERE position = ?"
        tx.execute(sql, NO_TASK, decision, row.position)
    subjects.unlink(tx, scope.tenant, "task", ids)
    responses.erase(tx, scope.tenant, "task", ids)
