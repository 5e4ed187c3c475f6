"""A run in a worker's memory: its ledger and its code, both fed from the same records."""

from collections.abc import Callable
from functools import partial

from casework import tracing
from casework.engine.context import Context
from casework.engine.guard.refusals import CannotReplay
from casework.engine.instance import Instance
from casework.engine.policy import Do
from casework.engine.registry import Registry
from casework.engine.requests import Request
from casework.journal import chain
from casework.journal.calls import CallState
from casework.journal.entries import CallKind, Entry, Kind
from casework.journal.ledger import SPOILED, Ledger
from casework.journal.rows import RunRow
from casework.runs.starting import ENGINE
from casework.runs.turns import End


class Replica:
    def __init__(self, row: RunRow, registry: Registry, start: Entry, *, strict: bool) -> None:
        self.ledger = Ledger()
        self.instance = Instance(row, registry, start, self.ledger, strict=strict)
        #: As it was when the run was first loaded.
        self.row = row
        #: Kept only if `strict`, for the test harness to replay.
        self.records: list[Entry] = []
        self._strict = strict
        #: Of the journal that it has taken in.
        self.end = End(0, *chain.START)
        self.problem: CannotReplay | None = None
        if start.facts["engine"] > ENGINE:
            self.problem = CannotReplay("a newer release of casework started this run: upgrade")
        #: Open calls whose next move has to be worked out again.
        self.changed: dict[int, None] = {}
        # Kept here, so that a run which comes back from the cache need not go over its open calls.
        # Heaps of (time, call): when timers and waits end, and when a retry or a check is due.
        self.alarms: list[tuple[int, int]] = []
        self.attempt_alarms: list[tuple[int, int]] = []
        self.due: dict[int, Do] = {}
        self._held_by_pause: list[Callable[[int], None]] = []
        # Of retries: calls whose outcome the code must not see, and calls that it may not make.
        self._again: set[int] = set()
        self._loose: set[int] = set()

    @property
    def anchor(self) -> tracing.Anchor:
        return self.ledger.anchor or tracing.derived(self.instance.run_id)

    @property
    def position(self) -> tuple[int, bytes]:
        return self.end.length, self.end.head

    def can_take(self, row: RunRow, tail: list[Entry]) -> bool:
        """False if the records would change what the code has already been told."""
        retried = self.end.length and any(each.kind is Kind.RETRIED for each in tail)
        return row.queue == self.instance.queue and not retried

    @property
    def runs_code(self) -> bool:
        return self.problem is None and not self.ledger.forced

    def replay(self, records: list[Entry]) -> None:
        instance = self.instance
        for entry in records:
            if entry.kind is Kind.PATCHED:
                instance.patches.setdefault(entry.facts["name"], True)
            elif entry.kind is Kind.RETRIED:
                first, last = entry.facts["loose"] or (1, 0)
                self._again.update(entry.facts["again"])
                self._loose.update(range(first, last + 1))
        instance.replaying, unseen = True, _first_unseen(records)
        try:
            for index, entry in enumerate(records):
                instance.on_new_ground = index >= unseen
                self.apply(entry)
        finally:
            instance.replaying, instance.on_new_ground = False, True
        for call in filter(None, map(self.ledger.open.get, self.changed)):
            request = instance.recorded.get(call.id)
            if request and request.kind is not call.kind and not self.problem:
                self.problem = CannotReplay(f"{call} is unfinished, and is now a {request.kind}")

    def apply(self, entry: Entry, request: Request | None = None) -> None:
        """`request` is the one that a new `called` record was made from."""
        if self._strict:
            self.records.append(entry)
        was_forced, ended = self.ledger.forced, self.ledger.apply(entry)
        self.instance.loop.surfacing.position += 1
        if (self.ledger.forced and not was_forced) or entry.kind is Kind.TRUSTED:
            self.changed.update(dict.fromkeys(self.ledger.open))
        if entry.call is not None:
            self.changed[entry.call] = None
        if self.runs_code:
            try:
                self._tell_code(entry, ended, request)
            except CannotReplay as problem:
                self.problem = problem

    def _tell_code(self, entry: Entry, ended: CallState | None, request: Request | None) -> None:
        instance = self.instance
        # Mail keeps its sender's time; the code lives by the time at which it was read.
        at = entry.facts.get("read_at", entry.at)
        if entry.kind is Kind.SPOILED or ("refers" in entry.facts and entry.resolved is None):
            raise CannotReplay(SPOILED)
        if entry.kind is Kind.CALLED:
            call = self.ledger.calls[entry.call or 0]
            if request := request or instance.match(call, optional=call.id in self._loose):
                instance.bind(request, call)
        elif ended is not None:
            if ended.id in self._again:
                return
            if self.ledger.paused:
                self._held_by_pause.append(partial(instance.finish, ended, entry))
            else:
                instance.finish(ended, entry, at)
        elif entry.kind is Kind.NOTED:
            instance.note(entry, at)
        elif entry.kind is Kind.RETRIED:
            adopted = set(entry.facts["adopt"])
            for call_id in entry.facts["again"]:
                instance.reissue(self.ledger.calls[call_id], at, adopt=call_id in adopted)
            instance.advance(at)
        elif entry.kind is Kind.BEGAN:
            instance.begin(at, Context)
        elif entry.kind in (Kind.RESUMED, Kind.CANCEL_REQUESTED):
            held, self._held_by_pause = self._held_by_pause, []
            for deliver in held:
                deliver(at)
            if entry.kind is Kind.CANCEL_REQUESTED:
                instance.cancel(at)


def _first_unseen(records: list[Entry]) -> int:
    """Where the records begin that the code has never got past, so that a patch is new there."""
    first = len(records)
    for index in reversed(range(first)):
        if records[index].kind in (Kind.CALLED, Kind.WITHDRAWN):
            break
        if "unseen" in records[index].facts:  # the code was stopped at it, or had been before
            first = index
    return _first_data_result(records[:first])


def _first_data_result(records: list[Entry]) -> int:
    """Results of calls on casework's own data are committed before the code has seen them."""
    first = len(records)
    while first and records[first - 1].ends_wait:
        first -= 1
    on_data = set()
    for entry in reversed(records[:first]):
        if entry.kind is not Kind.CALLED:
            break
        if entry.facts["kind"] == CallKind.DATA:
            on_data.add(entry.call)
    return first if all(entry.call in on_data for entry in records[first:]) else len(records)
