"""Named locks that calls take, all or none, across a tenant's runs.

A lock is never reserved for a waiter, whose run might be paused or have no worker. The waiter is
only told to try again, by whoever frees the lock or else by the sweep.
"""

from enum import IntEnum
from hashlib import sha256
from typing import Any

from casework.clock import system_clock, to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import marks
from casework.journal import mailbox, rows
from casework.journal.records import Cleared, Gate
from casework.journal.rows import RunRow
from casework.paging import Page, make_page, start_after
from casework.runs.lock_names import ANY_NUMBER, Wanted, capacity
from casework.runs.records import Lock, LockUser

_LISTED_USERS = 100


_LOCKS = Table.of("locks", "tenant run_id call name label shared state since")
_MINE = "tenant = ? AND run_id = ? AND call = ?"


class _State(IntEnum):
    """`WAITS` and `TOLD` (to try again) are waiters. From `STEP` up, the call holds the lock."""

    WAITS = 0
    TOLD = 1
    STEP = 2
    EFFECT = 3


def digest_of(name: str) -> str:
    return sha256(name.encode()).hexdigest()[:32]


def guards(tenant: str, wanted: Wanted) -> list[str]:
    """The advisory locks to take, before the run's row, in order to take or free these."""
    return [f"lock\0{tenant}\0{digest_of(name)}" for name in wanted]


def take(tx: Transaction, row: RunRow, call: int, wanted: Wanted, *, for_step: bool) -> bool:
    """Takes all the locks and returns true, or else joins the waiters."""
    mine = (row.tenant, row.id, call)
    asked = {digest_of(label): (label, shared) for label, shared in wanted.items()}
    earlier = tx.all(f"DELETE FROM locks WHERE {_MINE} RETURNING name, since, state, label", *mine)
    held = tx.all(
        "SELECT name, min(shared), count(*) FROM locks WHERE tenant = ?"
        f" AND name IN ({marks(list(asked))}) AND state >= {_State.STEP} GROUP BY name",
        *(row.tenant, *asked),
    )
    free = all(shared and count < capacity(asked[name][1]) for name, shared, count in held)
    # A call in doubt keeps what it holds.
    kept = {name: label for name, _, state, label in earlier if state >= _State.STEP}
    since = earlier[0][1] if earlier else system_clock()
    holding = _State.STEP if for_step else _State.EFFECT
    for name in asked.keys() | kept.keys():
        state = holding if free or name in kept else _State.WAITS
        label, shared = asked.get(name) or (kept[name], False)
        tx.insert(_LOCKS, (*mine, name, label, int(shared), int(state), since))
    return free


def free(tx: Transaction, row: RunRow, call: int | None, now: int) -> None:
    """Frees the locks of one call, or with `None` of all the run's calls."""
    sql = "DELETE FROM locks WHERE tenant = ? AND run_id = ? {} RETURNING name"
    only = ("", ()) if call is None else ("AND call = ?", (call,))
    for (name,) in set(tx.all(sql.format(only[0]), row.tenant, row.id, *only[1])):
        tell_waiters(tx, row.tenant, name, now)


def free_steps(tx: Transaction, row: RunRow) -> None:
    """Frees the steps' locks when a worker is gone. Effects are in doubt, and keep theirs."""
    sql = f"DELETE FROM locks WHERE tenant = ? AND run_id = ? AND state = {_State.STEP}"
    tx.execute(sql, row.tenant, row.id)


_TELL = (
    f"UPDATE locks SET state = {_State.TOLD} WHERE {_MINE} AND state = {_State.WAITS} RETURNING 1"
)
_COULD_GO = (
    f"w.state = {_State.WAITS} AND NOT EXISTS (SELECT 1 FROM locks mine CROSS JOIN locks other"
    " WHERE mine.tenant = w.tenant AND mine.run_id = w.run_id AND mine.call = w.call"
    f" AND other.tenant = mine.tenant AND other.name = mine.name AND other.state >= {_State.STEP}"
    " AND (other.run_id, other.call) <> (w.run_id, w.call)"
    " AND (mine.shared = 0 OR other.shared = 0 OR (mine.shared > 1 AND mine.shared - 1 <= ("
    " SELECT count(*) FROM locks held WHERE held.tenant = mine.tenant AND held.name = mine.name"
    f" AND held.state >= {_State.STEP} AND (held.run_id, held.call) <> (w.run_id, w.call)))))"
)


