"""Drives a run while a worker owns it: plan a turn, commit it, start what it allows, repeat."""

import asyncio
import logging
import math
import traceback
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from functools import partial
from typing import Any

from casework.clock import SECOND
from casework.db import Transaction
from casework.engine.core.planner import Planner
from casework.engine.core.plans import InFlight, Plan, Report, Running
from casework.engine.core.requests import AttemptedRequest, Request
from casework.engine.core.state import MAY_BE_OLDER, RunState
from casework.engine.core.turns import JournalEnd, Overruled, Parking, Receipt
from casework.engine.guard.refusals import CannotReplay
from casework.engine.worker import loading, telemetry
from casework.engine.worker.attempts import Check, Invocation, StepAttempt
from casework.engine.worker.committer import CommitOutcome
from casework.engine.worker.current import CurrentCall
from casework.engine.worker.effects import EffectAttempt
from casework.engine.worker.loading import Loaded
from casework.engine.worker.preparations import Preparations
from casework.engine.worker.services import WorkerServices, retry_until_available
from casework.errors import Corrupt, Unavailable
from casework.journal.calls import CallState
from casework.journal.ledger import PLAIN, Summary
from casework.journal.records import MUTATING, Record
from casework.journal.rows import Claim, RunRow
from casework.runs import ownership, reports
from casework.runs.outputs import Origin
from casework.runs.ownership import Lost

logger = logging.getLogger("casework.worker")

# How long a busy run keeps its place while others wait, unless replaying it again would cost more.
_SLICE_SECONDS = 2.0
_MAX_MEMORY_ERRORS = 3

#: Told when a driver lets go of its run: with a state worth caching, and whether the run has ended.
OnRelease = Callable[["RunDriver", RunState | None, bool], None]


class Phase(IntEnum):
    #: The journal is being read: at first, and again after a commit has failed.
    LOADING = auto()
    #: Attempts are at work, or a time is awaited.
    IDLE = auto()
    #: The committer will call `take_turn`.
    SCHEDULED = auto()
    COMMITTING = auto()
    #: The run is no longer this driver's. Effects that it began still report how they end.
    RELEASED = auto()


_NEXT_PHASES = {
    Phase.LOADING: (Phase.IDLE, Phase.LOADING, Phase.RELEASED),
    Phase.IDLE: (Phase.SCHEDULED, Phase.LOADING, Phase.RELEASED),
    Phase.SCHEDULED: (Phase.COMMITTING, Phase.IDLE, Phase.LOADING, Phase.RELEASED),
    Phase.COMMITTING: (Phase.IDLE, Phase.LOADING, Phase.RELEASED),
    Phase.RELEASED: (),
}


