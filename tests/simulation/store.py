"""One run's row, journal and mailbox, in memory. Each method stands for one transaction.

It names the real transaction that it follows, and uses the real rule wherever that needs no SQL.
"""

from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from casework import codec
from casework.engine.core.turns import CancelAsOverdue, Ending, JournalEnd, Overruled, Receipt
from casework.engine.worker.loading import Loaded
from casework.journal import ledger, records
from casework.journal.mailbox import Message
from casework.journal.records import CancelRequested, Doubted, Ended, Paused, Resumed, Verdict
from casework.journal.rows import Cancel, Claim, RunRow, RunStatus
from casework.runs import repair
from casework.runs.audit import AuditStamp
from casework.runs.ownership import Lost


class Stored(NamedTuple):
    kind: str
    at: int
    call: int
    facts: str
    body: bytes | None

    @classmethod
    def of(cls, record):
        return cls(record.kind, record.at, record.call, records.encode(record), record.body)

    def read(self):
        return records.decode("a simulated row", *self)


class Store:
    def __init__(self, world, started, on_change):
        self._world, self._on_change = world, on_change
        queue = started.workflow
        self.row = RunRow("default", "simulated", started.at, workflow=queue, queue=queue)
        self._journal, self._mailbox, self._positions = [], {}, count(1)
        #: For the checker: where in the journal are the records that were written during a pause.
        self.written_while_paused = []
        self._append([started])
        self.row.wake(started.at)

    def journal(self, after=0):
        return [each.read() for each in self._journal[after:]]

    def mail(self):
        return [Message(position, each.read()) for position, each in self._mailbox.items()]

    def fold(self):
        return ledger.fold(self.journal(), [record for _, record in self.mail()])

    def _append(self, new):
        for record in new:
            if self.row.paused_by:
                self.written_while_paused.append(len(self._journal))
            self._journal.append(stored := Stored.of(record))
            self._world.say("  journal:", stored.kind, stored.call or "", stored.facts)
        self.row.length = len(self._journal)

    def _post(self, record, *, wake=True):
        self._mailbox[next(self._positions)] = stored = Stored.of(record)
        self._world.say("  mailbox:", stored.kind, stored.call or "", stored.facts)
        self.row.unread = int(not self.row.is_final)
        if wake:
            self.row.wake(record.at)
        self._on_change()

    def _stamp(self):
        return AuditStamp("operator", None, self._world.clock())

    # What workers do

    def claim(self, worker):
        """`claiming.claim`, and `ownership.reclaim` if the worker has the run already."""
        row = self.row
        row.owner, row.generation = worker, row.generation + 1
        row.ready, row.wake_at, row.unread = 0, None, 0
        self._world.say(worker, "claims generation", row.generation)
        return Claim.of(row, worker)

    def load(self, after):
        return Loaded(replace(self.row), self.journal(after), self.mail())

    def commit(self, turn):
        """`committer._apply`."""
        row = self.row
        if not turn.claim.holds(row):
            raise Lost
        if row.length != turn.end.length:
            raise Overruled
        started = not row.unread or turn.may_start(self.mail())
        for position in turn.consumed:
            del self._mailbox[position]
        self._append([*turn.records, *turn.intents] if started else turn.records)
        for command in [*turn.consequences, *turn.commands] if started else turn.consequences:
            if not isinstance(command, CancelAsOverdue):
                raise NotImplementedError(command)
            self.cancel(force=False, overdue=True)
        mail = None
        if row.unread:
            mail, row.unread = self.mail(), 0
        elif turn.writes_row:
            self._leave(turn)
        return Receipt(JournalEnd(row.updated_at, row.length, row.head), started, (), mail)

    def _leave(self, turn):
        row, leave = self.row, turn.leave
        row.doubt, row.flag, row.spent = turn.summary
        if isinstance(leave, Ending):
            self._end(leave.record)
        elif leave:
            row.owner, row.wake_at, row.problem = None, leave.wake_at, leave.problem
            if leave.ready:
                row.wake(turn.now)
        self._on_change()

    def _end(self, ended):
        self._append([ended])
        row = self.row
        row.status, row.ready, row.unread = RunStatus(ended.status), 0, 0
        row.owner = row.wake_at = row.paused_by = row.doubt = None

    def dismiss(self, worker, *, died):
        """`ownership.dismiss`."""
        row, now = self.row, self._world.clock()
        if row.owner == worker:
            row.owner, row.unread = None, 1
            row.wake(now)
            for record in self.fold()[0].interrupted(now, died=died):
                self._post(record)
            self._on_change()

    def report_late(self, record):
        """`reports.report_late`."""
        state, _ = self.fold()
        if state.accepts(record) and state.calls[record.call].kind in records.MUTATING:
            if isinstance(record, Doubted) and record.quiet is None:
                attempt = state.calls[record.call].attempts[record.attempt - 1]
                record = replace(record, quiet=record.at + attempt.timeout)
            self._report(state, record)

    def _report(self, state, record):
        state.apply(record)
        self.row.doubt, self.row.flag, self.row.spent = state.summary
        self._post(record)

    # What operators do: `control` and `repair`

    def pause(self):
        if not (self.row.is_final or self.row.paused_by):
            self.row.paused_by = "operator"
            self._post(self._stamp().record(Paused), wake=False)

    def resume(self):
        if self.row.paused_by:
            self.row.paused_by = None
            self._post(self._stamp().record(Resumed))

    def cancel(self, *, force, **facts):
        row, level = self.row, Cancel.FORCED if force else Cancel.ASKED
        if row.cancel < level and not row.is_final:
            row.cancel, row.paused_by = level, None
            self._post(self._stamp().record(CancelRequested, force=force, **facts))
            self._end_without_a_worker()

    def repair(self, verdict, about, result):
        """Returns whether the verdict was taken. Raises `Conflict` if it is stale."""
        state, _ = self.fold()
        call = state.calls[about.call]
        if not repair.is_open_to_repair(call, state):
            return False
        repair.require_current(self.row, state, call, about)
        record = self._stamp().record(records.Repaired, verdict=verdict)
        record.call, record.on_attempt = call.id, len(call.attempts)
        record.body = codec.dump({"reason": None, "result": result})
        self._report(state, record)
        if verdict is Verdict.CANCEL:
            self.cancel(force=True)
        self._end_without_a_worker()
        return True

    def _end_without_a_worker(self):
        row = self.row
        if not (row.owner or row.is_final) and (row.cancel == Cancel.FORCED or row.length == 1):
            state, everything = self.fold()
            if not state.unsettled:
                self._append(everything[row.length :])
                self._mailbox.clear()
                self._end(Ended(self._world.clock(), status=RunStatus.CANCELLED))