def overlooked(tx: Transaction) -> list[tuple[str, str]]:
    """Finds the tenants and names that have a waiter which could take its locks now."""
    sql = f"SELECT DISTINCT w.tenant, w.name FROM locks w WHERE {_COULD_GO} LIMIT 1000"
    return [(tenant, name) for tenant, name in tx.all(sql)]


def tell_waiters(tx: Transaction, tenant: str, name: str, now: int) -> None:
    """Wakes the oldest waiter that could proceed and, if it shares, the others that share."""
    waiters = tx.all(
        "SELECT w.run_id, w.call, w.shared FROM locks w WHERE w.tenant = ? AND w.name = ?"
        f" AND {_COULD_GO} ORDER BY w.since LIMIT 100",
        *(tenant, name),
    )
    sharing = False
    for run_id, call, shared in waiters:
        if sharing and not shared:
            continue
        for row in rows.lock_those_free(tx, [(tenant, run_id)]).values():
            if tx.all(_TELL, tenant, run_id, call):
                mailbox.post(tx, row, Cleared(now, call, gate=Gate.LOCKS))
                if not (row.paused_by or row.doubt or row.problem):
                    if shared != ANY_NUMBER:
                        return
                    sharing = True


def holders_ahead_of(tx: Transaction, tenant: str, ids: list[str]) -> dict[str, tuple[str, int]]:
    """For each of these runs that waits for a lock, a run that holds it, and how many do."""
    found = tx.among(
        "SELECT w.run_id, min(h.run_id), count(DISTINCT h.run_id) FROM locks w CROSS JOIN locks h"
        f" WHERE w.tenant = ? AND w.run_id IN ({{}}) AND w.state < {_State.STEP}"
        f" AND h.tenant = w.tenant AND h.name = w.name AND h.state >= {_State.STEP}"
        " AND (h.shared = 0 OR w.shared <> 1) GROUP BY w.run_id",
        (tenant,),
        ids,
    )
    return {run_id: (holder, count) for run_id, holder, count in found}


def page(
    tx: Transaction, tenant: str, name: str | None, limit: int, after: str | None
) -> Page[Lock]:
    """In the order of the names' digests, so that a cursor holds no content."""
    only = ("", ()) if name is None else ("AND name = ?", (digest_of(name),))
    names = tx.all(
        f"SELECT name, max(label), count(CASE WHEN state < {_State.STEP} THEN 1 END) FROM locks"
        f" WHERE tenant = ? AND name > ? {only[0]} GROUP BY name ORDER BY name LIMIT ?",
        *(tenant, *start_after(after, ""), *only[1], limit + 1),
    )
    holds = f"state >= {_State.STEP}"
    users: dict[tuple[str, bool], list[LockUser]] = {}
    for digest, is_holder, run_id, call, shared, since in tx.among(
        "SELECT name, holds, run_id, call, shared, since FROM ("
        f"SELECT name, {holds} AS holds, run_id, call, shared, since, row_number() OVER"
        f" (PARTITION BY name, {holds} ORDER BY since, run_id, call) AS place"
        " FROM locks WHERE tenant = ? AND name IN ({})"
        f") ranked WHERE place <= {_LISTED_USERS} ORDER BY place",
        (tenant,),
        [digest for digest, *_ in names],
    ):
        user = LockUser(run_id, call, bool(shared), to_datetime(since))
        users.setdefault((digest, bool(is_holder)), []).append(user)

    def describe(found: tuple[Any, ...]) -> Lock:
        digest, label, waiting = found
        holders, waiters = (tuple(users.get((digest, each), ())) for each in (True, False))
        return Lock(label or digest, holders, waiters, waiting)

    return make_page(names, limit, describe, lambda found: found[:1])
