"""Committing a turn: what has happened in a run, and the calls that it starts next."""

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
    """The state in which a run is left when its owner releases it."""

    wake_at: int | None = None
    ready: bool = False
    waiting_for: str | None = None
    problem: str | None = None
    detail: str | None = None


class End(Struct, frozen=True, gc=False):
    """The end of a run's journal, as its owner last saw it."""

    updated_at: int = 0
    length: int = 0
    head: bytes = b""


class Turn(Struct):
    """One commit by a run's owner. Rare fields are tuples, to spare the garbage collector."""

    claim: Claim
    now: int
    # What has happened is always written.
    entries: list[Entry] = []
    consumed: tuple[int, ...] = ()
    abandoned_waits: set[int] = set()
    consequences: list[Action] = []
    # New calls are written only if no operator's action, such as a pause, is unread.
    intents: list[Entry] = []
    actions: tuple[Action, ...] = ()
    locks: list[str] = []
    # The run's new state is written only if its mailbox has nothing unread.
    standing: Standing = PLAIN
    leave: Parking | Ending | None = None
    #: Whether `standing` or `leave` differs from what the run's row says.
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
    """The owner's state is stale, as after a repair. Nothing was written."""


def append_request(turn: Turn, salts: Iterator[bytes]) -> AppendRequest:
    """Builds the fast-path commit of a turn that `only_appends`."""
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
    """Commits single-run turns in bulk. One whose run is locked gets `None`: use `commit`."""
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
    if row.length != turn.end.length:  # the store has lost commits, as after a failover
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
