"""Retrying a failed run. The journal stays whole, and a record lists the calls to repeat."""

from typing import Any

from casework.db import Transaction
from casework.errors import AlreadyFinal, Conflict, Corrupt, Forgotten
from casework.feed import log as feed
from casework.journal import chain, ledger, mailbox, rows
from casework.journal.calls import CallState, CallStatus
from casework.journal.records import MUTATING, CallKind, Ended, Failed, Record, Retried, Succeeded
from casework.journal.rows import Naming, RunRow, RunStatus
from casework.runs import exclusives
from casework.runs.audit import AuditStamp


def _refused(row: RunRow, why: str) -> Conflict:
    return Conflict(f"run {row.id} cannot be retried: {why}", run_id=row.id)


def retry(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
    if not row.is_final and any(
        isinstance(record, Retried) for record in chain.read(tx, row, payloads=False)
    ):
        return
    facts = _plan(tx, row)
    if row.parent_id is not None:
        _take_back_failure(tx, row, rows.lock(tx, row.tenant, row.parent_id))
    _revive(tx, row, stamp, facts)


def adopt(tx: Transaction, parent: RunRow, call: int, child_id: str, now: int) -> None:
    """Retries the failed child of a retried parent. A new child would repeat its effects."""
    child = rows.lock_latest(tx, parent.tenant, child_id)
    facts = _plan(tx, child)
    child.parent_call = call
    sql = "UPDATE runs SET parent_call = ? WHERE tenant = ? AND id = ?"
    tx.execute(sql, call, child.tenant, child.id)
    _revive(tx, child, AuditStamp(f"run {parent.id}", "its parent was retried", now), facts)


def supersede(tx: Transaction, tenant: str, run_id: str, by: str) -> None:
    """Notes that run `by` takes over this failed run's request. The caller holds its lock."""
    tx.execute("UPDATE runs SET superseded_by = ? WHERE tenant = ? AND id = ?", by, tenant, run_id)


def _revive(tx: Transaction, row: RunRow, stamp: AuditStamp, facts: dict[str, Any]) -> None:
    if row.exclusive is not None and row.naming != Naming.DETACHED:
        if holders := exclusives.claimants(tx, row.tenant, row.exclusive):
            raise _refused(row, f"run {holders[0]} has its exclusive name now")
        row.naming = int(Naming.CLAIMS)
    chain.append(tx, row, [stamp.record(Retried, **facts)])
    row.status, row.problem, row.detail, row.unread = RunStatus.QUEUED, None, None, 1
    row.wake(stamp.now)
    rows.save(tx, row)
    feed.note(tx, row.tenant, "run.retried", row.id, stamp.now)


def _take_back_failure(tx: Transaction, row: RunRow, parent: RunRow) -> None:
    word = [each for each in mailbox.read(tx, parent) if each.record.call == row.parent_call]
    if parent.is_final or parent.owner or parent.cancel or not word:
        raise _refused(row, f"its parent has seen it fail. Retry that one, run {parent.id}")
    if ledger.load(tx, parent, payloads=False)[0].calls[row.parent_call or 0].given_up:
        raise _refused(row, f"its parent, run {parent.id}, no longer waits for it")
    mailbox.remove(tx, [letter.position for letter in word])


def _plan(tx: Transaction, row: RunRow) -> dict[str, Any]:
    """Lists the calls to repeat, and those made since the failure, which a replay may skip."""
    if row.status is not RunStatus.FAILED:
        problem = f"only a failed run can be retried, and run {row.id} is {row.status}"
        raise AlreadyFinal(problem, status=row.status) if row.is_final else Conflict(problem)
    if row.erased or row.spoiled:
        problem = f"run {row.id} cannot be retried: content that it needs has been erased"
        raise Forgotten(problem, what="run", id=row.id)
    if row.cancel:
        raise _refused(row, "it was cancelled, or its deadline passed")
    sql = "SELECT superseded_by FROM runs WHERE tenant = ? AND id = ?"
    if other := tx.all(sql, row.tenant, row.id)[0][0]:
        raise _refused(row, f"its request was sent again, and run {other} has taken it over")
    if row.flag:
        raise _refused(row, f"{row.flag}, and then resume it to acknowledge that")
    state, records = ledger.load(tx, row, payloads=False)
    ended = records[row.length - 1]
    if not isinstance(ended, Ended):
        raise Corrupt(f"run {row.id} has failed, but its journal has no end", row=f"run {row.id}")
    since, failed = row.length if ended.since is None else ended.since, set(ended.failed or ())
    if ended.timeout and (timer := _timer_behind(records[:since], state)):
        since = timer
        failed.add(records[since - 1].call)
    after = {id(record) for record in records[since:]}
    later = [call for call in state.calls.values() if id(call.made) in after]
    for call in later:
        if call.kind is CallKind.CHILD or (call.kind in MUTATING and call.attempts):
            raise _refused(row, f"{call} was started after the failure, perhaps to compensate")
    again = [
        call
        for call in state.calls.values()
        if call.outcome is not CallStatus.UNKNOWN
        and (call.id in failed or (id(call.ending) in after and not call.succeeded))
    ]
    return {
        "again": [call.id for call in again],
        "adopt": [call.id for call in again if _is_adopted(tx, row, call)],
        "loose": (later[0].id, later[-1].id) if later else None,
    }


def _timer_behind(records: list[Record], state: ledger.Ledger) -> int | None:
    """Finds the position of the timer whose firing raised a timeout at the last record."""
    last = records[-1]
    for position in range(len(records), 0, -1):
        record = records[position - 1]
        call = state.calls.get(record.call)
        if call and call.kind is CallKind.TIMER and isinstance(record, Succeeded):
            return position
        if not last.call or (call and call.id == last.call and record is call.made):
            break  # the timer ended while the last record's call was open, or not at all
    return None


def _is_adopted(tx: Transaction, row: RunRow, call: CallState) -> bool:
    """Whether the call keeps its child. Raises if making it again would repeat work."""
    if call.kind is CallKind.OPERATION and call.given_up:
        raise _refused(row, f"{call} was cancelled after the failure, and may be half done")
    if call.made.child is None or (isinstance(call.ending, Failed) and call.ending.refused):
        return call.made.adopted
    child = rows.lock_latest(tx, row.tenant, call.made.child)
    if child.status is RunStatus.FAILED:
        _plan(tx, child)
        return True
    if child.id != call.made.child or _has_acted(tx, child):
        raise _refused(row, f"its child, run {child.id}, was cancelled after it had begun to act")
    return False


def _has_acted(tx: Transaction, row: RunRow) -> bool:
    calls = ledger.load(tx, row, payloads=False)[0].calls.values()
    return not row.is_final or any(
        call.kind in (CallKind.CHILD, CallKind.DATA) or (call.kind in MUTATING and call.attempts)
        for call in calls
    )
