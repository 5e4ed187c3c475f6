"""The doctor's checks of a run."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from casework.clock import describe
from casework.db import Transaction
from casework.db.raw import RawStore
from casework.db.transaction import Row, marks
from casework.errors import Corrupt, NotFound
from casework.journal import chain, ledger, mailbox, rows
from casework.journal.calls import CallState, CallStatus
from casework.journal.ledger import Ledger
from casework.journal.records import (
    CallKind,
    Detached,
    Ended,
    Gate,
    Granted,
    Record,
    Requested,
    Revoked,
)
from casework.journal.rows import SUSPECT_AFTER, Deaths, RunRow, RunStatus
from casework.runs import once
from casework.runs.quarantine import heals
from casework.runs.workers import LiveWorkers, is_due
from casework.upkeep.records import Ailment, Finding

RESTORE = "put the rows back as they are in a backup"

_RECORDS = (
    f"SELECT run_id, {chain.COLUMNS} FROM journal"
    " WHERE tenant = ? AND run_id IN ({}) ORDER BY run_id, seq"
)

# Mail that can wait until something else wakes the run.
_QUIET = (Granted, Revoked, Detached)

Symptom = tuple[Ailment, str, str]


def of_runs(store: RawStore, page: list[Row], live: LiveWorkers, now: int) -> Iterator[Finding]:
    for tenant, own in groupby(page, itemgetter(0)):
        runs = {}
        for columns in own:
            try:
                runs[columns[1]] = rows.from_columns(columns)
            except Corrupt as damage:
                yield Finding(Ailment.UNREADABLE, tenant, str(damage), RESTORE)
        for run_id, last in _last_records(store, tenant, runs).items():
            if isinstance(last, Corrupt):
                advice = f"{RESTORE}; until then the run is not replayed"
                yield Finding(Ailment.BROKEN_CHAIN, tenant, str(last), advice)
                continue
            try:
                for kind, problem, advice in _symptoms(store.tx, runs[run_id], last, live, now):
                    yield Finding(kind, tenant, f"run {run_id} {problem}", advice)
            except Corrupt as damage:
                yield Finding(Ailment.UNREADABLE, tenant, str(damage), RESTORE)


def _last_records(
    store: RawStore, tenant: str, runs: dict[str, RunRow]
) -> dict[str, Record | Corrupt]:
    """Verifies their chains and payloads, holding one run's records at a time."""

    def last(row: RunRow, records: list[Row]) -> Record | Corrupt:
        try:
            record = chain.verify(row, records)[-1]
        except Corrupt as damage:
            return damage.with_traceback(None)
        except IndexError:
            return Corrupt(f"run {row.id} has no journal", row=f"run {row.id}")
        record.body = None
        return record

    found = {}
    if runs:
        with store.stream(_RECORDS.format(marks([*runs])), tenant, *runs) as stored:
            for run_id, records in groupby(stored, itemgetter(0)):
                found[run_id] = last(runs[run_id], [record[1:] for record in records])
    return {run_id: found.get(run_id) or last(row, []) for run_id, row in runs.items()}


def _symptoms(
    tx: Transaction, row: RunRow, last: Record, live: LiveWorkers, now: int
) -> Iterator[Symptom]:
    if row.flag:
        advice = f"find out what happened, then `casework runs resume {row.id}`"
        yield Ailment.IN_DOUBT, f"is flagged: {row.flag}", advice
    ended = last.status if isinstance(last, Ended) else None
    if row.is_final or ended:
        if row.status != ended:
            says = f"says that it ended as {ended}" if ended else "has no end"
            yield Ailment.WRONG_STATUS, f"is {row.status}, but its journal {says}", RESTORE
        return
    state, _ = ledger.load(tx, row, payloads=False)
    if disagreement := _disagreement(row, state):
        yield Ailment.WRONG_STATUS, f"is {row.status}, but {disagreement}", RESTORE
        return
    for call in state.open.values():
        if call.status is CallStatus.IN_DOUBT:
            yield _doubt(row, call)
    deaths = Deaths.of(row)
    # One that a worker has since left to wait for a person or an event endangers nobody.
    will_retry = row.status is RunStatus.WAITING and any(c.attempts for c in state.open.values())
    is_suspect = deaths.witnessed >= SUSPECT_AFTER and deaths.progress == state.progress
    if is_suspect and (row.ready or row.owner or will_retry):
        problem = f"was on {deaths.witnessed} workers that died, with no progress between"
        advice = "keep workers running, which try it alone; see their logs for why they died"
        yield Ailment.NO_WORKER, problem, advice
    yield from _neglect(tx, row, live, now)
    if row.status is RunStatus.WAITING and not row.cancel:
        advice = f"{RESTORE}, or `casework runs cancel {row.id}`"
        for problem in _vain_waits(tx, row, state):
            yield Ailment.NEVER_WAKES, problem, advice


def _doubt(row: RunRow, call: CallState) -> Symptom:
    problem = f"has {call} in doubt"
    if not call.stuck and (times := [each.end.at for each in call.doubted if each.end]):
        problem += f" since {describe(min(times))}"
    if call.check_errors:
        problem += f", and its check has failed {call.check_errors:,} time(s)"
    advice = f"find out what happened, then `casework runs repair {row.id}`"
    if row.paused_by and not call.stuck:
        advice += ", or resume it if nobody has done it by hand"
    elif not (call.stuck or row.problem):
        advice = "workers go on trying to settle it; pause the run before you do it by hand"
    return Ailment.IN_DOUBT, problem, advice


