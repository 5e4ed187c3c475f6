"""Commits turns. `_apply` is the rule, and the rest lets the turns of many runs share a commit.

A turn is written only if its worker still owns the run under the same generation, and the journal
ends where that worker thinks it does. So a worker that has been replaced changes nothing.
"""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

from casework.db import Database, Transaction
from casework.db.appending import AppendRequest
from casework.db.grouping import MAX_LOCKS_AN_ITEM
from casework.db.transaction import draw_salts
from casework.engine.core.turns import (
    Ending,
    JournalEnd,
    Overruled,
    Parking,
    Perform,
    Receipt,
    Turn,
)
from casework.engine.worker.commands import carry_out
from casework.events import matching
from casework.events.matching import NewWait
from casework.journal import chain, mailbox, rows
from casework.journal.rows import Deaths, RunRow
from casework.runs import ending, quarantine
from casework.runs.ownership import Lost

#: `Lost` and `Overruled` wrote nothing. After any other exception, nobody knows.
CommitOutcome = Receipt | Exception


class Driver(Protocol):
    """No method may raise."""

    @property
    def is_released(self) -> bool: ...

    def take_turn(self) -> None: ...

    def on_commit(self, outcome: CommitOutcome) -> None: ...


class Committer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._appender = database.appender()
        self._salts = draw_salts()
        self._due: list[Driver] = []
        self._grouped: list[tuple[Turn, Callable[[Any], None]]] = []

    def schedule(self, driver: Driver) -> None:
        """Has the driver take a turn soon, together with all others that ask by then."""
        if not self._due:
            self._loop.call_soon(self._take_turns)
        self._due.append(driver)

    def commit(self, turn: Turn, driver: Driver) -> None:
        """From `take_turn` only. It is appended or joins a group, or failing that goes alone."""
        if turn.only_appends and not turn.touches_other_rows:
            new = append_request(turn, self._salts)  # the database fences it without a read
            self._appender.add(new, partial(self._appended, turn, driver, new))
        elif _can_share(turn):
            self._grouped.append((turn, partial(self._answered, turn, driver)))
        else:
            self._commit_alone(turn, driver)

    def close(self) -> None:
        self._appender.close()

    def _take_turns(self) -> None:
        due, self._due = self._due[::-1], []
        try:
            while due:
                due.pop().take_turn()
        finally:  # Ctrl-C can cut in anywhere, and the worker still has to stop in good order
            for driver in reversed(due):
                self.schedule(driver)
            grouped, self._grouped = self._grouped, []
            try:
                self._appender.flush()
            finally:
                if grouped:
                    self._database.post_in_bulk(_commit_together, grouped)

    def _appended(
        self, turn: Turn, driver: Driver, new: AppendRequest, stored: bool | Exception
    ) -> None:
        if stored is True:
            driver.on_commit(Receipt(JournalEnd(new.updated_at, new.length, new.head)))
        else:
            self._answered(turn, driver, None if stored is False else stored)

    def _answered(self, turn: Turn, driver: Driver, outcome: CommitOutcome | None) -> None:
        """`None` means that a shortcut has declined the turn, and written nothing."""
        if outcome is not None:
            driver.on_commit(outcome)
        elif driver.is_released:
            driver.on_commit(Lost())
        else:
            self._commit_alone(turn, driver)

    def _commit_alone(self, turn: Turn, driver: Driver) -> None:
        def answered(future: asyncio.Future[Receipt]) -> None:
            error = future.exception()
            driver.on_commit(error if isinstance(error, Exception) else future.result())

        try:
            self._database.write(lambda tx: _commit(tx, turn)).add_done_callback(answered)
        except Exception as error:
            driver.on_commit(error)


def append_request(turn: Turn, salts: Iterator[bytes]) -> AppendRequest:
    claim, end = turn.claim, turn.end
    owner = claim.tenant, claim.run_id, claim.worker, claim.generation
    new = AppendRequest(*owner, end.length, end.updated_at, end.length, end.head, ())
    new.records = chain.seal(new, [*turn.records, *turn.intents], salts)
    return new


