"""A run in a worker's memory: its ledger and its code, both fed from the same records."""

from collections.abc import Callable
from functools import partial

from casework.engine.core.instance import WorkflowInstance
from casework.engine.core.policy import Do
from casework.engine.core.requests import Request
from casework.engine.core.turns import JournalEnd
from casework.engine.definitions.registry import Registry
from casework.engine.guard.refusals import CannotReplay
from casework.errors import Corrupt
from casework.journal.calls import CallState
from casework.journal.chain import START
from casework.journal.ledger import SPOILED, Ledger
from casework.journal.records import (
    ENGINE,
    Began,
    Called,
    CallKind,
    CancelRequested,
    Emitted,
    Noted,
    OperatorRecord,
    Patched,
    Record,
    Requested,
    Resumed,
    Retried,
    Rewound,
    Spoiled,
    Started,
    Succeeded,
    Trusted,
    Withdrawn,
)
from casework.journal.rows import RunRow

#: No fault of the code, since a patch is removed in the end. But another worker is the safer one.
MAY_BE_OLDER = CannotReplay("this code does not ask about a patch that the run has taken")
_CONCERN_ALL_CALLS = {Trusted, Resumed, CancelRequested}


class RunState:
    """Every record reaches it through `apply`, so a replay does just what the live run did."""

    def __init__(self, row: RunRow, registry: Registry, start: Record, *, strict: bool) -> None:
        """If `strict`, the code is watched throughout, and no record excuses its I/O."""
        if not isinstance(start, Started):
            raise Corrupt(f"run {row.id} does not begin with its start", row=f"run {row.id}")
        #: As it was when the run was first loaded.
        self.row = row
        self.ledger = Ledger()
        self.instance = WorkflowInstance(row, registry, start, self.ledger, strict=strict)
        #: Kept only if `strict`, for the test harness to replay.
        self.records: list[Record] = []
        self._strict = strict
        self.payload_bytes = 0
        self.end = JournalEnd(0, *START)
        #: Why the code cannot go on. Records still reach the ledger then.
        self.problem: CannotReplay | None = None
        if start.engine > ENGINE:
            self.problem = CannotReplay("a newer release of casework started this run: upgrade")
        # The planner's work lists are kept here, so that a run which comes back from the cache
        # need not go over all its open calls.
        #: Open calls whose next move has to be worked out again.
        self.changed: dict[int, None] = {}
        #: Heaps of (time, call): when timers and waits end, and when a retry or a check is due.
        self.alarms: list[tuple[int, int]] = []
        self.attempt_alarms: list[tuple[int, int]] = []
        self.due: dict[int, Do] = {}
        self._held_by_pause: list[Callable[[int], None]] = []
        # After a retry: calls whose outcome the code must not see, and calls that it may not make.
        self._made_again: set[int] = set()
        self._optional: set[int] = set()

    @property
    def position(self) -> tuple[int, bytes]:
        return self.end.length, self.end.head

    @property
    def runs_code(self) -> bool:
        return self.problem is None and not self.ledger.forced

    @property
    def ignores_a_patch(self) -> bool:
        """Whether the run took a patch that this code never asked about."""
        return bool(self.instance.patches.keys() - self.instance.asked_patches)

    def can_catch_up(self, row: RunRow, tail: list[Record]) -> bool:
        """False if the records would change what the code has already been told."""
        retried = self.end.length and any(isinstance(each, Retried) for each in tail)
        return row.queue == self.instance.queue and not retried

    def replay(self, records: list[Record]) -> None:
        instance = self.instance
        for record in records:
            if isinstance(record, Patched):
                instance.patches.setdefault(record.name, True)
            elif isinstance(record, Called) and record.call_kind is CallKind.ONCE:
                self._optional.add(record.call)  # the effect may have lost its `once=` since
            elif isinstance(record, Called) and not record.once:
                instance.unnamed[record.name].append(record)
            elif isinstance(record, Retried):
                first, last = record.loose or (1, 0)
                self._made_again.update(record.again)
                self._optional.update(range(first, last + 1))
        instance.replaying, unseen = True, _first_unseen(records)
        try:
            for index, record in enumerate(records):
                instance.past_journal = index >= unseen
                self.apply(record)
        finally:
            instance.replaying, instance.past_journal = False, True
            instance.unnamed.clear()
        for call in filter(None, map(self.ledger.open.get, self.changed)):
            request = instance.recorded.get(call.id)
            if request and request.kind is not call.kind and not self.problem:
                self.problem = CannotReplay(f"{call} is unfinished, and is now a {request.kind}")

    def apply(self, record: Record, request: Request | None = None) -> None:
        """`request` is the one that a new `Called` was made from."""
        if record.body:
            self.payload_bytes += len(record.body)
        if self._strict:
            self.records.append(record)
        was_forced, ended = self.ledger.forced, self.ledger.apply(record)
        self.instance.loop.failures.position += 1
        if (self.ledger.forced and not was_forced) or type(record) in _CONCERN_ALL_CALLS:
            self.changed.update(dict.fromkeys(self.ledger.open))
        if record.call:
            self.changed[record.call] = None
        # Which `once` names are now to be kept or freed.
        over = ended or (self.ledger.calls.get(record.call) if self.ledger.flag else None)
        if over and over.made.once and (ended or (over.ending and over.contradicted)):
            self.instance.names_to_settle.append((over.made.once, over))
        elif ended and ended.kind is CallKind.ONCE and not ended.succeeded:
            self.instance.names_to_settle.append((ended.id, None))
        elif (
            self.instance.names_to_settle and self.instance.replaying and isinstance(record, Called)
        ):
            self.instance.names_to_settle.clear()  # they were settled before this was committed
        if self.runs_code:
            try:
                self._tell_code(record, ended, request)
            except CannotReplay as problem:
                self.problem = problem

    def _tell_code(self, record: Record, ended: CallState | None, request: Request | None) -> None:
        instance, at = self.instance, record.read_at or record.at
        match record:
            case Called():
                call = self.ledger.calls[record.call]
                if request := request or instance.match(call, optional=call.id in self._optional):
                    instance.bind(request, call)
            case Succeeded() if record.refers and record.resolved is None:
                raise CannotReplay(SPOILED)
            case _ if ended is not None:
                self._deliver(ended, record, at)
            case Began():
                instance.begin(at)
            case Rewound():
                instance.loop.rewind(at)
            case Spoiled():
                raise CannotReplay(SPOILED)
            case Requested():
                instance.update(record, at)
            case OperatorRecord():
                self._tell_of_operator(record, at)

    def _tell_of_operator(self, record: OperatorRecord, at: int) -> None:
        instance = self.instance
        match record:
            case Noted():
                instance.note(record, at)
            case Retried():
                adopted = set(record.adopt)
                for call_id in record.again:
                    instance.reissue(self.ledger.calls[call_id], at, adopt=call_id in adopted)
                instance.advance(at)
            case Resumed() | CancelRequested():
                held, self._held_by_pause = self._held_by_pause, []
                for deliver in held:
                    deliver(at)
                if isinstance(record, CancelRequested):
                    instance.cancel(at)

    def _deliver(self, call: CallState, ending: Record, at: int) -> None:
        if call.id in self._made_again:
            return
        if self.ledger.paused:
            self._held_by_pause.append(partial(self.instance.finish, call, ending))
        else:
            self.instance.finish(call, ending, at)


def _first_unseen(records: list[Record]) -> int:
    """Where the records begin that the code has never got past, so that a patch is new there."""
    first = len(records)
    for index in reversed(range(first)):
        if isinstance(records[index], Called | Withdrawn | Emitted):
            break
        if records[index].unseen:
            first = index
    return _first_data_result(records[:first])


def _first_data_result(records: list[Record]) -> int:
    """Results of calls on casework's own data are committed before the code has seen them."""
    first = len(records)
    while first and records[first - 1].ends_wait:
        first -= 1
    on_data = set()
    for record in reversed(records[:first]):
        if not isinstance(record, Called):
            break
        if record.call_kind in (CallKind.DATA, CallKind.UPDATE):
            on_data.add(record.call)
    return first if all(record.call in on_data for record in records[first:]) else len(records)
