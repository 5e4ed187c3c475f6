"""Pausing tenants and runs in a copy of a store, which may lag behind the outside world."""

from casework.db import Transaction
from casework.journal import ledger, mailbox
from casework.journal.records import Copied, Trusted
from casework.journal.rows import RunRow
from casework.runs import control, reports, triggers
from casework.runs.audit import AuditStamp

ADVICE = (
    "answer with `casework db resume-copies` if the original may have gone on, or with"
    " `casework db clear-copies` if it has not; leave a staging clone as it is"
)


def mark(tx: Transaction, row: RunRow, stamp: AuditStamp, taken_at: int) -> None:
    """Pauses the run. Any effect that it goes on to may have been made by the original."""
    if not row.is_final:
        row.copied = 1
        mailbox.post(tx, row, stamp.record(Copied, taken_at=taken_at), wake=False)
        control.pause(tx, row, stamp)


def clear(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
    """Clears the mark, once an operator vouches that the original went no further."""
    if row.copied and not row.is_final:
        row.copied = 0
        reports.post(tx, row, ledger.load(tx, row, payloads=False)[0], stamp.record(Trusted))


def hold(tx: Transaction, tenant: str, stamp: AuditStamp) -> None:
    """Notes that the tenant's data is a copy. No schedule or trigger fires until `answer`."""
    tx.execute("DELETE FROM copies WHERE tenant = ?", tenant)
    sql = "INSERT INTO copies (tenant, reason, at) VALUES (?, ?, ?)"
    tx.execute(sql, tenant, stamp.reason, stamp.now)


def answer(tx: Transaction, tenant: str, now: int) -> None:
    skip_slots(tx, tenant, now)
    if held(tx, tenant):
        triggers.skip_all(tx, tenant)
    tx.execute("DELETE FROM copies WHERE tenant = ?", tenant)


def skip_slots(tx: Transaction, tenant: str, now: int) -> None:
    """If the tenant is held, its schedules pass over all that is due: the original may run that."""
    tx.execute(
        "UPDATE schedules SET done_until = ?, utc_offset = NULL WHERE tenant = ? AND done_until < ?"
        " AND EXISTS (SELECT 1 FROM copies WHERE tenant = ?)",
        *(now, tenant, now, tenant),
    )


def held(tx: Transaction, tenant: str | None = None) -> dict[str, tuple[str, int]]:
    """Maps this tenant, or each held one, to why and since when it is held."""
    sql = "SELECT tenant, reason, at FROM copies"
    found = tx.all(sql) if tenant is None else tx.all(f"{sql} WHERE tenant = ?", tenant)
    return {name: (reason, at) for name, reason, at in sorted(found)}
