"""Turns a run's news into its next commit: feeds the code, then collects what it wants to do."""

import copy
import heapq
import sys
from collections import deque
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice

from msgspec.structs import replace

from casework.codec import failures
from casework.engine.core import policy
from casework.engine.core.admission import Admission
from casework.engine.core.plans import InFlight, Plan, Report, Unlocked
from casework.engine.core.policy import Do, Move
from casework.engine.core.requests import AttemptedRequest, Identity, Request
from casework.engine.core.state import MAY_BE_OLDER, RunState
from casework.engine.core.turns import (
    AddSpend,
    CancelAsOverdue,
    CancelChild,
    CancelJob,
    Command,
    Emit,
    Ending,
    FollowJob,
    FreeLocks,
    Parking,
    Perform,
    Receipt,
    SettleOnce,
    Turn,
)
from casework.engine.guard.refusals import CannotReplay
from casework.errors import TimedOut
from casework.journal.calls import CallState
from casework.journal.ledger import WAITS_FOR_UPDATE, waiting_for
from casework.journal.mailbox import Message
from casework.journal.records import (
    FUNCTIONS,
    MUTATING,
    Attempted,
    Began,
    Called,
    CallKind,
    Checks,
    Cleared,
    Emitted,
    Ended,
    Failed,
    Gate,
    GivenUp,
    Patched,
    Record,
    Repaired,
    Requested,
    Rewound,
    Spent,
    Succeeded,
    Upgraded,
    Withdrawn,
    event_of,
)
from casework.journal.rows import Claim, RunStatus
from casework.journal.terms import Terms
from casework.names import storable

# These bound one transaction, and how long one run keeps the worker's loop to itself.
MAX_NEWS_A_TURN = 500
MAX_INTENTS_A_TURN = 500
MAX_BYTES_A_TURN = 8 * 2**20
MAX_PREPARATIONS = 100
MAX_LOCKS_A_TURN = 200  # PostgreSQL keeps all sessions' locks in one small table
# Further than workers' clocks ever differ, in microseconds.
_CLOCK_PUT_BACK = 300_000_000