class RunDriver:
    """Works by plain callbacks, because a run's loop cannot be drained from inside a task."""

    #: The plan that is being committed.
    _plan: Plan

    def __init__(
        self, services: WorkerServices, claim: Claim, state: RunState | None, on_release: OnRelease
    ) -> None:
        """`state` is what the worker still has in memory from when it last owned the run."""
        self.claim = claim
        self.in_flight = InFlight()
        self._services, self._loop, self._on_release = services, services.loop, on_release
        self._phase = Phase.LOADING
        self._state = state
        self._planner: Planner | None = None
        #: Whether there has been news since the last turn was planned, and whether it is mail.
        self._has_news = self._has_mail = False
        self._failed_commits = 0
        #: When its slice of the loop's time ends. `None` once it has been asked to make room.
        self.may_yield_at: float | None = math.inf
        self._alarm: asyncio.TimerHandle | None = None
        #: What the run's row says.
        self._summary = PLAIN
        self._progress: bytes | None = None
        self._preparations: Preparations | None = None

    @property
    def is_released(self) -> bool:
        return self._phase is Phase.RELEASED

    @property
    def progress(self) -> int | None:
        return self._state.ledger.progress if self._planner and self._state else None

    def yield_place(self) -> None:
        """It starts nothing more, and goes to the back of the queue once its calls have ended."""
        self.may_yield_at = None
        self.wake()

    @property
    def _name(self) -> str:
        return f"run {self.claim.run_id}"

    @property
    def _log(self) -> "logging.LoggerAdapter[logging.Logger]":
        return logging.LoggerAdapter(
            logger, {"tenant": self.claim.tenant, "run_id": self.claim.run_id}
        )

    def _enter(self, phase: Phase) -> None:
        if phase not in _NEXT_PHASES[self._phase]:
            raise RuntimeError(f"a driver cannot go from {self._phase.name} to {phase.name}")
        self._phase = phase

    def _guarded(self, step: Callable[..., None], *arguments: Any) -> None:
        if self._phase is not Phase.RELEASED:
            try:
                step(*arguments)
            except Exception as error:
                self._fail(error)

    # Loading

    def begin(self, loaded: Loaded | Exception) -> None:
        if isinstance(loaded, Exception):
            self._fail(loaded)
        else:
            self._loop.call_soon(self._guarded, self._replay, loaded)

    def _replay(self, loaded: Loaded) -> None:
        row, records, mail, has_other_code = loaded
        services = self._services
        if self._state is None:
            self._state = RunState(row, services.registry, records[0], strict=services.strict)
        elif not self._state.can_catch_up(row, records):
            raise Overruled
        began = self._loop.time()
        self._state.replay(records)
        if has_other_code and self._state.ignores_a_patch:
            self._state.problem = self._state.problem or MAY_BE_OLDER
        self.may_yield_at = self._loop.time() + max(
            _SLICE_SECONDS, 10 * (self._loop.time() - began)
        )
        self._state.end = JournalEnd(row.updated_at, row.length, row.head)
        self._planner = Planner(self.claim, self._state, self.in_flight)
        self._planner.take_mail(mail)
        self._summary, self._progress = Summary(row.doubt, row.flag, row.spent), row.progress
        unread = (message.record for message in mail)
        self.in_flight.account_for(self._state.ledger, unread, services.clock())
        self._enter(Phase.IDLE)
        self.wake()

    # Turns

    def wake(self, *, mail: bool = False) -> None:
        """Has it take a turn as soon as it can. Only a commit reads the mailbox."""
        self._has_news, self._has_mail = True, self._has_mail or mail
        if self._phase is Phase.IDLE:
            self._enter(Phase.SCHEDULED)
            self._services.committer.schedule(self)

    def take_turn(self) -> None:
        if self._phase is Phase.SCHEDULED:
            self._guarded(self._take_turn, self._planner, self._state)

    def _take_turn(self, planner: Planner, state: RunState) -> None:
        services, self._has_news = self._services, False
        handing_back = self.may_yield_at is None or services.is_stopping()
        may_start, threads = services.may_start() and not handing_back, services.threads
        plan = planner.plan(
            services.clock(), may_start=may_start, handing_back=handing_back, threads=threads.free
        )
        turn = plan.turn
        for running in plan.stops:
            running.stop()
        if services.audit and turn.leave and (parking := services.audit(state, turn)):
            turn.leave, state.problem = parking, CannotReplay(parking.problem or "")
        if plan.preparations or self._preparations:
            self._keep_preparing(plan.preparations)
        if state.instance.progress not in (None, self._progress) and not state.problem:
            turn.progress = self._progress = state.instance.progress
        has_changed = turn.progress or self._summary != turn.summary
        turn.writes_row, turn.clock = (
            bool(turn.leave or self._has_mail or has_changed),
            services.clock,
        )
        self._plan = plan
        if turn.is_empty:
            self._start_checks(plan, state)
            self._rest(planner, again=plan.more)
        else:
            self._has_mail = False
            self._enter(Phase.COMMITTING)
            threads.take(plan.threads)
            try:
                services.committer.commit(turn, self)
            except Exception as error:
                self.on_commit(error)

    def on_commit(self, outcome: CommitOutcome) -> None:
        held = self._plan.threads
        if isinstance(outcome, Exception):
            self.in_flight.take_back(self._plan, None)
            self._fail(outcome)
        elif self._phase is Phase.RELEASED:
            self.in_flight.take_back(self._plan, outcome)
        else:
            self._guarded(self._committed, self._planner, self._state, outcome)
        if held:  # those that have started have taken their own by now
            self._services.threads.give_back(held)
        if self._phase is Phase.RELEASED:
            self._report_late()

    def _committed(self, planner: Planner, state: RunState, receipt: Receipt) -> None:
        plan, turn, self._failed_commits = self._plan, self._plan.turn, 0
        for call in planner.committed(plan, receipt):
            self._start(EffectAttempt if call.kind in MUTATING else StepAttempt, call, state)
        if plan.checks:
            self._start_checks(plan, state)
        telemetry.committed(state, turn, receipt)
        if receipt.mail is not None:
            self._has_mail = True
            self._rest(planner, again=True)
            return
        if turn.summary is not self._summary:
            self._log_summary(turn.summary)
        if turn.leave is None:
            self._rest(planner, again=plan.more or not self.in_flight.running)
        elif isinstance(turn.leave, Parking):
            if turn.leave.problem and receipt.needs_repair:
                self._log.warning("%s needs repair: %s", self._name, turn.leave.problem)
            self._release(keep=state.problem is None)
        else:
            self._release(has_ended=True)

    def _log_summary(self, summary: Summary) -> None:
        if summary.doubt and summary.doubt != self._summary.doubt:
            self._log.warning("%s needs repair: %s", self._name, summary.doubt)
        if summary.flag and summary.flag != self._summary.flag:
            self._log.warning("%s: %s", self._name, summary.flag)
        self._summary = summary

    def _rest(self, planner: Planner, *, again: bool) -> None:
        self._enter(Phase.IDLE)
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        services = self._services
        if again or self.in_flight.reports or self._has_mail or self._has_news:
            self.wake()
        elif self._plan.held_back or self._plan.wants_thread:
            if self._plan.wants_thread:
                services.threads.when_free(self.wake)
            self._alarm = self._loop.call_later(services.poll_seconds, self.wake)
        elif (wake_at := planner.wake_at()) is not None:
            # Looks again soon, since the app's clock may be moved.
            seconds = min((wake_at - services.clock()) / SECOND, services.poll_seconds)
            self._alarm = self._loop.call_later(seconds, self.wake)

    # Attempts and checks

    def _start_checks(self, plan: Plan, state: RunState) -> None:
        for call in plan.checks:
            self._start(Check, call, state)

    def _start(self, cls: type[Invocation], call: CallState, state: RunState) -> None:
        request, services = state.instance.recorded[call.id], self._services
        if isinstance(request, AttemptedRequest):
            origin = Origin(self.claim.tenant, self.claim.run_id, call.id, len(call.attempts))
            about = CurrentCall(call.key(request.key), origin, services)
            span = telemetry.attempt_span(state, call, is_check=cls.is_check)
            started = cls(services, call, request, about, self._on_report, span)
            self.in_flight.running[started] = None

    def _on_report(self, source: Invocation, report: Report | None) -> None:
        """Takes the report of an attempt or a check. A check that was given up has none."""
        if source not in self.in_flight.running:
            return
        if source.over and not source.holds_locks:
            del self.in_flight.running[source]
        if report is not None:
            self.in_flight.reports.append(report)
        elif self._state:
            self._state.changed[source.call] = None
        if self._phase is Phase.RELEASED:
            self._report_late()
        else:
            self.wake()

    def stop_running(self, *, effects: bool) -> None:
        for each in list(self.in_flight.running):
            if effects or not each.is_effect:
                each.stop()
        self.wake()

    def _keep_preparing(self, wanted: Sequence[Request]) -> None:
        preparations = self._preparations or Preparations(self._services, self.claim)
        preparations.keep(wanted, self._prepared)
        self._preparations = preparations if wanted else None

    def _prepared(self, request: Request) -> None:
        if self._state:
            self._state.instance.prepared(request)
        self.wake()

    # Trouble

    def _fail(self, error: Exception) -> None:
        """The state in memory may be ahead of the journal now, so it is thrown away."""
        if self._phase is Phase.RELEASED:
            return
        self._enter(Phase.LOADING)
        self._drop_state()
        spawn = self._services.spawn
        if isinstance(error, Lost):
            self.lose()
        elif isinstance(error, Unavailable | Overruled):
            if isinstance(error, Unavailable) and not self._failed_commits:
                self._log.warning("%s cannot commit: %s; trying again", self._name, error)
            spawn(self._recover())
        elif isinstance(error, MemoryError):
            too_large = "the worker has too little memory for it: resume it on one that has more"
            is_lasting = self._failed_commits >= _MAX_MEMORY_ERRORS
            spawn(self._halt(too_large) if is_lasting else self._recover())
        elif isinstance(error, Corrupt):
            spawn(self._halt(f"the journal cannot be trusted: {error}"))
        else:
            spawn(self._halt(f"casework itself failed with {type(error).__name__}"))
            # The frames alone: messages along the chain of exceptions may quote payloads.
            self._log.error("%s: %s", self._name, "".join(traceback.format_tb(error.__traceback__)))

    async def _recover(self) -> None:
        """Takes the run again under a new generation, and replays whatever did commit."""
        services, database = self._services, self._services.database

        def reclaim(tx: Transaction) -> RunRow:
            row = ownership.reclaim(tx, self.claim)
            if row.queue not in services.registry.workflows:  # an edit has changed what it needs
                ownership.set_free(tx, row, services.clock(), died=False)
            return row

        # A commit can keep failing where a reclaim works, as on a disk that is nearly full.
        await asyncio.sleep(min(0.02 * self._failed_commits**2, 2.0))
        self._failed_commits += 1
        try:
            row = await retry_until_available(lambda: database.write(reclaim), self._name)
            if row.owner is None:
                raise Lost
            self.claim = Claim.of(row, self.claim.worker)
            read = partial(loading.load_again, self.claim)
            self.begin(await retry_until_available(lambda: database.read(read), self._name))
        except Lost:
            self.lose()
        except Exception as error:
            self._fail(error)

    async def _halt(self, problem: str) -> None:
        self._log.error("%s needs repair: %s", self._name, problem)
        halt = partial(ownership.halt, held=self.claim, problem=problem)
        try:
            await retry_until_available(lambda: self._services.database.write(halt), self._name)
        finally:
            self.lose()

    # Letting go

    def lose(self) -> None:
        """The run is another worker's now."""
        self._loop.call_soon(self._guarded, self._release)

    def abandon(self) -> list[Running]:
        """For a worker that can wait no longer. Returns what was still at work."""
        running = list(self.in_flight.running)
        self.in_flight.running.clear()
        self.in_flight.reports.clear()
        self._release()
        return running

    def _release(self, *, keep: bool = False, has_ended: bool = False) -> None:
        self._enter(Phase.RELEASED)
        if self._alarm:
            self._alarm.cancel()
        if not keep:
            self._drop_state()
        self._on_release(self, self._state, has_ended)
        self._state = self._planner = None
        if self.in_flight.running:
            self.stop_running(effects=False)
            self._services.stragglers.add(self.in_flight.running)
        self._report_late()

    def _drop_state(self) -> None:
        if self._preparations:
            self._keep_preparing([])
        if self._state is not None:
            self._loop.call_soon(self._state.instance.drop)
        self._state = self._planner = None

    def _report_late(self) -> None:
        while self.in_flight.reports:
            if isinstance(report := self.in_flight.reports.popleft(), Record):
                self._services.spawn(self._send_late(report))

    async def _send_late(self, report: Record) -> None:
        tenant, run_id = self.claim.key
        post = partial(reports.report_late, tenant=tenant, run_id=run_id, record=report)
        write = self._services.database.write
        try:
            if flag := await retry_until_available(lambda: write(post), self._name):
                self._log.warning("%s: %s", self._name, flag)
        except Corrupt as damage:
            self._log.error(
                "%s: the end of call %s cannot be recorded: %s", self._name, report.call, damage
            )
