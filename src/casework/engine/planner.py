"""Turns a run's news into its next commit: feeds the code, then collects what it wants to do."""

import heapq
from collections import deque
from decimal import Decimal
from itertools import chain, islice

from msgspec.structs import replace

from casework import codec
from casework.codec import failures
from casework.engine import admission, aftermath, policy, requests
from casework.engine.admission import Admission
from casework.engine.attempts import Check, EffectAttempt, Finding, Job
from casework.engine.guard.refusals import CannotReplay
from casework.engine.instance import Identity
from casework.engine.plans import Desk, Plan
from casework.engine.policy import Do, Move
from casework.engine.replica import Replica
from casework.engine.requests import FunctionRequest, Request
from casework.errors import Invalid, TimedOut
from casework.journal import ledger
from casework.journal.calls import CallState
from casework.journal.entries import (
    FUNCTIONS,
    MUTATING,
    CallKind,
    Checks,
    Entry,
    Gate,
    Kind,
    Verdict,
)
from casework.journal.mailbox import Letter
from casework.journal.rows import RunStatus
from casework.names import storable
from casework.runs import locks
from casework.runs.ending import Ending
from casework.runs.ownership import Claim
from casework.runs.turns import Parking, Turn

# These bound one transaction, and how long one run keeps the worker's loop to itself.
MAX_NEWS_A_TURN = 500
MAX_INTENTS_A_TURN = 500
MAX_PREPARATIONS = 100
MAX_LOCKS_A_TURN = 200  # PostgreSQL keeps all sessions' locks in one small table


