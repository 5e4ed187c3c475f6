"""The owner's commit: what has happened in a run, and what it means to do next."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from casework.db import Transaction
from casework.db.appending import AppendRequest
from casework.journal import chain, mailbox, rows
from casework.journal.entries import Entry, Kind
from casework.journal.ledger import PLAIN, Standing
from casework.journal.mailbox import Letter
from casework.journal.rows import RunRow
from casework.runs import ending
from casework.runs.ending import Ending
from casework.runs.ownership import Claim, Lost

#: Work that commits with a record. It may return a further record, such as its own result.
Action = Callable[[Transaction, RunRow, int], Entry | None]


class Parking(NamedTuple):
    """How a run is left when its owner lets go of it."""

    wake_at: int | None = None
    ready: bool = False
    waiting_for: str | None = None
    problem: str | None = None
    detail: str | None = None


class End(Struct, frozen=True, gc=False):
    """Of a run's journal, as its owner last saw it."""

    updated_at: int = 0
    length: int = 0
    head: bytes = b""


class Turn(Struct):
    """What is seldom there, and bounded, is a tuple: empty lists are work for the collector."""

    claim: Claim
    now: int
    # What has happened is always written.
    entries: list[Entry] = []
    consumed: tuple[int, ...] = ()
    abandoned_waits: set[int] = set()
    consequences: list[Action] = []
    # What is to happen is written only if no order, such as a pause, lies unread.
    intents: list[Entry] = []
    actions: tuple[Action, ...] = ()
    locks: list[str] = []
    # Where that leaves the run is written only if nothing at all lies unread.
    standing: Standing = PLAIN
    leave: Parking | Ending | None = None
    #: Whether either of those differs from what the run's row says.
    moves_run: bool = True
    end: End = End()

    @property
    def only_appends(self) -> bool:
        return not (self.moves_run or self.consumed)

    @property
    def touches_other_rows(self) -> bool:
        if self.actions or self.consequences or self.abandoned_waits:
            return True
        ends = self.leave
        return type(ends) is Ending and bool(
            ends.loose_ends or ends.successor or self.claim.parent_id
        )


class Receipt(Struct, gc=False):
    end: End
    started: bool
    results: Sequence[Entry]
    #: The whole mailbox, if it held news. The run was then neither parked nor ended.
    mail: list[Letter] | None


class Overruled(Exception):
    """What the owner has in memory was overtaken, as by a repair. Nothing was written."""


def append_request(turn: Turn, salts: Iterator[bytes]) -> AppendRequest:
    """For a turn that `only_appends`."""
    claim, end = turn.claim, turn.end
    new = AppendRequest(
        claim.tenant,
        claim.run_id,
        claim.worker,
        claim.generation,
        end.length,
        end.updated_at,
        end.length,
        end.head,
        (),
    )
    new.records = chain.seal(new, turn.entries + turn.intents, salts)
    return new


def commit_all(tx: Transaction, turns: list[Turn]) -> list[Receipt | Exception | None]:
    """Turns that each touch one run. `None` for one that is locked: `commit` that."""
    free = rows.lock_those_free(tx, [turn.claim.key for turn in turns])
    receipts: list[Receipt | Exception | None] = []
    for turn in turns:
        try:
            row = free.get(turn.claim.key)
            receipts.append(None if row is None else _apply(tx, row, turn))
        except (Lost, Overruled) as refusal:
            receipts.append(refusal)
    return receipts


def commit(tx: Transaction, turn: Turn) -> Receipt:
    claim = turn.claim
    tx.lock_names(turn.locks)
    if claim.parent_id and isinstance(turn.leave, Ending):
        rows.lock(tx, claim.tenant, claim.parent_id)
    return _apply(tx, rows.lock(tx, claim.tenant, claim.run_id), turn)


def _apply(tx: Transaction, row: RunRow, turn: Turn) -> Receipt:
    if not turn.claim.holds(row):
        raise Lost
    if row.length != turn.end.length:  # the store has gone back, as after a failover
        raise Overruled
    started = not (row.unread and _unread_orders(tx, row, turn))
    mailbox.remove(tx, turn.consumed)
    chain.append(tx, row, turn.entries + turn.intents if started else turn.entries)
    if turn.abandoned_waits:
        ending.abandon_waits(tx, row, turn.abandoned_waits, turn.now)
    actions = [*turn.consequences, *turn.actions] if started else turn.consequences
    results = [entry for action in actions if (entry := action(tx, row, turn.now))]
    chain.append(tx, row, results)
    mail = None
    if row.unread:
        mail, row.unread = mailbox.read(tx, row), 0
        if turn.moves_run:
            row.spent = turn.standing.spent
        rows.save(tx, row)
    elif turn.moves_run:
        _leave(tx, row, turn)
    return Receipt(End(row.updated_at, row.length, row.head), started, results, mail)


def _unread_orders(tx: Transaction, row: RunRow, turn: Turn) -> bool:
    consumed = set(turn.consumed)
    orders = [
        entry
        for position, entry in mailbox.read(tx, row)
        if position not in consumed and not entry.ends_wait
    ]
    repaired = {entry.call for entry in orders if entry.kind is Kind.REPAIRED}
    if any(entry.call in repaired for entry in turn.entries):
        raise Overruled
    return bool(orders)


def _leave(tx: Transaction, row: RunRow, turn: Turn) -> None:
    leave = turn.leave
    row.doubt, row.flag, row.spent = turn.standing
    if isinstance(leave, Ending):
        ending.end(tx, row, leave, turn.now)
        return
    if leave is not None:
        row.owner, row.wake_at, row.waiting_for = None, leave.wake_at, leave.waiting_for
        row.problem, row.detail = leave.problem, leave.detail
        if leave.ready:
            row.wake(turn.now)
    rows.save(tx, row)