def _disagreement(row: RunRow, state: Ledger) -> str | None:
    if bool(row.paused_by) != state.paused:
        return f"its journal says that it is {'' if state.paused else 'not '}paused"
    # An owner writes a doubt to the journal first, and to the row once it has read its mail.
    if row.owner is None and not row.unread and bool(row.doubt) != bool(state.stuck):
        return f"its journal has {'a' if state.stuck else 'no'} call that needs repair"
    expected = rows.status_of(row)
    return None if row.status is expected else f"its records make it {expected}"


def _neglect(tx: Transaction, row: RunRow, live: LiveWorkers, now: int) -> Iterator[Symptom]:
    if row.problem:
        then = (
            "deploy code that can replay it" if heals(row, now) else "put that right and resume it"
        )
        advice = f"`casework runs show {row.id}` says more; {then}"
        yield Ailment.NO_WORKER, f"cannot go on: {row.problem}", advice
    elif row.stranded_at and row.wake_at and not row.owner:
        problem = f"has waited since {describe(row.stranded_at)} for code that can replay it"
        yield Ailment.NO_WORKER, problem, "see that the workers with other code are taking work"
    elif row.owner and not tx.one("SELECT 1 FROM workers WHERE id = ?", row.owner):
        problem = f"belongs to {row.owner}, which is not a worker of this store"
        yield Ailment.NO_WORKER, problem, "stop the workers and run `casework db mark-copies`"
    elif row.owner and row.owner not in live.workers:
        problem = f"belongs to the worker {row.owner}, which has stopped answering"
        advice = "start a worker, which takes its runs over; stop that one if it is blocked"
        yield Ailment.NO_WORKER, problem, advice
    elif row.ready and row.wake_at is None:
        yield Ailment.NO_WORKER, "is ready, but in no queue", RESTORE
    elif is_due(row, now) and row.status is not RunStatus.PAUSED and row.queue not in live.queues:
        advice = f"start a worker whose app registers {row.queue}"
        yield Ailment.NO_WORKER, f"is due, and no worker has {row.queue}", advice


def _vain_waits(tx: Transaction, row: RunRow, state: Ledger) -> Iterator[str]:
    # An update may be behind a handler that waits for a call.
    quiet = (*_QUIET, Requested) if state.open else _QUIET
    if any(not isinstance(letter.record, quiet) for letter in mailbox.read(tx, row)):
        if row.wake_at is None:
            yield "has mail, and has not been woken to read it"
        return
    is_idle = not state.open and row.waiting_for != ledger.WAITS_FOR_UPDATE
    if row.wake_at is None and (is_idle or any(call.due for call in state.open.values())):
        yield "waits for a time, and is not set to wake" if state.open else "waits for nothing"
    for call in state.open.values():
        if (lack := _lack(tx, row, call)) is not None:
            yield f"waits on {call}, but {lack}"


def _lack(tx: Transaction, row: RunRow, call: CallState) -> str | None:
    """Names the missing row, if any, without which the call can never finish."""
    own = ("WHERE tenant = ? AND run_id = ? AND call = ?", row.tenant, row.id, call.id)
    if call.kind is CallKind.WAIT:
        waits = tx.one(f"SELECT 1 FROM event_waits {own[0]}", *own[1:])
        return None if waits else "no event would be handed to it"
    if call.kind is CallKind.CHILD:
        try:
            child = rows.latest(tx, rows.get(tx, row.tenant, call.made.child or ""))
        except NotFound:
            return "the child does not exist"
        return "the child has ended without telling it" if child.is_final else None
    if call.kind is CallKind.ONCE:
        return None if once.would_tell(tx, row, call.id) else "no live run would tell it to go on"
    if call.gate == Gate.LOCKS:
        queued = tx.one(f"SELECT 1 FROM locks {own[0]}", *own[1:])
        return None if queued else "it is in no queue for its locks"
    if call.receipt and not call.stuck:
        observed = tx.one(f"SELECT 1 FROM operations {own[0]}", *own[1:])
        return None if observed or call.due else "nobody would look at its job"
    if not (call.kind in (CallKind.TASK, CallKind.DEADLINE) or call.gate == Gate.APPROVAL):
        return None
    what = "deadline" if call.kind is CallKind.DEADLINE else "task"
    if (watch := tx.one(f"SELECT topic FROM watches {own[0]}", *own[1:])) is None:
        return f"it would not hear from the {what}"
    if what == "task":
        sql = "SELECT queue_due FROM tasks WHERE tenant = ? AND id = ?"
        found = tx.one(sql, row.tenant, call.made.task)
    else:
        sql = "SELECT sweep_at FROM deadlines WHERE tenant = ? AND case_id = ? AND name = ?"
        found = tx.one(sql, row.tenant, watch[0].split(" ")[1], call.name)
    if found is None:
        return f"the {what} does not exist"
    return f"the {what} is over" if found[0] is None else None