class Planner:
    _plan: Plan

    def __init__(self, claim: Claim, replica: Replica, desk: Desk) -> None:
        self._claim = claim
        self._replica = replica
        self._ledger = replica.ledger
        self._instance = replica.instance
        self._desk = desk
        self._orders: deque[Letter] = deque()
        self._outcomes: deque[Letter] = deque()
        self._alarms, self._attempt_alarms = replica.alarms, replica.attempt_alarms
        self._due = replica.due
        self._now = 0

    def take_mail(self, mailbox: list[Letter]) -> None:
        self._orders.clear()
        self._outcomes.clear()
        for letter in mailbox:
            (self._outcomes if letter.entry.ends_wait else self._orders).append(letter)

    def plan(self, now: int, *, may_start: bool, handing_back: bool) -> Plan:
        self._plan, self._now = Plan(Turn(self._claim, now)), now
        plan, turn = self._plan, self._plan.turn
        self._follow_code()
        if self._ledger.checks is Checks.NONE and self._ledger.began and self._replica.runs_code:
            self._record(Entry(Kind.UPGRADED, now))
        for _ in range(MAX_NEWS_A_TURN):
            if not self._take_news(may_begin=may_start):
                break
        else:
            plan.more = True
            self._decide()
        if self._is_overdue:
            turn.consequences.append(aftermath.cancel_as_overdue)
        elif may_start and not self._orders:
            self._start_work()
        turn.standing = self._ledger.standing
        if not (plan.more or plan.checks or plan.preparations or self._keeps_worker()):
            turn.leave = self._ending() or self._parking(may_start, handing_back)
        return plan

    # Taking in what has happened

    def _take_news(self, *, may_begin: bool) -> bool:
        """Records one piece of news. Orders go first; waits end in the order of their times."""
        state = self._ledger
        if self._orders:
            self._consume(self._orders.popleft())
        elif self._desk.reports:
            self._report(self._desk.reports.popleft())
        elif not state.began and not state.cancelling:
            if not (may_begin and self._open_to_news):
                return False
            self._record(Entry(Kind.BEGAN, self._now, None, {"checks": Checks.ALL}))
        else:
            self._decide()
            if not self._next_news_is_due():
                return False
            self._end_a_wait()
        return True

    @property
    def _open_to_news(self) -> bool:
        return self._replica.runs_code and not (self._ledger.blocked or self._is_overdue)

    @property
    def _deadline(self) -> int | None:
        state = self._ledger
        if state.terms.deadline is None or state.cancelling or self._replica.problem:
            return None
        return None if self._instance.done and not state.paused else state.terms.deadline

    @property
    def _is_overdue(self) -> bool:
        deadline = self._ledger.terms.deadline
        if deadline is None or deadline > self._now:
            return False
        return self._deadline is not None and not self._orders

    def _next_news_is_due(self) -> bool:
        if self._orders or self._desk.reports:
            return True
        if not ((self._outcomes or self._alarms) and self._open_to_news):
            return False
        alarm = self._first_alarm()
        return bool(self._outcomes) or (alarm is not None and alarm <= self._now)

    def _end_a_wait(self) -> None:
        alarm = self._first_alarm()
        if self._outcomes and (
            alarm is None or alarm > self._now or self._outcomes[0].entry.at <= alarm
        ):
            self._consume(self._outcomes.popleft())
            return
        call = self._ledger.open[heapq.heappop(self._alarms)[1]]
        self._abandon(call)
        self._record(requests.time_is_up(call, self._now))

    def _consume(self, letter: Letter) -> None:
        entry = letter.entry
        if "event" in entry.facts and not self._ledger.accepts(entry):
            self._plan.turn.abandoned_waits.add(entry.call or 0)  # which offers it again
            return
        self._plan.turn.consumed += (letter.position,)
        if entry.kind is Kind.REPAIRED:
            entry = self._vetted(entry)
        elif entry.ends_wait and (request := self._instance.recorded.get(entry.call or 0)):
            vetted, consequence = request.vet(self._ledger.calls[entry.call or 0], entry)
            self._plan.turn.consequences += [consequence] if consequence else []
            if vetted is None:
                return
            entry = vetted
        self._record(replace(entry, facts={**entry.facts, "read_at": self._now}))

    def _vetted(self, repair: Entry) -> Entry:
        """A result that was checked only against a schema may yet fail the model's validators."""
        request = self._function_request(repair.call or 0)
        if request and repair.facts["verdict"] == Verdict.SUCCEEDED:
            try:
                return request.fit_ruling(self._ledger.calls[repair.call or 0], repair)
            except Invalid as misfit:
                body = codec.parse(repair.body, "a repair") | {"rejected": storable(str(misfit))}
                return replace(
                    repair, facts=repair.facts | {"rejected": True}, body=codec.dump(body)
                )
        return repair

    def _report(self, report: Entry | Finding) -> None:
        self._plan.reports.append(report)
        if isinstance(report, Entry):
            self._record(report)
            return
        self._replica.changed[report.call] = None
        request = self._function_request(report.call)
        if request and (entry := report.entry(self._ledger.calls[report.call], request, self._now)):
            self._record(entry)

    def _record(self, entry: Entry) -> None:
        if self._ledger.accepts(entry):
            turn, call = self._plan.turn, self._ledger.calls.get(entry.call or 0)
            turn.entries.append(entry)
            if call and call.in_flight and entry.kind is Kind.WITHDRAWN:
                self._add_spend(call, entry)
            if call and call.gate == Gate.APPROVAL and entry.kind is Kind.WITHDRAWN:
                turn.abandoned_waits.add(call.id)
            if call and call.locks and (request := self._function_request(call.id)):
                turn.locks += locks.guards(
                    self._claim.tenant, vars(request).get("wanted_locks", {})
                )
            self._replica.apply(entry)
            if self._replica.problem and entry.kind is not Kind.PATCHED:
                entry.facts["unseen"] = True
            if call:
                aftermath.add(turn, entry, call, self._ledger.terms)
            self._follow_code()

    def _add_spend(self, step: CallState, withdrawal: Entry) -> None:
        """A step that is given up will not report, and has still spent what it has."""
        running = sum(job.spent for job in self._desk.jobs if job.call == step.id)
        unread = (each for each in self._desk.reports if each.call == step.id)
        ended = sum(
            Decimal(each.facts.get("spent", 0)) for each in unread if isinstance(each, Entry)
        )
        if running or ended:
            withdrawal.facts["spent"] = str(running + ended)

    def _follow_code(self) -> None:
        """Records at once what the code has given up, before any further news can reach it."""
        instance = self._instance
        if not (instance.new_patches or instance.unwanted):
            return
        while instance.new_patches:
            self._record(Entry(Kind.PATCHED, self._now, None, {"name": instance.new_patches.pop()}))
        unwanted, instance.unwanted[:] = instance.unwanted[:], []
        for request in unwanted:
            call = self._ledger.open.get(request.call or 0)
            if call is None:
                continue
            self._replica.changed[call.id] = None
            if request.future.cancelled() and not request.shields:
                self._abandon(call)
                self._record(Entry(Kind.WITHDRAWN, self._now, call.id))

    def _abandon(self, call: CallState) -> None:
        if call.kind in (CallKind.WAIT, CallKind.TASK, CallKind.DEADLINE):
            self._plan.turn.abandoned_waits.add(call.id)

    # Working out each call's next move

    def _function_request(self, call_id: int) -> FunctionRequest | None:
        request = self._instance.recorded.get(call_id)
        return request if isinstance(request, FunctionRequest) else None

    def _is_unwanted(self, call: CallState) -> bool:
        request = self._instance.recorded.get(call.id)
        held_cancel = bool(request and request.shields and request.task and request.task.owed)
        return self._ledger.forced or held_cancel

    def _decide(self) -> None:
        changed = self._replica.changed
        while self._attempt_alarms and self._attempt_alarms[0][0] <= self._now:
            changed[heapq.heappop(self._attempt_alarms)[1]] = None
        while changed and (self._replica.problem is None or self._ledger.forced):
            batch = list(changed)
            changed.clear()
            for call_id in batch:
                self._due.pop(call_id, None)
                if call := self._ledger.open.get(call_id):
                    self._decide_on(call)
                elif self._desk.jobs and self._ledger.calls[call_id].attempts:
                    self._stop_jobs(call_id)

    def _stop_jobs(self, call_id: int) -> None:
        for job in [job for job in self._desk.jobs if job.call == call_id]:
            if not isinstance(job, EffectAttempt):
                del self._desk.jobs[job]
                job.stop()

    def _decide_on(self, call: CallState) -> None:
        if call.kind in FUNCTIONS:
            move = self._next_move(call)
            if isinstance(move, Entry):
                self._record(move)
            elif move and move.not_before <= self._now:
                self._due[call.id] = move.what
            elif move:
                heapq.heappush(self._attempt_alarms, (move.not_before, call.id))
        elif call.due is not None:
            heapq.heappush(self._alarms, (call.due, call.id))
        elif call.kind is CallKind.CHILD and not call.given_up and self._is_unwanted(call):
            self._record(Entry(Kind.GIVEN_UP, self._now, call.id))

    def _next_move(self, call: CallState) -> Move | Entry | None:
        if call.doubted and any(job.call == call.id for job in self._checks()):
            return None
        request = self._function_request(call.id)
        definition = request.definition if request else None
        move = policy.next_move(call, definition, self._now, unwanted=self._is_unwanted(call))
        if request and isinstance(move, Move) and move.what is Do.ATTEMPT:
            objection = admission.objection(call, request, self._ledger, self._now)
            copied_at = self._ledger.copied_at
            return (
                policy.before_attempt(call, request.definition, self._now, objection, copied_at)
                or move
            )
        return move

    def _checks(self) -> list[Job]:
        return [job for job in self._desk.jobs if isinstance(job, Check)]

    def _first_alarm(self) -> int | None:
        while self._alarms:
            due, call_id = self._alarms[0]
            if call_id in self._ledger.open:
                return due
            heapq.heappop(self._alarms)
        return None

    def wake_at(self) -> int | None:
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
        if self._replica.problem and not self._ledger.forced:
            return
        room = self._ledger.terms.concurrency - self._jobs_that_count()
        gate = Admission(self._ledger, self._plan.turn, self._instance.started_by)
        if self._due:
            room = self._start_due(room, gate)
        if self._open_to_news and not self._instance.done:
            self._start_calls(max(room, 0), gate)

    def _start_due(self, room: int, gate: Admission) -> int:
        """Retries and checks. Returns the room that is left."""
        blocked = self._ledger.blocked
        startable = (
            call_id for call_id, what in self._due.items() if what is Do.CHECK or not blocked
        )
        for call_id in list(islice(startable, max(room, 0))):
            call = self._ledger.open[call_id]
            if not isinstance(self._next_move(call), Move):  # a provider's key has just expired
                self._replica.changed[call_id], self._plan.more = None, True
            elif self._due[call_id] is Do.CHECK:
                self._plan.checks += (call,)
                del self._due[call_id]
            elif self._has_room_for_locks() and gate.has_budget():
                self._attempt_again(call, gate)
            room -= 1
        return room

    def _has_room_for_locks(self) -> bool:
        if len(self._plan.turn.locks) > MAX_LOCKS_A_TURN:
            self._plan.more = True
            return False
        return True

    def _attempt_again(self, call: CallState, gate: Admission) -> None:
        if request := self._function_request(call.id):
            gate.count_attempt()
            attempt = Entry(Kind.ATTEMPTED, self._now, call.id, self._lent(request))
            if gate.takes_over(request, attempt):
                attempt.facts["number"] = len(call.attempts) + 1
                self._plan.applications += (attempt,)
            else:
                self._intend(attempt, None)
                self._plan.retries += ((call.id, len(call.attempts) + 1),)

    def _start_calls(self, room: int, gate: Admission) -> None:
        instance, turn = self._instance, self._plan.turn
        if instance.unprepared:
            self._plan.preparations += tuple(islice(instance.unprepared, MAX_PREPARATIONS))
        wanted = list(islice(instance.unstarted_functions, room))
        if instance.unstarted_others:
            self._plan.more |= len(instance.unstarted_others) > MAX_INTENTS_A_TURN
            wanted += islice(instance.unstarted_others, MAX_INTENTS_A_TURN)
        if len(wanted) > 1:
            wanted.sort(key=lambda request: request.order)
        earlier: dict[Identity, int] = {}
        for call_id, request in enumerate(wanted, len(self._ledger.calls) + 1):
            costs = request.attempted or request.kind is CallKind.CHILD
            if (turn.locks and not self._has_room_for_locks()) or (costs and not gate.has_budget()):
                return
            body = instance.payload(request, earlier)
            facts: dict[str, object] = {"kind": request.kind, "name": request.name}
            if request.label is not None:
                facts["label"] = request.label
            if not isinstance(request, FunctionRequest):
                facts |= request.facts()
            elif (conditions := gate.conditions(request, call_id)) is not None:
                facts |= conditions
            else:
                gate.count_attempt()
                facts |= self._lent(request)
            self._intend(Entry(Kind.CALLED, self._now, call_id, facts, body), request)
            if action := request.action(call_id, self._ledger):
                turn.actions += (action,)
                turn.locks += request.locks(self._claim.tenant)

    def _lent(self, request: Request) -> dict[str, object]:
        facts: dict[str, object] = {
            "worker": self._claim.worker,
            "generation": self._claim.generation,
        }
        if isinstance(request, FunctionRequest) and request.kind in MUTATING:
            facts["timeout"] = request.definition.timeout  # for whoever finds this worker gone
        return facts

    def _intend(self, entry: Entry, request: Request | None) -> None:
        self._plan.turn.intents.append(entry)
        self._plan.requests.append(request)

    # Letting go of the run

    def _jobs_that_count(self) -> int:
        """A thread that has outlived both its timeout and its call does not."""
        jobs = self._desk.jobs
        return sum(not job.overdue or job.call in self._ledger.open for job in jobs) if jobs else 0

    def _keeps_worker(self) -> bool:
        if self._plan.applications:
            return True
        for request in self._plan.requests:
            if request is None or request.attempted or request.kind is CallKind.DATA:
                return True
        return self._jobs_that_count() > 0

    def _ending(self) -> Ending | None:
        state, done = self._ledger, self._replica.problem is None and self._instance.done
        over = state.forced or (state.cancelling and not state.began) or (done and not state.paused)
        if not over or state.unsettled or self._plan.turn.intents:
            return None
        ending = self._instance.ending() if done else Ending(RunStatus.CANCELLED)
        if state.overdue and not state.forced and ending.status is RunStatus.CANCELLED:
            ending = Ending(RunStatus.FAILED, failures.capture(TimedOut("its deadline has passed")))
        had_waits = any(call.kind is CallKind.WAIT for call in state.calls.values())
        return replace(ending, loose_ends=bool(state.open), had_waits=had_waits)

    def _parking(self, may_start: bool, handing_back: bool) -> Parking | None:
        state, problem = self._ledger, self._replica.problem
        if may_start and self._open_to_news and self._instance.idle:
            problem = CannotReplay(
                "the workflow is blocked on nothing durable: it awaits something, such as an"
                " asyncio.Event, that no step, timer, event or child will ever resolve"
            )
            self._replica.problem = problem
        if problem and not state.forced:
            return Parking(
                problem=problem.problem, detail=problem.detail and storable(problem.detail)
            )
        if not may_start:
            return Parking(ready=True) if handing_back else None
        new = [CallState.of(entry) for entry in self._plan.turn.intents]
        times = [time for time in (self.wake_at(), *(call.due for call in new)) if time is not None]
        reason = ledger.waiting_for(chain(state.open.values(), new), len(state.open) + len(new))
        return Parking(wake_at=min(times, default=None), waiting_for=reason)
