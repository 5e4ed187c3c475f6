"""Adding, meeting, sweeping and acknowledging deadlines, each under its case's lock."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from casework import codec
from casework.cases import store as cases
from casework.cases.deadlines.records import Acknowledgement, Deadline, DeadlineState, DeadlineSweep
from casework.cases.records import CaseStatus
from casework.clock import from_datetime, to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import AlreadyFinal, Conflict, Corrupt, NotFound
from casework.feed import log as feed
from casework.journal import watches
from casework.journal.records import Succeeded
from casework.paging import LOWEST, Page, make_page, start_after
from casework.session import Scope
from casework.sweeping import Portion

_STORED = (
    "case_id name due warn_at calendar state ended_at recorded_at"
    " acknowledged_by acknowledged_at note noted_at later_accounts"
)
_COLUMNS = ", ".join(_STORED.split())
_DEADLINES = Table.of("deadlines", f"tenant {_STORED} attention_at sweep_at", key=3)
_SWEEP_BATCH = 200
_MOST_LATER = 100

DEADLINE = codec.Shape(Deadline)
#: Must match a partial index's condition exactly, or the index is not used.
UNACKNOWLEDGED = "state = 'breached' AND acknowledged_by IS NULL"
OUTSTANDING = (DeadlineState.PENDING, DeadlineState.WARNED)


def _micros(instant: datetime | None) -> int | None:
    return None if instant is None else from_datetime(instant, "an instant of the deadline")


def _instant(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)


def _account(by: str, at: int, note: str | None, noted: int) -> Acknowledgement:
    return Acknowledgement(by, note, to_datetime(at), to_datetime(noted))


def _account_row(account: Acknowledgement) -> Row:
    return account.by, _micros(account.at), account.note, _micros(account.recorded_at)


def _read(columns: Row) -> Deadline:
    case_id, name, due, warn_at, calendar, state, ended_at, recorded_at = columns[:8]
    by, at, note, noted, later = columns[8:]
    row = f"deadline {name!r} of case {case_id}"
    try:
        if calendar is not None and len(calendar) != 64:
            raise ValueError(calendar)
        account = None if by is None else _account(by, at, note, noted)
        return Deadline(
            case_id,
            name,
            to_datetime(due),
            _instant(warn_at),
            calendar,
            DeadlineState(state),
            _instant(ended_at),
            _instant(recorded_at),
            account,
            tuple(_account(*each) for each in (codec.parse(later, row) if later else ())),
        )
    except (ValueError, TypeError, OverflowError):
        raise Corrupt(f"{row} is unreadable", row=row) from None


def _row(tenant: str, deadline: Deadline) -> Row:
    due, warn_at = from_datetime(deadline.due, "due"), _micros(deadline.warn_at)
    attention_at = sweep_at = None
    if deadline.state in OUTSTANDING:
        attention_at = due if warn_at is None else min(due, warn_at)
        # Exactly at the due instant is still in time.
        unwarned = (
            deadline.state == DeadlineState.PENDING and warn_at is not None and warn_at <= due
        )
        sweep_at = warn_at if unwarned else due + 1
    account = _account_row(deadline.acknowledgement) if deadline.acknowledgement else (None,) * 4
    later = [list(_account_row(each)) for each in deadline.later_acknowledgements]
    return (
        *(tenant, deadline.case_id, deadline.name, due, warn_at, deadline.calendar),
        *(str(deadline.state), _micros(deadline.ended_at), _micros(deadline.recorded_at)),
        *(*account, codec.dump(later) if later else None, attention_at, sweep_at),
    )


def insert(tx: Transaction, tenant: str, deadline: Deadline) -> None:
    tx.insert(_DEADLINES, _row(tenant, deadline))


def find(tx: Transaction, tenant: str, case_id: str, name: str) -> Deadline | None:
    sql = f"SELECT {_COLUMNS} FROM deadlines WHERE tenant = ? AND case_id = ? AND name = ?"
    found = tx.one(sql, tenant, case_id, name)
    return None if found is None else _read(found)


def get(tx: Transaction, tenant: str, case_id: str, name: str) -> Deadline:
    if deadline := find(tx, tenant, case_id, name):
        return deadline
    cases.check_exists(tx, tenant, case_id)
    raise NotFound(f"case {case_id} has no deadline {name!r}", what="deadline", id=name)


def add(tx: Transaction, tenant: str, deadline: Deadline) -> Deadline:
    status = cases.lock(tx, tenant, deadline.case_id)
    if first := find(tx, tenant, deadline.case_id, deadline.name):
        return first
    if status is CaseStatus.CLOSED:
        problem = f"case {deadline.case_id} is closed, and takes no new deadline: reopen it first"
        raise Conflict(problem, case_id=deadline.case_id)
    insert(tx, tenant, deadline)
    return deadline


def ended(deadline: Deadline, wanted: DeadlineState, scope: Scope) -> Deadline:
    """Returns the deadline as met or cancelled, or as breached if it is past due."""
    at = to_datetime(scope.now)
    state = DeadlineState.BREACHED if at > deadline.due else wanted
    return replace(deadline, state=state, ended_at=at, recorded_at=to_datetime(scope.real_now))


def end(tx: Transaction, scope: Scope, case_id: str, name: str, wanted: DeadlineState) -> Deadline:
    watches.lock_watchers(tx, scope.tenant, _topics(case_id, name))
    cases.lock(tx, scope.tenant, case_id)
    deadline = get(tx, scope.tenant, case_id, name)
    if deadline.state in OUTSTANDING:
        return _change(tx, scope, ended(deadline, wanted, scope))
    if deadline.state not in (wanted, DeadlineState.BREACHED):
        problem = f"deadline {name!r} of case {case_id} is already {deadline.state}"
        raise AlreadyFinal(problem, status=deadline.state)
    return deadline


def _change(tx: Transaction, scope: Scope, deadline: Deadline) -> Deadline:
    tx.update(_DEADLINES, _row(scope.tenant, deadline))
    feed.note(tx, scope.tenant, f"deadline.{deadline.state}", deadline.case_id, scope.now)
    if deadline.state is DeadlineState.BREACHED:
        cases.write_status(tx, scope, deadline.case_id, CaseStatus.ESCALATED)
    for warning in (True, False):
        _tell_watchers(tx, scope.tenant, deadline, scope.real_now, warning=warning)
    return deadline


def _topic(case_id: str, name: str, *, warning: bool) -> str:
    return f"{'warning' if warning else 'deadline'} {case_id} {name}"


def _topics(case_id: str, name: str) -> list[str]:
    return [_topic(case_id, name, warning=warning) for warning in (True, False)]


def _tell_watchers(
    tx: Transaction, tenant: str, deadline: Deadline, at: int, *, warning: bool
) -> None:
    """Notifies the runs that wait for the deadline's end, or for its warning."""
    if deadline.state not in OUTSTANDING or (warning and deadline.state is DeadlineState.WARNED):
        topic = _topic(deadline.case_id, deadline.name, warning=warning)
        body = codec.store(deadline, DEADLINE, "the deadline")
        watches.tell(tx, tenant, topic, Succeeded, body, at)


