"""Claiming runs for a worker: tenants in turn, then by priority, within concurrency limits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from casework.db import Transaction
from casework.db.transaction import Row
from casework.journal import rows
from casework.journal.rows import RunKey, RunRow
from casework.runs import ownership, quarantine

_WOKEN_AT_ONCE = 500
_READY = "FROM runs r WHERE r.queue = w.queue AND r.ready = 1 ORDER BY r.tenant"
# Steps from one tenant to the next in the index, so that no backlog is ever read through.
_NEXT_TENANT = (
    "SELECT min(r.tenant) FROM runs r WHERE r.queue = ? AND r.ready = 1 AND r.tenant > {}"
)
_TENANTS = (
    f"WITH RECURSIVE waiting (tenant) AS (SELECT ({_NEXT_TENANT.format('?')}) UNION ALL"
    f" SELECT ({_NEXT_TENANT.format('waiting.tenant')}) FROM waiting WHERE tenant IS NOT NULL)"
    " SELECT tenant FROM waiting WHERE tenant IS NOT NULL LIMIT ?"
)


class Queue(NamedTuple):
    """A queue's ready runs (`ready` is 1) or sleeping runs (0), and when the first is due."""

    name: str
    ready: int
    first: int
    #: The tenant of its ready runs, if they all have the same.
    only_tenant: str | None = None


class Backlog(NamedTuple):
    with_mail: list[RunKey]
    queues: list[Queue]


class Slots(NamedTuple):
    """How many runs of a workflow one tenant may execute at once."""

    workflow: str
    count: int  # type: ignore[assignment]


class Request(NamedTuple):
    worker: str
    due: Sequence[Queue]
    now: int
    room: int
    #: Runs that the worker may still be executing. It must not claim one twice, because `reclaim`
    #: and `free_orphans` tell claims apart by owner alone.
    busy: Collection[RunKey]
    slots: Mapping[str, Slots]
    #: The tenant that was served last.
    after: str


class Claimed(NamedTuple):
    #: Each run, and whether its mailbox may hold anything.
    runs: list[tuple[RunRow, bool]]
    after: str
    #: Whether polling again at once may find more.
    more: bool


def look(tx: Transaction, worker: str) -> Backlog:
    """Finds a worker's pending work, in one query whose cost does not grow with the backlog."""
    found = tx.all(
        "SELECT NULL, w.queue, (SELECT min(wake_at) FROM runs r"
        " WHERE r.queue = w.queue AND r.ready = 0 AND r.wake_at IS NOT NULL),"
        f" (SELECT tenant {_READY} LIMIT 1), (SELECT tenant {_READY} DESC LIMIT 1)"
        " FROM worker_queues w WHERE w.worker = ?"
        " UNION ALL SELECT tenant, id, NULL, NULL, NULL FROM runs WHERE owner = ? AND unread = 1",
        worker,
        worker,
    )
    backlog = Backlog([], [])
    for tenant, name, wake_at, first_tenant, last_tenant in found:
        if tenant is not None:
            backlog.with_mail.append((tenant, name))
        if wake_at is not None:
            backlog.queues.append(Queue(name, 0, wake_at))
        if first_tenant is not None:
            only_tenant = first_tenant if first_tenant == last_tenant else None
            backlog.queues.append(Queue(name, 1, 0, only_tenant))
    return backlog


