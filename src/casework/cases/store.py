"""Opening, finding, changing and closing cases. A key belongs to at most one that is not closed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from casework import codec, subjects
from casework.cases.records import Case, CaseStatus, Opening
from casework.clock import is_instant, to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import Row, marks
from casework.errors import Conflict, Corrupt, NotFound, Outstanding
from casework.feed import log as feed
from casework.names import Pairs, new_id
from casework.session import Scope

COLUMNS = "id, kind, status, state, version, opened_at"
CASES = Table.of("cases", "tenant id kind status state version opened_at recorded_at closed_at")
KEYS = Table.of("case_keys", "tenant case_id place namespace value held")


@dataclass(frozen=True)
class CaseSpec:
    """The kind, keys and subject by which a case is opened or found."""

    kind: str
    keys: Pairs
    subject: str | None = None


def missing(case_id: str) -> NotFound:
    return NotFound(f"there is no case {case_id!r}", what="case", id=case_id)


def _status(case_id: str, stored: Any) -> CaseStatus:
    try:
        return CaseStatus(stored)
    except ValueError:
        name = f"case {case_id}"
        raise Corrupt(f"{name} has the unknown status {stored!r}", row=name) from None


def _opening(case_id: str, stored: Any) -> datetime:
    if not is_instant(stored):
        raise Corrupt(f"case {case_id} has an unreadable opening time", row=f"case {case_id}")
    return to_datetime(stored)


def status_of(tx: Transaction, tenant: str, case_id: str, lock: str = "") -> CaseStatus:
    found = tx.one(f"SELECT status FROM cases WHERE tenant = ? AND id = ? {lock}", tenant, case_id)
    if found is None:
        raise missing(case_id)
    return _status(case_id, found[0])


def check_exists(tx: Transaction, tenant: str, case_id: str) -> None:
    status_of(tx, tenant, case_id)


def lock(tx: Transaction, tenant: str, case_id: str) -> CaseStatus:
    """Locks the case, which also guards its deadlines and attachments."""
    return status_of(tx, tenant, case_id, "FOR UPDATE")


def require(tx: Transaction, tenant: str, case_id: str) -> None:
    """Checks that the case exists. Locks it only if it is closed, and so could be pruned."""
    if status_of(tx, tenant, case_id) is CaseStatus.CLOSED:
        lock(tx, tenant, case_id)


def lists_runs(scope: Scope) -> bool:
    """Not for a workflow: each of a case's runs would keep the ids of all others in its journal."""
    return scope.run_id is None


def get(tx: Transaction, tenant: str, case_id: str, *, with_runs: bool = True) -> Case:
    found = tx.all(f"SELECT {COLUMNS} FROM cases WHERE tenant = ? AND id = ?", tenant, case_id)
    if not found:
        raise missing(case_id)
    return complete(tx, tenant, found, with_runs=with_runs)[0]


def read(tx: Transaction, scope: Scope, case_id: str) -> Case:
    return get(tx, scope.tenant, case_id, with_runs=lists_runs(scope))


def complete(tx: Transaction, tenant: str, found: Sequence[Row], *, with_runs: bool) -> list[Case]:
    """Builds cases from rows of `COLUMNS`, adding their keys and runs."""
    ids = [columns[0] for columns in found]
    keys: dict[str, list[tuple[str, str]]] = {case_id: [] for case_id in ids}
    runs: dict[str, list[str]] = {case_id: [] for case_id in ids}
    among = f"WHERE tenant = ? AND case_id IN ({marks(ids)})"
    if ids:
        sql = f"SELECT case_id, namespace, value FROM case_keys {among} ORDER BY case_id, place"
        for case_id, namespace, value in tx.all(sql, tenant, *ids):
            keys[case_id].append((namespace, value))
    if ids and with_runs:
        sql = f"SELECT case_id, run_id FROM case_runs {among} ORDER BY case_id, position"
        for case_id, run_id in tx.all(sql, tenant, *ids):
            runs[case_id].append(run_id)
    return [
        Case(
            id=case_id,
            kind=kind,
            status=_status(case_id, status),
            keys=tuple(keys[case_id]),
            state=codec.load(state, f"case {case_id}"),
            version=version,
            opened_at=_opening(case_id, opened_at),
            runs=tuple(runs[case_id]) if with_runs else None,
        )
        for case_id, kind, status, state, version, opened_at in found
    ]


def key_locks(tenant: str, keys: Pairs) -> list[str]:
    return ["\0".join(("case key", tenant, *pair)) for pair in keys]