def watch(
    tx: Transaction, scope: Scope, call: int, case_id: str, name: str, *, warning: bool
) -> None:
    cases.lock(tx, scope.tenant, case_id)
    deadline, topic = get(tx, scope.tenant, case_id, name), _topic(case_id, name, warning=warning)
    watches.begin(tx, scope.tenant, scope.run_id or "", call, topic)
    _tell_watchers(tx, scope.tenant, deadline, scope.now, warning=warning)


def acknowledge(
    tx: Transaction, scope: Scope, case_id: str, name: str, by: str, note: str | None
) -> bool:
    cases.lock(tx, scope.tenant, case_id)
    deadline = get(tx, scope.tenant, case_id, name)
    if deadline.state is not DeadlineState.BREACHED:
        problem = f"deadline {name!r} of case {case_id} is {deadline.state}, and not a breach"
        raise Conflict(problem, state=deadline.state)
    account = _account(by, scope.now, note, scope.real_now)
    first, later = deadline.acknowledgement, deadline.later_acknowledgements
    if first is None:
        deadline = replace(deadline, acknowledgement=account)
    elif any((each.by, each.note) == (by, note) for each in (first, *later)):
        return False
    elif len(later) >= _MOST_LATER:
        raise Conflict(f"deadline {name!r} of case {case_id} has all the accounts that it can hold")
    else:
        deadline = replace(deadline, later_acknowledgements=(*later, account))
    tx.update(_DEADLINES, _row(scope.tenant, deadline))
    return first is None