class Planner:
    """Lasts as long as one worker owns the run and its commits succeed.

    What has happened is applied to the run's state at once, since it is true whether or not the
    commit succeeds. Intents are applied only by `committed`, since the commit may leave them out.
    """

    _plan: Plan

    def __init__(self, claim: Claim, state: RunState, in_flight: InFlight) -> None:
        self._claim, self._state, self._in_flight = claim, state, in_flight
        self._ledger, self._instance = state.ledger, state.instance
        self._urgent_mail: deque[Message] = deque()
        self._outcomes: deque[Message] = deque()
        self._updates: deque[Message] = deque()
        self._alarms, self._attempt_alarms = state.alarms, state.attempt_alarms
        self._due = state.due
        self._now = self._bytes = self._free_threads = self._spare_threads = 0

    def take_mail(self, mailbox: list[Message]) -> None:
        self._urgent_mail.clear()
        self._outcomes.clear()
        self._updates.clear()
        for message in mailbox:
            if isinstance(message.record, Requested):
                self._updates.append(message)
            else:
                (self._outcomes if message.record.ends_wait else self._urgent_mail).append(message)

    def plan(
        self,
        now: int,
        *,
        may_start: bool,
        handing_back: bool,
        threads: tuple[int, int] = (sys.maxsize, 0),
    ) -> Plan:
        """Feeds all news to the code, and returns the next commit with what to start after it.

        `may_start` is false while the lease is in question, or the worker is `handing_back`.
        `threads` says how many are free for `def` functions, and how many more for checks alone.
        """
        self._plan, self._now = Plan(Turn(self._claim, now, end=self._state.end)), now
        self._bytes, (self._free_threads, self._spare_threads) = 0, threads
        try:
            return self._make_plan(now, may_start, handing_back)
        except BaseException:
            self._in_flight.take_back(self._plan, None)
            raise

    def _make_plan(self, now: int, may_start: bool, handing_back: bool) -> Plan:
        plan, turn, ledger = self._plan, self._plan.turn, self._ledger
        self._follow_code()
        if ledger.checks is Checks.NONE and ledger.began and self._state.runs_code:
            self._record(Upgraded(now))
        if self._instance.loop.now > now + _CLOCK_PUT_BACK:
            self._record(Rewound(now))
        news = 0
        while self._take_news(may_begin=may_start):
            if (news := news + 1) == MAX_NEWS_A_TURN or self._bytes > MAX_BYTES_A_TURN:
                plan.more = True
                self._decide()
                break
        if self._is_overdue:
            turn.consequences.append(CancelAsOverdue())
        elif may_start and not self._urgent_mail:
            self._start_work()
        turn.summary, plan.held_back = ledger.summary, not may_start
        if not (plan.more or plan.checks or plan.preparations or self._keeps_worker()):
            turn.leave = self._ending() or self._parking(may_start, handing_back)
        return plan

    def committed(self, plan: Plan, receipt: Receipt) -> list[CallState]:
        """Takes in what the commit wrote. Returns the calls whose attempts may start now."""
        state, calls, starting = self._state, self._ledger.calls, []
        state.end = receipt.end
        if receipt.started:
            for intent, request in zip(plan.turn.intents, plan.requests, strict=True):
                state.apply(intent, request)
                if intent.worker:
                    starting.append(calls[intent.call])
        for record in receipt.results:
            state.apply(record)
            if isinstance(record, Attempted):
                starting.append(calls[record.call])
        if receipt.mail is not None:
            self.take_mail(receipt.mail)
        only_attempts = len(starting) == len(plan.turn.intents) and not plan.to_admit
        plan.more |= not (receipt.started and only_attempts)
        return starting

    # Taking in what has happened

    def _take_news(self, *, may_begin: bool) -> bool:
        """Records one piece of news. Urgent mail goes first; waits end in the order of time."""
        ledger = self._ledger
        if self._urgent_mail:
            self._consume(self._urgent_mail.popleft())
        elif self._in_flight.reports:
            self._report(self._in_flight.reports.popleft())
        elif not ledger.began and not ledger.cancelling:
            if not (may_begin and self._open_to_news):
                return False
            self._record(Began(self._now, checks=Checks.ALL))
        else:
            self._decide()
            if not self._a_wait_is_over():
                return False
            self._end_a_wait()
        return True

    @property
    def _open_to_news(self) -> bool:
        return self._state.runs_code and not (self._ledger.blocked or self._is_overdue)

    @property
    def _deadline(self) -> int | None:
        ledger = self._ledger
        if ledger.terms.deadline is None or ledger.cancelling or self._state.problem:
            return None
        return None if self._instance.done and not ledger.paused else ledger.terms.deadline

    @property
    def _is_overdue(self) -> bool:
        deadline = self._ledger.terms.deadline
        if deadline is None or deadline > self._now:
            return False
        return self._deadline is not None and not self._urgent_mail

    def _next_mail(self) -> deque[Message]:
        """Updates keep their place among outcomes, but wait while a handler is at work."""
        outcomes, updates = self._outcomes, self._updates
        if not (updates and self._instance.takes_update):
            return outcomes
        return outcomes if outcomes and outcomes[0].position < updates[0].position else updates

    def _a_wait_is_over(self) -> bool:
        if not ((self._outcomes or self._alarms or self._updates) and self._open_to_news):
            return False
        alarm = self._first_alarm()
        return bool(self._next_mail()) or (alarm is not None and alarm <= self._now)

    def _end_a_wait(self) -> None:
        alarm, mail = self._first_alarm(), self._next_mail()
        if mail and (alarm is None or alarm > self._now or mail[0].record.at <= alarm):
            self._consume(mail.popleft())
            return
        call = self._ledger.open[heapq.heappop(self._alarms)[1]]
        self._abandon(call)
        if problem := call.kind.traits.timed_out:
            error = TimedOut(problem.format(name=call.name), kind=call.name)
            self._record(Failed(self._now, call.id, failures.capture(error)))
        else:
            self._record(Succeeded(self._now, call.id))

    def _consume(self, message: Message) -> None:
        record, turn = message.record, self._plan.turn
        if event_of(record) and not self._ledger.accepts(record):
            turn.abandoned_waits.add(record.call)  # which offers the event to other waits
            return
        turn.consumed += (message.position,)
        request = self._instance.recorded.get(record.call)
        if request and (record.ends_wait or isinstance(record, Repaired)):
            vetted, action = request.vet(self._ledger.calls[record.call], record)
            turn.consequences += [Perform(action)] if action else []
            if vetted is None:
                return
            record = vetted
        elif isinstance(record, Requested):
            handler = self._instance.handlers.get(record.name)
            record = handler.fit(record) if handler else replace(record, unhandled=True)
        self._record(replace(record, read_at=self._now))

    def _report(self, report: Report) -> None:
        self._plan.reports.append(report)
        if isinstance(report, Record):
            self._record(report)
            return
        self._state.changed[report.call] = None
        call, request = self._ledger.calls[report.call], self._attempted_request(report.call)
        if isinstance(report, Unlocked):
            # Without the guards of their names, so a waiter that joins just now needs the sweep.
            self._free_locks(call)
        elif request:
            definition, paused = request.definition, self._ledger.paused
            if record := policy.judge_check(report, call, definition, self._now, paused=paused):
                self._record(record)

    def _record(self, record: Record) -> None:
        """Adds a record to the turn, and applies it at once, so that the code runs on."""
        if not self._ledger.accepts(record):
            return
        turn, call = self._plan.turn, self._ledger.calls.get(record.call)
        turn.records.append(record)
        self._bytes += len(record.body or b"")
        if call and isinstance(record, Withdrawn):
            if call.in_flight:
                record.spent = self._unreported_spend(call)
            if call.gate is Gate.APPROVAL:
                turn.abandoned_waits.add(call.id)
        if call and call.locks and (request := self._attempted_request(call.id)):
            turn.locks += request.locks(self._claim.tenant)
        self._state.apply(record)
        if self._state.problem and not isinstance(record, Patched):
            record.unseen = True
        if call and call.locks and not isinstance(record, Cleared):
            self._free_locks(call)
        if call and (call.receipt or call.given_up or record.spent):
            turn.consequences += _consequences(record, call, self._ledger.terms)
        self._follow_code()

    def _free_locks(self, call: CallState) -> None:
        if not (call.engaged or call.gate or self._holds_locks(call)):
            self._plan.turn.consequences.append(FreeLocks(call.id))

    def _holds_locks(self, call: CallState) -> bool:
        return any(each.holds_locks and each.call == call.id for each in self._in_flight.running)

    def _unreported_spend(self, step: CallState) -> str | None:
        """A step that is given up will not report, and has still spent what it has."""
        running = (each.spent for each in self._in_flight.running if each.call == step.id)
        reports = (each for each in self._in_flight.reports if not isinstance(each, Spent))
        ended = (each.spent for each in reports if each.call == step.id)
        total = sum(Decimal(amount) for amount in chain(running, ended) if amount)
        return str(total) if total else None

    def _follow_code(self) -> None:
        """Records at once what the code has given up, before any further news can reach it."""
        instance = self._instance
        if not (
            instance.new_patches
            or instance.unwanted
            or instance.names_to_settle
            or instance.new_chunks
        ):
            return
        consequences = self._plan.turn.consequences
        while instance.names_to_settle:
            name, effect = instance.names_to_settle.pop(0)
            if effect or all(call.made.once != name for call in self._ledger.open.values()):
                consequences.append(SettleOnce(name, effect))
        if chunks := instance.new_chunks:
            instance.new_chunks = []
            consequences.append(Emit(chunks))
            self._record(Emitted(self._now))
        while instance.new_patches:
            self._record(Patched(self._now, name=instance.new_patches.pop()))
        unwanted, instance.unwanted[:] = instance.unwanted[:], []
        for request in unwanted:
            call = self._ledger.open.get(request.call or 0)
            if call is None:
                continue
            self._state.changed[call.id] = None
            if request.future.cancelled() and not request.shields:
                self._abandon(call)
                self._record(Withdrawn(self._now, call.id))

    def _abandon(self, call: CallState) -> None:
        if call.kind.traits.is_external:
            self._plan.turn.abandoned_waits.add(call.id)

    # Working out each call's next move

    def _attempted_request(self, call_id: int) -> AttemptedRequest | None:
        request = self._instance.recorded.get(call_id)
        return request if isinstance(request, AttemptedRequest) else None

    def _is_unwanted(self, call: CallState) -> bool:
        request = self._instance.recorded.get(call.id)
        held_cancel = bool(request and request.shields and request.task and request.task.owed)
        return self._ledger.forced or held_cancel

    def _decide(self) -> None:
        """Asks the policy about each call that has changed."""
        changed = self._state.changed
        while self._attempt_alarms and self._attempt_alarms[0][0] <= self._now:
            changed[heapq.heappop(self._attempt_alarms)[1]] = None
        while changed and (self._state.problem is None or self._ledger.forced):
            batch = list(changed)
            changed.clear()
            for call_id in batch:
                self._due.pop(call_id, None)
                if call := self._ledger.open.get(call_id):
                    self._decide_on(call)
                elif self._in_flight.running and self._ledger.calls[call_id].attempts:
                    self._stop_running(call_id)

    def _stop_running(self, call_id: int) -> None:
        running = self._in_flight.running
        for each in [each for each in running if each.call == call_id and not each.is_effect]:
            if not each.holds_locks:
                del running[each]
            self._plan.stops += (each,)

    def _decide_on(self, call: CallState) -> None:
        if call.kind in FUNCTIONS:
            move = self._next_move(call)
            if isinstance(move, Record):
                self._record(move)
            elif move and move.not_before <= self._now:
                self._due[call.id] = move.what
            elif move:
                heapq.heappush(self._attempt_alarms, (move.not_before, call.id))
        elif call.due is not None:
            heapq.heappush(self._alarms, (call.due, call.id))
        elif call.made.child and not call.given_up and self._is_unwanted(call):
            self._record(GivenUp(self._now, call.id))

    def _next_move(self, call: CallState) -> Move | Record | None:
        running = self._in_flight.running
        if call.doubted and any(each.is_check and each.call == call.id for each in running):
            return None
        request, now = self._attempted_request(call.id), self._now
        definition = request.definition if request else None
        move = policy.next_move(call, definition, now, unwanted=self._is_unwanted(call))
        if request and isinstance(move, Move) and move.what is Do.ATTEMPT:
            if call.locks and self._holds_locks(call):
                return None
            objection = request.objection(call, self._ledger, now)
            copied_at = self._ledger.copied_at
            return (
                policy.before_attempt(call, request.definition, now, objection, copied_at) or move
            )
        return move

    def _first_alarm(self) -> int | None:
        while self._alarms:
            due, call_id = self._alarms[0]
            if call_id in self._ledger.open:
                return due
            heapq.heappop(self._alarms)
        return None

    def wake_at(self) -> int | None:
        """When there will next be something to plan, if no news comes first."""
        if not (self._alarms or self._attempt_alarms):
            return self._deadline
        attempts = self._attempt_alarms
        while attempts and attempts[0][1] not in self._ledger.open:
            heapq.heappop(attempts)
        times = [
            self._first_alarm() if self._open_to_news else None,
            attempts[0][0] if attempts else None,
            self._deadline,
        ]
        return min((time for time in times if time is not None), default=None)

    # Starting what is due

    def _start_work(self) -> None:
        if self._state.problem and not self._ledger.forced:
            return
        room = self._ledger.terms.concurrency - self._running_count()
        admission = Admission(self._ledger, self._plan.turn, self._instance.started_by)
        if self._due:
            room = self._start_due(room, admission)
        if self._open_to_news and not self._instance.done:
            self._start_calls(max(room, 0), admission)

    def _start_due(self, room: int, admission: Admission) -> int:
        """Retries and checks. Returns the room that is left."""
        blocked = self._ledger.blocked
        startable = (
            call_id for call_id, what in self._due.items() if what is Do.CHECK or not blocked
        )
        for call_id in list(islice(startable, max(room, 0))):
            call = self._ledger.open[call_id]
            if not isinstance(self._next_move(call), Move):  # a provider's key has just expired
                self._state.changed[call_id], self._plan.more = None, True
            elif not self._takes_thread(self._attempted_request(call_id), self._due[call_id]):
                continue
            elif self._due[call_id] is Do.CHECK:
                self._plan.checks += (call,)
                del self._due[call_id]
            elif self._has_room_for_locks() and admission.has_budget():
                self._attempt_again(call, admission)
            room -= 1
        return room

    def _takes_thread(self, request: Request | None, what: Do) -> bool:
        """Reserves one if it needs one. A call waits for it before a crash could leave doubt."""
        if not isinstance(request, AttemptedRequest):
            return True
        is_check, plan = what is Do.CHECK, self._plan
        if request.definition.check_is_async if is_check else request.definition.is_async:
            return True
        if plan.threads >= self._free_threads + (self._spare_threads if is_check else 0):
            plan.wants_thread = True
            return False
        plan.threads += 1
        return True

    def _has_room_for_locks(self) -> bool:
        if len(self._plan.turn.locks) > MAX_LOCKS_A_TURN:
            self._plan.more = True
            return False
        return True

    def _attempt_again(self, call: CallState, admission: Admission) -> None:
        if request := self._attempted_request(call.id):
            attempt, number = Attempted(self._now, call.id), len(call.attempts) + 1
            self._mark_as_attempt(attempt, request, admission)
            if admission.leaves_to_database(request, attempt):
                attempt.number = number
                self._plan.to_admit += (attempt,)
            else:
                self._intend(attempt, None)
                self._plan.retries += ((call.id, number),)

    def _start_calls(self, room: int, admission: Admission) -> None:
        instance, turn = self._instance, self._plan.turn
        if instance.unprepared:
            self._plan.preparations += tuple(islice(instance.unprepared, MAX_PREPARATIONS))
        functions = islice(instance.unstarted_functions, room)
        wanted = [request for request in functions if self._takes_thread(request, Do.ATTEMPT)]
        if instance.unstarted_others:
            self._plan.more |= len(instance.unstarted_others) > MAX_INTENTS_A_TURN
            wanted += islice(instance.unstarted_others, MAX_INTENTS_A_TURN)
        if len(wanted) > 1:
            wanted.sort(key=lambda request: request.order)
        earlier: dict[Identity, int] = {}
        for call_id, request in enumerate(wanted, len(self._ledger.calls) + 1):
            if turn.locks and not self._has_room_for_locks():
                return
            if request.needs_budget and not admission.has_budget():
                return
            if self._bytes > MAX_BYTES_A_TURN and turn.intents:
                self._plan.more = True
                return
            body, kind = instance.payload(request, earlier), request.kind
            self._bytes += len(body)
            record = Called(
                self._now, call_id, body, call_kind=kind, name=request.name, label=request.label
            )
            if not isinstance(request, AttemptedRequest):
                request.describe(record)
                if action := request.action(call_id, self._ledger):
                    turn.commands += (Perform(action),)
                    turn.locks += request.locks(self._claim.tenant)
            elif admission.lets_through(request, record):
                self._mark_as_attempt(record, request, admission)
            self._intend(record, request)

    def _mark_as_attempt(
        self, intent: Called | Attempted, request: AttemptedRequest, admission: Admission
    ) -> None:
        """Makes the record the intent of an attempt by this worker."""
        admission.count_attempt()
        intent.worker, intent.generation = self._claim.worker, self._claim.generation
        if request.kind in MUTATING:
            intent.timeout = request.definition.timeout

    def _intend(self, intent: Called | Attempted, request: Request | None) -> None:
        self._plan.turn.intents.append(intent)
        self._plan.requests.append(request)

    # Letting go of the run

    def _running_count(self) -> int:
        """A thread that has outlived its call counts only within its timeout, or for its locks."""
        running, ledger = self._in_flight.running, self._ledger
        if not running:
            return 0
        return sum(
            not ledger.forced if each.holds_locks else not each.overdue or each.call in ledger.open
            for each in running
        )

    def _keeps_worker(self) -> bool:
        """Whether anything is at work, or is about to be."""
        if self._plan.to_admit or self._plan.wants_thread:
            return True
        for request in self._plan.requests:
            if request is None or request.keeps_worker:
                return True
        return self._running_count() > 0

    def _ending(self) -> Ending | None:
        ledger, done = self._ledger, self._state.problem is None and self._instance.done
        never_began = ledger.cancelling and not ledger.began
        over = ledger.forced or never_began or (done and not ledger.paused)
        if not over or ledger.unsettled or self._plan.turn.intents:
            return None
        ending = self._instance.ending() if done else Ending(Ended(status=RunStatus.CANCELLED))
        if ledger.overdue and not ledger.forced and ending.record.status == RunStatus.CANCELLED:
            failure = failures.capture(TimedOut("its deadline has passed"))
            ending = Ending(Ended(body=failure, status=RunStatus.FAILED))
        kinds = {call.kind for call in ledger.calls.values()}
        ending.record.at, ending.had_waits = self._now, CallKind.WAIT in kinds
        is_untidy = ledger.open or self._updates or ledger.forced or CallKind.ONCE in kinds
        ending.loose_ends = bool(is_untidy)
        return ending

    def _parking(self, may_start: bool, handing_back: bool) -> Parking | None:
        """How to leave a run that can do nothing now, or `None` to keep it."""
        ledger, state = self._ledger, self._state
        is_idle = may_start and self._open_to_news and self._instance.idle
        if is_idle and not (self._instance.handlers and self._instance.takes_update):
            state.problem = CannotReplay(
                "the workflow is blocked on nothing durable: it awaits something, such as an"
                " asyncio.Event, that no step, timer, event or child will ever resolve"
            )
        if (problem := state.problem) and not ledger.forced:
            detail = problem.detail and storable(problem.detail)
            stranded = Parking(
                problem=problem.problem, detail=detail, ready=problem is MAY_BE_OLDER
            )
            return stranded._replace(is_stranded=not ledger.spoiled)
        parking = Parking(progress=ledger.progress, doubted_at=ledger.doubted_at)
        if not may_start:
            return parking._replace(ready=True) if handing_back else None
        new = [CallState.of(each) for each in self._plan.turn.intents if isinstance(each, Called)]
        times = [time for time in (self.wake_at(), *(call.due for call in new)) if time is not None]
        reason = waiting_for(chain(ledger.open.values(), new), len(ledger.open) + len(new))
        return parking._replace(
            wake_at=min(times, default=None),
            waiting_for=reason or (WAITS_FOR_UPDATE if is_idle else None),
        )


def _consequences(record: Record, call: CallState, terms: Terms) -> Iterator[Command]:
    """What must commit with a record that the call has just taken in."""
    if terms.metered and record.spent and not call.made.child:  # a child has counted its own
        yield AddSpend(terms.trees, record.spent)
    if call.receipt is record:
        yield FollowJob(copy.copy(call))
    elif isinstance(record, GivenUp):
        yield CancelChild(call.made.child) if call.made.child else CancelJob(call.id)