def holder(tx: Transaction, tenant: str, keys: Pairs) -> str | None:
    """Returns the case that holds the first of these keys that is held."""
    sql = (
        "SELECT case_id FROM case_keys"
        " WHERE tenant = ? AND namespace = ? AND value = ? AND held = 1"
    )
    return next((found[0] for pair in keys if (found := tx.one(sql, tenant, *pair))), None)


def find(tx: Transaction, scope: Scope, keys: Pairs) -> Case | None:
    case_id = holder(tx, scope.tenant, keys)
    return None if case_id is None else read(tx, scope, case_id)


def open_or_find(tx: Transaction, scope: Scope, spec: CaseSpec) -> tuple[str, bool]:
    """The case's id, and whether it is new."""
    tx.lock_names(key_locks(scope.tenant, spec.keys))
    if existing := holder(tx, scope.tenant, spec.keys):
        return existing, False
    case_id, status = new_id(), str(CaseStatus.OPEN)
    times = scope.now, scope.real_now, None
    tx.insert(CASES, (scope.tenant, case_id, spec.kind, status, b"null", 0, *times))
    for place, pair in enumerate(spec.keys):
        tx.insert(KEYS, (scope.tenant, case_id, place, *pair, 1))
    subjects.link(
        tx, scope.tenant, "case", case_id, spec.subject or scope.subject, made_by=scope.run
    )
    feed.note(tx, scope.tenant, "case.opened", case_id, scope.now)
    return case_id, True


def open_case(tx: Transaction, scope: Scope, spec: CaseSpec) -> Opening:
    case_id, opened = open_or_find(tx, scope, spec)
    return Opening(read(tx, scope, case_id), opened)


def put_state(tx: Transaction, tenant: str, case_id: str, state: bytes, version: int) -> int:
    written = tx.one(
        "UPDATE cases SET state = ?, version = version + 1"
        " WHERE tenant = ? AND id = ? AND version = ? RETURNING version",
        state,
        tenant,
        case_id,
        version,
    )
    if written is not None:
        return int(written[0])
    found = tx.one("SELECT version FROM cases WHERE tenant = ? AND id = ?", tenant, case_id)
    if found is None:
        raise missing(case_id)
    raise Conflict(
        f"case {case_id} is at version {found[0]}, not {version}: read it again",
        expected=version,
        actual=found[0],
    )


def set_status(tx: Transaction, scope: Scope, case_id: str, status: CaseStatus) -> None:
    tenant = scope.tenant
    keys = _keys(tx, tenant, case_id)
    # Closing takes the key locks too. Otherwise `open` could find the case by its key and then read
    # it as closed.
    tx.lock_names(key_locks(tenant, keys))
    was_closed = lock(tx, tenant, case_id) is CaseStatus.CLOSED
    if status is CaseStatus.CLOSED and not was_closed:
        _refuse_if_outstanding(tx, tenant, case_id)
        tx.execute(
            "UPDATE case_keys SET held = 0 WHERE tenant = ? AND case_id = ?", tenant, case_id
        )
    elif status is not CaseStatus.CLOSED and was_closed:
        for place, pair in enumerate(keys):
            if holder(tx, tenant, (pair,)) is None:
                sql = "UPDATE case_keys SET held = 1 WHERE tenant = ? AND case_id = ? AND place = ?"
                tx.execute(sql, tenant, case_id, place)
    write_status(tx, scope, case_id, status)


def write_status(tx: Transaction, scope: Scope, case_id: str, status: CaseStatus) -> None:
    sql = "UPDATE cases SET status = ?, closed_at = ? WHERE tenant = ? AND id = ?"
    closed_at = scope.real_now if status is CaseStatus.CLOSED else None
    if tx.one(
        f"{sql} AND status || '' <> ? RETURNING 1",
        str(status),
        closed_at,
        scope.tenant,
        case_id,
        str(status),
    ):
        feed.note(tx, scope.tenant, f"case.{status}", case_id, scope.now)


def _keys(tx: Transaction, tenant: str, case_id: str) -> Pairs:
    sql = "SELECT namespace, value FROM case_keys WHERE tenant = ? AND case_id = ? ORDER BY place"
    return tuple((namespace, value) for namespace, value in tx.all(sql, tenant, case_id))


def _refuse_if_outstanding(tx: Transaction, tenant: str, case_id: str) -> None:
    # Not "pending or warned": a state that cannot be read must block too.
    [(count,)] = tx.all(
        "SELECT count(*) FROM deadlines WHERE tenant = ? AND case_id = ?"
        " AND state NOT IN ('met', 'breached', 'cancelled')",
        tenant,
        case_id,
    )
    if count:
        raise Outstanding(
            f"case {case_id} cannot close with {count} deadline(s) outstanding:"
            " meet or cancel them first",
            count=count,
        )
