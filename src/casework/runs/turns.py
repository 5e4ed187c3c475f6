"""The owner's commit: what has happened in a run, and what it means to do next."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from casework.db import Transaction
from casework.journal import chain, mailbox, rows
from casework.journal.entries import Entry, Kind
from casework.journal.ledger import PLAIN, Standing
from casework.journal.mailbox import Letter
from casework.journal.rows import RunRow, Tip
from casework.runs import ending, waits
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


class End(NamedTuple):
    """Of a run's journal, as its owner last saw it."""

    updated_at: int = 0
    length: int = 0
    head: bytes = b""


@dataclass(slots=True)
class Turn:
    claim: Claim
    now: int
    # What has happened is always written.
    entries: list[Entry] = field(default_factory=list)
    consumed: list[int] = field(default_factory=list)
    abandoned_waits: set[int] = field(default_factory=set)
    consequences: list[Action] = field(default_factory=list)
    # What is to happen is written only if no order, such as a pause, lies unread.
    intents: list[Entry] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    locks: list[str] = field(default_factory=list)
    # Where that leaves the run is written only if nothing at all lies unread.
    standing: Standing = PLAIN
    leave: Parking | Ending | None = None
    #: Whether either of those differs from what the run's row says.
    moves_run: bool = True
    end: End = End()  # noqa: RUF009

    @property
    def only_appends(self) -> bool:
        return not (self.moves_run or self.consumed)

    @property
    def touches_other_rows(self) -> bool:
        ends = self.leave if isinstance(self.leave, Ending) else None
        return bool(
            self.actions
            or self.consequences
            or self.abandoned_waits
            or (ends and (ends.loose_ends or ends.successor or self.claim.parent_id))
        )


class Receipt(NamedTuple):
    end: End
    started: bool
    results: list[Entry]
    #: The whole mailbox, if it held news. The run was then neither parked nor ended.
    mail: list[Letter] | None


class Overruled(Exception):
    """What the owner has in memory was overtaken, as by a repair. Nothing was written."""


def commit_all(tx: Transaction, turns: list[Turn]) -> list[Receipt | Exception | None]:
    """Turns that each touch one run. `None` for one that is locked or has news: `commit` that."""
    receipts: list[Receipt | Exception | None] = [None] * len(turns)
    moving = [place for place, turn in enumerate(turns) if not turn.only_appends]
    if moving:
        free = rows.lock_those_free(tx, [turns[place].claim.key for place in moving])
        for place in moving:
            try:
                if row := free.get(turns[place].claim.key):
                    receipts[place] = _apply(tx, row, turns[place])
            except (Lost, Overruled) as refusal:
                receipts[place] = refusal
    if len(moving) < len(turns):
        _append_all(tx, turns, receipts)
    return receipts


def _append_all(
    tx: Transaction, turns: list[Turn], receipts: list[Receipt | Exception | None]
) -> None:
    tx.flush()
    # A run is here twice if one of two workers in this process has lost it and not yet heard.
    times = Counter(turn.claim.key for turn in turns)
    places = [
        at for at, turn in enumerate(turns) if turn.only_appends and times[turn.claim.key] == 1
    ]
    tips = []
    for place in places:
        turn = turns[place]
        claim = turn.claim
        tips.append(
            tip := Tip(claim.tenant, claim.run_id, *turn.end, claim.worker, claim.generation)
        )
        chain.write(tx, tip, turn.entries + turn.intents)
        receipts[place] = Receipt(End(tip.updated_at, tip.length, tip.head), True, [], None)
    for refused in rows.advance(tx, tips):
        receipts[places[refused]] = None


def commit(tx: Transaction, turn: Turn) -> Receipt:
    claim = turn.claim
    tx.lock_names(turn.locks)
    if claim.parent_id and isinstance(turn.leave, Ending):
        rows.lock(tx, claim.tenant, claim.parent_id)
    return _apply(tx, rows.lock(tx, claim.tenant, claim.run_id), turn)


def _apply(tx: Transaction, row: RunRow, turn: Turn) -> Receipt:
    if not turn.claim.holds(row):
        raise Lost
    started = not (row.unread and _unread_orders(tx, row, turn))
    mailbox.remove(tx, turn.consumed)
    chain.append(tx, row, turn.entries + turn.intents if started else turn.entries)
    if turn.abandoned_waits:
        waits.abandon(tx, row, turn.abandoned_waits, turn.now)
    actions = turn.consequences + turn.actions if started else turn.consequences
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
