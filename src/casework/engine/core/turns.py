"""What a run's owner commits: what has happened in the run, and what it means to do next."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from casework.journal.calls import CallState
from casework.journal.ledger import PLAIN, Summary
from casework.journal.mailbox import Message
from casework.journal.records import Attempted, Called, Ended, Record, Repaired
from casework.journal.rows import Claim, RunRow

#: Work on the store, given a transaction, the run's row and the time. It may return a further
#: record, such as its own result.
Action = Callable[[Any, RunRow, int], Record | None]


class Command(Struct):
    """What must commit together with a record. `worker/commands.py` carries each out."""


class Perform(Command):
    """The work that a kind of call defines for itself, such as starting a child."""

    action: Action


class Refuse(Command):
    """Ends a new call with this exception, before any attempt."""

    call: int
    failure: bytes


class Admit(Command):
    """Records the attempt if its `once` name, its tree's budget, its rate and its locks allow."""

    attempt: Attempted
    call: CallState
    locks: Any
    #: The runs whose tallies it counts in, if it is counted.
    trees: tuple[str, ...] | None
    rate: Any


class SettleOnce(Command):
    """Keeps or frees the `once` name that a call took, by how the effect under it has ended."""

    call: int
    effect: CallState | None


class Emit(Command):
    chunks: list[bytes]


class FreeLocks(Command):
    call: int


class AddSpend(Command):
    trees: tuple[str, ...]
    amount: str


class FollowJob(Command):
    """Has workers observe the job of an operation that has just got its receipt."""

    call: CallState


class CancelJob(Command):
    call: int


class CancelChild(Command):
    run_id: str


class CancelAsOverdue(Command):
    pass


class Exhaust(Command):
    """Pauses the run, which has reached this limit."""

    limit: str


class Parking(NamedTuple):
    """How a run is left when its owner lets go of it."""

    wake_at: int | None = None
    ready: bool = False
    waiting_for: str | None = None
    problem: str | None = None
    detail: str | None = None
    #: Whether other code might get past the problem.
    is_stranded: bool = False
    progress: int | None = None
    doubted_at: int | None = None


class Ending(Struct):
    record: Ended
    #: Starts the run that goes on in this one's place, and returns its id.
    successor: Callable[[Any, RunRow, int], str] | None = None
    #: Whether waits or children were left open, as after a cancel by force.
    loose_ends: bool = False
    had_waits: bool = False


class JournalEnd(Struct, frozen=True, gc=False):
    """Where a run's journal ends, as its owner last saw it."""

    updated_at: int = 0
    length: int = 0
    head: bytes = b""


class Overruled(Exception):
    """What the owner has in memory was overtaken, as by a repair. Nothing was written."""


class Turn(Struct):
    """One commit by a run's owner.

    Fields that are usually empty are tuples, since empty lists are work for the garbage collector.
    """

    claim: Claim
    now: int
    # What has happened is always written.
    records: list[Record] = []
    #: The positions of the mail that it has read.
    consumed: tuple[int, ...] = ()
    abandoned_waits: set[int] = set()
    consequences: list[Command] = []
    # What is to happen is written only if no urgent mail, such as a pause, lies unread.
    #: The records of new calls and attempts, which may start only once these are durable.
    intents: list[Called | Attempted] = []
    commands: tuple[Command, ...] = ()
    locks: list[str] = []
    # Where that leaves the run is written only if no mail at all lies unread.
    summary: Summary = PLAIN
    leave: Parking | Ending | None = None
    #: Whether the run's row must be written too: `summary` or `leave` changes it, or mail has come.
    writes_row: bool = True
    #: From `ctx.progress`, if that differs too.
    progress: bytes | None = None
    #: For a rate, which must not go by a time from before its lock was waited for.
    clock: Callable[[], int] | None = None
    end: JournalEnd = JournalEnd()

    @property
    def is_empty(self) -> bool:
        has_records = self.records or self.intents or self.consumed
        return not (has_records or self.writes_row or self.touches_other_rows)

    @property
    def only_appends(self) -> bool:
        return not (self.writes_row or self.consumed)

    @property
    def touches_other_rows(self) -> bool:
        return bool(self.commands) or self.has_consequences

    @property
    def has_consequences(self) -> bool:
        """Whether what has happened touches other rows than the run's own."""
        if self.consequences or self.abandoned_waits:
            return True
        ends = self.leave
        return type(ends) is Ending and bool(
            ends.loose_ends or ends.successor or self.claim.parent_id
        )

    def may_start(self, mailbox: list[Message]) -> bool:
        """Whether its intents may be written, given the mailbox as it is when it commits."""
        consumed = set(self.consumed)
        urgent = [each for at, each in mailbox if at not in consumed and not each.ends_wait]
        repaired = {record.call for record in urgent if isinstance(record, Repaired)}
        if any(record.call in repaired for record in self.records):
            raise Overruled
        return not urgent


class Receipt(Struct, gc=False):
    """What became of a turn that was committed."""

    end: JournalEnd
    #: Whether its intents were written.
    started: bool = True
    #: The records that its commands added.
    results: Sequence[Record] = ()
    #: The whole mailbox, if it held news. The run was then neither parked nor ended.
    mail: list[Message] | None = None
    #: False for a run that was parked with a problem, if another worker is to try it first.
    needs_repair: bool = False