def _new_waits(turn: Turn) -> list[NewWait]:
    actions = (each.action for each in turn.commands if isinstance(each, Perform))
    return [each for each in actions if isinstance(each, NewWait) and not each.chooses_a_route]


def _can_share(turn: Turn) -> bool:
    """Whether it needs no queries of its own, which the others in a group would wait for."""
    if turn.has_consequences or len(turn.locks) > MAX_LOCKS_AN_ITEM:
        return False
    return not turn.commands or len(_new_waits(turn)) == len(turn.commands)


def _commit_together(tx: Transaction, turns: list[Turn]) -> list[CommitOutcome | None]:
    """Declines a turn whose run is locked, or whose wait has events on offer to look through."""
    tx.lock_names(name for turn in turns for name in turn.locks)
    locking = rows.lock_those_free_soon(tx, [turn.claim.key for turn in turns])
    routes = [
        [route for wait in _new_waits(turn) for route in wait.routes(*turn.claim.key)]
        for turn in turns
    ]
    ended = [
        each.claim.key for each in turns if type(each.leave) is Ending and each.leave.had_waits
    ]
    matching.read_ahead(tx, [route for on in routes for route in on], ended)
    free = locking()
    outcomes: list[CommitOutcome | None] = []
    for turn, on in zip(turns, routes, strict=True):
        try:
            row = free.get(turn.claim.key) if tx.empty.issuperset(on) else None
            outcomes.append(None if row is None else _apply(tx, row, turn))
        except (Lost, Overruled) as refusal:
            outcomes.append(refusal)
    return outcomes


def _commit(tx: Transaction, turn: Turn) -> Receipt:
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
    started = not row.unread or turn.may_start(mailbox.read(tx, row))
    mailbox.remove(tx, turn.consumed)
    chain.append(tx, row, [*turn.records, *turn.intents] if started else turn.records)
    if turn.abandoned_waits:
        ending.abandon_waits(tx, row, turn.abandoned_waits, turn.now)
    commands = [*turn.consequences, *turn.commands] if started else turn.consequences
    results = [record for each in commands if (record := carry_out(each, tx, row, turn))]
    chain.append(tx, row, results)
    mail, row.progress = None, turn.progress or row.progress
    if row.unread:
        mail, row.unread = mailbox.read(tx, row), 0
        if turn.writes_row:
            row.spent = turn.summary.spent
        rows.save(tx, row)
    elif turn.writes_row:
        _leave(tx, row, turn)
    end = JournalEnd(row.updated_at, row.length, row.head)
    return Receipt(end, started, results, mail, needs_repair=bool(row.problem))


def _leave(tx: Transaction, row: RunRow, turn: Turn) -> None:
    leave = turn.leave
    row.doubt, row.flag, row.spent = turn.summary
    if isinstance(leave, Ending):
        ending.end(
            *(tx, row, leave.record, leave.successor),
            loose_ends=leave.loose_ends,
            had_waits=leave.had_waits,
        )
        return
    if leave is not None:
        _park(tx, row, leave, turn.now)
    rows.save(tx, row)


def _park(tx: Transaction, row: RunRow, parking: Parking, now: int) -> None:
    row.wake_at, row.waiting_for = parking.wake_at, parking.waiting_for
    row.doubted_at = parking.doubted_at
    if row.deaths and parking.progress not in (None, Deaths.of(row).progress):
        row.deaths = None
    if not parking.is_stranded:
        row.stranded_at = row.tried = None
    is_handed_over = parking.is_stranded and quarantine.strand(tx, row, now)
    if not (is_handed_over or parking.ready):
        row.problem, row.detail = parking.problem, parking.detail
    row.owner = None
    if parking.ready and not is_handed_over:
        row.wake(now)