def sweep(
    tx: Transaction, scope: Scope, after: tuple[int, str, str] | None
) -> Portion[DeadlineSweep]:
    found = tx.all(
        "SELECT sweep_at, case_id, name FROM deadlines WHERE tenant = ? AND sweep_at <= ?"
        " AND (sweep_at, case_id, name) > (?, ?, ?) ORDER BY sweep_at, case_id, name LIMIT ?",
        scope.tenant,
        scope.now,
        *(after or (LOWEST, "", "")),
        _SWEEP_BATCH,
    )
    due = sorted((case_id, name) for _, case_id, name in found)
    watches.lock_watchers(tx, scope.tenant, [topic for each in due for topic in _topics(*each)])
    states, unreadable = [], []
    for case_id, name in due:
        try:
            states.append(_sweep_one(tx, scope, case_id, name))
        except Corrupt as damage:
            unreadable.append(damage.row)
    swept = DeadlineSweep(
        states.count(DeadlineState.WARNED), states.count(DeadlineState.BREACHED), tuple(unreadable)
    )
    return Portion(swept, found[-1] if len(found) == _SWEEP_BATCH else None)


def _sweep_one(tx: Transaction, scope: Scope, case_id: str, name: str) -> DeadlineState | None:
    cases.lock(tx, scope.tenant, case_id)
    deadline, now = get(tx, scope.tenant, case_id, name), to_datetime(scope.now)
    if deadline.state in OUTSTANDING and now > deadline.due:
        return _change(tx, scope, ended(deadline, DeadlineState.BREACHED, scope)).state
    if deadline.state is DeadlineState.PENDING and deadline.warn_at and deadline.warn_at <= now:
        return _change(tx, scope, replace(deadline, state=DeadlineState.WARNED)).state
    return None


def _page(
    tx: Transaction, by: str, where: str, values: tuple[Any, ...], limit: int, after: str | None
) -> Page[Deadline]:
    position = start_after(after, LOWEST, "", "")
    found = tx.all(
        f"SELECT {by}, {_COLUMNS} FROM deadlines WHERE tenant = ? AND {where}"
        f" AND ({by}, case_id, name) > (?, ?, ?) ORDER BY {by}, case_id, name LIMIT ?",
        *values,
        *position,
        limit + 1,
    )
    return make_page(found, limit, lambda columns: _read(columns[1:]), lambda columns: columns[:3])


def of_case(
    tx: Transaction, tenant: str, case_id: str, limit: int, after: str | None
) -> Page[Deadline]:
    cases.check_exists(tx, tenant, case_id)
    return _page(tx, "due", "case_id = ?", (tenant, case_id), limit, after)


def due(tx: Transaction, scope: Scope, limit: int, after: str | None) -> Page[Deadline]:
    return _page(tx, "attention_at", "attention_at <= ?", (scope.tenant, scope.now), limit, after)


def count_due(tx: Transaction, scope: Scope) -> int:
    sql = "SELECT count(*) FROM deadlines WHERE tenant = ? AND attention_at <= ?"
    return int(tx.all(sql, scope.tenant, scope.now)[0][0])


def breached(tx: Transaction, tenant: str, limit: int, after: str | None) -> Page[Deadline]:
    return _page(tx, "due", UNACKNOWLEDGED, (tenant,), limit, after)