def claim(tx: Transaction, request: Request) -> Claimed:
    is_enlisted = tx.soon("SELECT 1 FROM workers WHERE id = ? FOR KEY SHARE", request.worker)
    woke = [queue.name for queue in request.due if not queue.ready]
    for name in woke:
        _wake_sleepers(tx, name, request.now)
    lanes = _lanes(tx, request, request.after) or (request.after and _lanes(tx, request, "")) or {}
    tenants = sorted(lanes)[: request.room]
    tx.lock_names(
        f"slots\0{tenant}\0{request.slots[queue].workflow}"
        for tenant in tenants
        for queue in lanes[tenant]
        if queue in request.slots
    )
    claimed: list[tuple[RunRow, bool]] = []
    for served, tenant in enumerate(tenants):
        share = -((len(claimed) - request.room) // (len(tenants) - served))
        found = _first_in_line(tx, request, tenant, lanes[tenant], share)
        if not is_enlisted():
            return Claimed([], request.after, more=False)
        claimed += [_take(tx, row, request.worker) for row in found]
    after = tenants[-1] if len(lanes) > len(tenants) else ""
    # A single tenant was offered all the room. If it did not fill it, nothing is left to claim.
    drained = len(lanes) == 1 and not request.after and len(claimed) < request.room
    return Claimed(claimed, after, more=bool(after or (claimed and (woke or not drained))))


def claim_stranded(tx: Transaction, request: Request) -> Claimed:
    found = quarantine.lock_stranded(tx, request.worker, request.now, request.room)
    return _claim_those(tx, request, found, lambda row: row.stranded_at is not None)


def claim_suspect(tx: Transaction, request: Request) -> Claimed:
    found = quarantine.lock_suspect(tx, request.worker)
    return _claim_those(tx, request, found, lambda row: row.ready == 2)


def _claim_those(
    tx: Transaction, request: Request, found: list[Row], is_still: Callable[[RunRow], bool]
) -> Claimed:
    claimed = []
    for row in ownership.readable(tx, found):
        if row.owner or not is_still(row) or (row.tenant, row.id) in request.busy:
            continue
        if slots := request.slots.get(row.queue):
            tx.lock_names([f"slots\0{row.tenant}\0{slots.workflow}"])
            if _at_work(tx, row.tenant, slots.workflow) >= slots.count:
                continue
        if ownership.hold_worker(tx, request.worker, "FOR KEY SHARE"):
            row.problem = row.detail = None
            if row.ready == 2:
                quarantine.put_on_trial(row, request.now)
            claimed.append(_take(tx, row, request.worker))
    return Claimed(claimed, request.after, more=bool(claimed))


def _take(tx: Transaction, row: RunRow, worker: str) -> tuple[RunRow, bool]:
    may_have_mail = bool(row.unread) or row.length > 1
    row.owner, row.generation = worker, row.generation + 1
    row.ready, row.wake_at, row.unread, row.waiting_for = 0, None, 0, None
    rows.save(tx, row)
    return row, may_have_mail


def _wake_sleepers(tx: Transaction, queue: str, now: int) -> None:
    found = tx.all(
        f"SELECT {rows.COLUMNS} FROM runs WHERE queue = ? AND ready = 0 AND wake_at <= ?"
        " ORDER BY wake_at LIMIT ? FOR UPDATE SKIP LOCKED",
        *(queue, now, _WOKEN_AT_ONCE),
    )
    for row in ownership.readable(tx, found):
        row.make_ready()
        rows.save(tx, row)


def _lanes(tx: Transaction, request: Request, after: str) -> dict[str, list[str]]:
    """Finds the next tenants that have ready runs, and the queues that those runs are in."""
    lanes: dict[str, list[str]] = {}
    if all(queue.only_tenant for queue in request.due):  # which saves a round trip
        for name, _, _, tenant in request.due:
            if tenant and tenant > after:
                lanes.setdefault(tenant, []).append(name)
        return lanes
    queues = dict.fromkeys(queue.name for queue in request.due)
    asked = {queue: tx.soon(_TENANTS, queue, after, queue, request.room + 1) for queue in queues}
    for queue, tenants in asked.items():
        for (tenant,) in tenants():
            lanes.setdefault(tenant, []).append(queue)
    return lanes


def _first_in_line(
    tx: Transaction, request: Request, tenant: str, queues: list[str], share: int
) -> list[RunRow]:
    candidates: list[RunRow] = []
    free: dict[str, int] = {}
    # Counted once, or a slot that comes free meanwhile would go to whichever version is read last.
    bounded = {request.slots[queue].workflow for queue in queues if queue in request.slots}
    at_work = {workflow: _at_work(tx, tenant, workflow) for workflow in bounded}
    for queue in queues:
        limit = share
        if slots := request.slots.get(queue):
            free[queue] = slots.count - at_work[slots.workflow]
            limit = min(share, free[queue])
        if limit > 0:
            found = tx.all(
                f"SELECT {rows.COLUMNS} FROM runs WHERE queue = ? AND ready = 1 AND tenant = ?"
                " ORDER BY priority DESC, wake_at LIMIT ? FOR UPDATE SKIP LOCKED",
                *(queue, tenant, limit),
            )
            candidates += ownership.readable(
                tx, [columns for columns in found if columns[:2] not in request.busy]
            )
    candidates.sort(key=lambda row: (-row.priority, row.wake_at or 0))
    if not free:
        return candidates[:share]
    chosen: list[RunRow] = []
    taken: dict[str, int] = {}  # a workflow's versions share its slots
    for row in candidates:
        if taken.get(row.workflow, 0) < free.get(row.queue, share):
            taken[row.workflow] = taken.get(row.workflow, 0) + 1
            chosen.append(row)
    return chosen[:share]


def _at_work(tx: Transaction, tenant: str, workflow: str) -> int:
    # Uses the index of owners, so that the count never scans the workflow's history.
    sql = "SELECT count(*) FROM runs WHERE owner > '' AND tenant || '' = ? AND workflow || '' = ?"
    return int(tx.all(sql, tenant, workflow)[0][0])
