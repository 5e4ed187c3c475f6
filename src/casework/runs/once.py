"""Names of business facts, each of which an effect brings about at most once in a tenant.

A call takes the name before its effect is recorded, and has it until that is known not to have
happened. Names and arguments are stored as keyed digests, so they can outlive pruning and erasure.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from casework import codec, subjects
from casework.db import Table, Transaction
from casework.digests import keyed, secret_of
from casework.errors import Conflict, Forgotten, InDoubt, NotFound
from casework.journal import ledger, rows, watches
from casework.journal.calls import CallState, CallStatus
from casework.journal.records import Repaired, Succeeded
from casework.journal.rows import RunRow

#: What a call that has waited is told: to ask for the name again.
ASK_AGAIN = b"{}"


class _State(StrEnum):
    HELD = "held"
    DONE = "done"
    UNKNOWN = "unknown"
    FREE = "free"


class _Name(NamedTuple):
    tenant: str
    name: str
    arguments: str
    state: str
    run_id: str
    call: int
    freed: int


_NAMES = Table("once_names", _Name._fields, key=2)
_HELD = f"SELECT {', '.join(_Name._fields)} FROM once_names WHERE state = 'held' AND tenant = ?"


def guard(tenant: str, effect: str, name: str) -> str:
    """The advisory lock to take before `take`."""
    return f"once\0{tenant}\0{effect}\0{name}"


def take(
    tx: Transaction, row: RunRow, call: int, effect: str, name: str, arguments: str
) -> dict[str, Any] | None:
    """The `key` to send, or the first call's `result`. `None` if the call has to wait."""
    secret = secret_of(tx, row.tenant)
    digest = keyed(secret, effect, name)
    mine = _Name(row.tenant, digest, keyed(secret, digest, arguments), "held", row.id, call, 0)
    found = next((_Name(*each) for each in tx.fetch(_NAMES, [mine[:2]], "FOR UPDATE")), None)
    if found is None or found.state == _State.FREE:
        mine = mine._replace(freed=found.freed if found else 0)
        (tx.update if found else tx.insert)(_NAMES, mine)
        return {"key": keyed(secret, "key", digest, mine.freed)}
    first = f"run {found.run_id} has called {effect} under the same `once` name"
    if found.arguments != mine.arguments:
        raise Conflict(f"{first}, with other arguments", run_id=found.run_id)
    if found.state == _State.HELD:
        watches.begin(tx, row.tenant, row.id, call, f"once {digest}")
        return None
    if found.state == _State.UNKNOWN:
        key = keyed(secret, "key", digest, found.freed)
        problem = f"{first}, and nobody knows whether that happened; its key is {key}"
        raise InDoubt(problem, call=call, name=effect, key=key)
    return _first_result(tx, row, found, first)


def _first_result(tx: Transaction, row: RunRow, found: _Name, first: str) -> dict[str, Any]:
    try:
        # Locked, since its journal may be growing, or being erased.
        holder = row if found.run_id == row.id else rows.lock(tx, row.tenant, found.run_id)
        effect = _effect_of(ledger.load(tx, holder, payloads=True)[0], found.call)
    except NotFound:
        effect = None
    if not (effect and effect.ending and effect.ending.body):
        problem = f"{first}, and it happened, but its result has been erased or pruned"
        raise Forgotten(problem, what="run", id=found.run_id)
    if holder is not row:
        subjects.note_run(tx, row.tenant, row.id, holder.id, "once")
    body = codec.parse(effect.ending.body, first)
    return {"ruling": body} if isinstance(effect.ending, Repaired) else {"result": body}


def _effect_of(state: ledger.Ledger, call: int) -> CallState | None:
    """The first one. A retry of the run makes it again under a name that it has to take anew."""
    return next((each for each in state.calls.values() if each.made.once == call), None)


def holds(tx: Transaction, row: RunRow, call: int) -> bool:
    return tx.one(f"{_HELD} AND run_id = ? AND call = ?", row.tenant, row.id, call) is not None


def would_tell(tx: Transaction, row: RunRow, call: int) -> bool:
    """Whether a call that waits for a name will hear when its holder is done."""
    sql = "SELECT topic FROM watches WHERE tenant = ? AND run_id = ? AND call = ?"
    watch = tx.one(sql, row.tenant, row.id, call)
    held = watch and tx.one(f"{_HELD} AND name = ?", row.tenant, watch[0].removeprefix("once "))
    try:
        return bool(held and not rows.get(tx, row.tenant, _Name(*held).run_id).is_final)
    except NotFound:
        return False


def settle(tx: Transaction, row: RunRow, call: int, effect: CallState | None, now: int) -> None:
    """Once the effect under the name that `call` took has ended, or will never be made."""
    mine = row.tenant, row.id, call
    if was_wrong := bool(effect and effect.contradicted):  # it may have been freed by a verdict
        tx.execute(
            f"UPDATE once_names SET state = '{_State.UNKNOWN}' WHERE state = '{_State.FREE}'"
            " AND tenant = ? AND run_id = ? AND call = ?",
            *mine,
        )
    found = tx.one(f"{_HELD} AND run_id = ? AND call = ? FOR UPDATE", *mine)
    if found is None:
        return
    name = _Name(*found)
    if effect and effect.succeeded:
        name = name._replace(state=_State.DONE.value)
    elif effect and (
        was_wrong or effect.receipt or effect.outcome in (CallStatus.UNKNOWN, CallStatus.ABANDONED)
    ):
        name = name._replace(state=_State.UNKNOWN.value)  # a job that failed may be half done
    else:
        # In a copy, the original may have gone on with this key, so the next try must send it too.
        freed = name.freed + bool(effect and effect.attempts and (effect.vetted or not row.copied))
        name = name._replace(state=_State.FREE.value, freed=freed)
    tx.update(_NAMES, name)
    watches.tell(tx, row.tenant, f"once {name.name}", Succeeded, ASK_AGAIN, now)


def settle_all(tx: Transaction, row: RunRow, now: int) -> None:
    """For a run that ends, whose code may not have seen how its effects did."""
    if held := tx.all(f"{_HELD} AND run_id = ?", row.tenant, row.id):
        state, _ = ledger.load(tx, row, payloads=False)
        for name in map(_Name._make, held):
            settle(tx, row, name.call, _effect_of(state, name.call), now)
