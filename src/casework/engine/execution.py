"""A worker's tenure of one run: plan a turn, commit it, start what it allows, and again."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from casework.clock import SECOND
from casework.db import Database, Transaction
from casework.engine import attempts, loading, reporting
from casework.engine.attempts import Bench, Check, EffectAttempt, Finding, Job
from casework.engine.guard.refusals import CannotReplay
from casework.engine.loading import Loaded
from casework.engine.patience import persistently
from casework.engine.planner import Planner
from casework.engine.plans import Desk, Plan
from casework.engine.preparations import Preparations
from casework.engine.registry import Registry
from casework.engine.replica import Replica
from casework.engine.requests import FunctionRequest, Request
from casework.engine.rounds import Rounds
from casework.engine.running import CurrentCall
from casework.errors import Corrupt, Unavailable
from casework.journal.calls import CallState
from casework.journal.entries import Cause, Entry, Kind
from casework.journal.ledger import PLAIN, Standing
from casework.journal.mailbox import Letter
from casework.journal.rows import RunRow
from casework.runs import ownership, reports, turns
from casework.runs.outputs import Origin
from casework.runs.ownership import Claim, Lost
from casework.runs.turns import End, Overruled, Parking, Receipt

logger = logging.getLogger("casework.worker")

Audit = Callable[[Replica, turns.Turn], Parking | None]


@dataclass(frozen=True)
class Host:
    """The worker, as its runs see it."""

    database: Database
    registry: Registry
    bench: Bench
    rounds: Rounds
    poll_seconds: float
    stopping: Callable[[], bool]
    #: Keeps a task that the worker waits for before it stops.
    spawn: Callable[[Coroutine[Any, Any, None]], None]
    #: Told when a tenure ends, with a replica that is worth keeping for a moment.
    left: Callable[["Execution", Replica | None], None]
    #: For the test harness: whether to watch all code, and what may overrule how a run is left.
    strict: bool
    audit: Audit | None


class Execution:
    """Driven by plain callbacks, because a run's loop cannot be drained from inside a task."""

    #: The turn that is being committed, and where the journal ends if it only appends.
    _plan: Plan
    _next_end: End

    def __init__(self, host: Host, claim: Claim, replica: Replica | None) -> None:
        self.claim = claim
        self.desk = Desk()
        self._host = host
        self._loop = host.bench.loop
        self._replica = replica
        self._planner: Planner | None = None
        self._busy = True  # loading or committing
        self._over = self.has_ended = False
        self._setbacks = 0
        self._poked = False
        self._turn_scheduled = False
        self._alarm: asyncio.TimerHandle | None = None
        self._must_commit = False
        #: Whether the last turn could start nothing, and so another is owed.
        self._held_back = False
        self._standing = PLAIN
        #: Intents of a commit whose answer was lost. They were never acted on.
        self._unsent: list[Entry] = []
        self._preparations: Preparations | None = None

    @property
    def _name(self) -> str:
        return f"run {self.claim.run_id}"

    @property
    def _log(self) -> "logging.LoggerAdapter[logging.Logger]":
        return logging.LoggerAdapter(
            logger, {"tenant": self.claim.tenant, "run_id": self.claim.run_id}
        )

    def _guarded(self, step: Callable[..., None], *arguments: Any) -> None:
        if not self._over:
            try:
                step(*arguments)
            except Exception as error:
                self._fail(error)

    # Beginning

    def begin(self, loaded: Loaded | Exception) -> None:
        if isinstance(loaded, Exception):
            self._fail(loaded)
        else:
            self._loop.call_soon(self._guarded, self._replay, loaded)

    def _replay(self, loaded: Loaded) -> None:
        row, records, mail = loaded
        if self._replica is None:
            self._replica = Replica(row, self._host.registry, records[0], strict=self._host.strict)
        elif not self._replica.can_take(row, records):
            raise Overruled
        self._replica.replay(records)
        self._replica.end = End(row.updated_at, row.length, row.head)
        self._planner = Planner(self.claim, self._replica, self.desk)
        self._planner.take_mail(mail)
        self._standing = Standing(row.doubt, row.flag, row.spent)
        self._account_for_attempts(self._replica, mail)
        self._busy = False
        self.poke()

    def _account_for_attempts(self, replica: Replica, mail: list[Letter]) -> None:
        """Gives an end to each attempt that the journal shows as running, and nobody speaks for."""
        news = [*self.desk.reports, *(letter.entry for letter in mail)]
        known = {(e.call, e.facts.get("attempt")) for e in news if isinstance(e, Entry)}
        known |= {(job.call, job.number) for job in self.desk.jobs if not isinstance(job, Check)}
        for entry in replica.ledger.interrupted(self._host.bench.clock(), died=False):
            number = entry.facts["attempt"]
            if (entry.call, number) not in known:
                start = replica.ledger.calls[entry.call or 0].attempts[number - 1].start
                self.desk.reports.append(
                    _unsent(entry.call or 0, number, start.at) if start in self._unsent else entry
                )
        self._unsent = []

    # Turns

    def poke(self, *, mail: bool = False) -> None:
        self._must_commit |= mail
        self._poked = True
        if not (self._turn_scheduled or self._busy):
            self._turn_scheduled = True
            self._host.rounds.schedule(self)

    def take_turn(self) -> None:
        self._guarded(self._turn)

    def _turn(self) -> None:
        self._turn_scheduled = False
        if self._busy or self._planner is None or self._replica is None:
            return
        self._poked = False
        host = self._host
        self._held_back = not host.bench.may_start()
        plan = self._planner.plan(
            host.bench.clock(), may_start=not self._held_back, handing_back=host.stopping()
        )
        turn = plan.turn
        if host.audit and turn.leave and (parking := host.audit(self._replica, turn)):
            turn.leave, self._replica.problem = parking, CannotReplay(parking.problem or "")
        if plan.preparations or self._preparations:
            self._keep_preparing(plan.preparations)
        turn.moves_run = bool(turn.leave or self._must_commit or self._standing != turn.standing)
        if not (
            turn.entries
            or turn.intents
            or turn.consumed
            or turn.moves_run
            or turn.touches_other_rows
        ):
            self._start_checks(plan)
            self._rest(again=plan.more)
            return
        self._busy, self._must_commit, turn.end = True, False, self._replica.end
        self._plan = plan
        if turn.touches_other_rows:
            self._commit_alone(plan)
        elif turn.only_appends:
            self._next_end = host.rounds.append(turn, self)
        else:
            host.rounds.move(turn, self)

    def _commit_alone(self, plan: Plan) -> None:
        def answered(future: asyncio.Future[Receipt]) -> None:
            error = future.exception()
            self.hear(error if isinstance(error, Exception) else future.result())

        self._host.database.write(lambda tx: turns.commit(tx, plan.turn)).add_done_callback(
            answered
        )

    def hear(self, answer: Receipt | Exception | bool | None) -> None:
        plan = self._plan
        if answer is True:
            answer = Receipt(self._next_end, True, (), None)
        if isinstance(answer, Exception) or self._over:
            self.desk.reports.extendleft(reversed(plan.reports))
            self._unsent = [*plan.turn.intents, *plan.applications]
        if self._over:
            if isinstance(answer, Receipt) and answer.started:
                self.desk.reports += (_unsent(*each, plan.turn.now) for each in plan.attempts())
                self.desk.reports += (
                    _unsent(entry.call or 0, entry.facts["number"], entry.at)
                    for entry in answer.results
                    if entry.kind is Kind.ATTEMPTED
                )
            self._report_late()
        elif isinstance(answer, Exception):
            self._fail(answer)
        elif not answer:
            self._guarded(self._commit_alone, plan)
        else:
            self._guarded(self._committed, plan, answer)

    def _committed(self, plan: Plan, receipt: Receipt) -> None:
        replica, turn = self._replica, plan.turn
        if replica is None or self._planner is None:
            return
        replica.end, self._setbacks = receipt.end, 0
        only_attempts = receipt.started and not plan.applications
        if receipt.started:
            for entry, request in zip(turn.intents, plan.requests, strict=True):
                replica.apply(entry, request)
                call = replica.ledger.calls[entry.call or 0]
                if call.attempts:
                    self._start(attempts.ATTEMPTS[call.kind], call)
                else:
                    only_attempts = False
        for entry in receipt.results:
            replica.apply(entry)
            if entry.kind is Kind.ATTEMPTED:
                call = replica.ledger.calls[entry.call or 0]
                self._start(attempts.ATTEMPTS[call.kind], call)
        if plan.checks:
            self._start_checks(plan)
        reporting.committed(replica, turn, receipt.results, left=receipt.mail is None)
        self._busy = False
        if receipt.mail is not None:
            self._planner.take_mail(receipt.mail)
            self._must_commit = True
            self._rest(again=True)
            return
        if turn.standing is not self._standing:
            self._log_standing(turn.standing)
        if turn.leave is not None:
            if isinstance(turn.leave, Parking) and turn.leave.problem:
                self._log.warning("%s needs repair: %s", self._name, turn.leave.problem)
            self.has_ended = not isinstance(turn.leave, Parking)
            self._leave(keep=isinstance(turn.leave, Parking) and replica.problem is None)
        else:
            self._rest(again=plan.more or not only_attempts or not self.desk.jobs)

    def _log_standing(self, standing: Standing) -> None:
        doubt, flag, _ = standing
        if doubt and doubt != self._standing.doubt:
            self._log.warning("%s needs repair: %s", self._name, doubt)
        if flag and flag != self._standing.flag:
            self._log.warning("%s: %s", self._name, flag)
        self._standing = standing

    def _rest(self, *, again: bool) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        host = self._host
        if again or self.desk.reports or self._must_commit or self._poked:
            self.poke()
        elif self._held_back:
            self._alarm = self._loop.call_later(host.poll_seconds, self.poke)
        elif self._planner and (wake_at := self._planner.wake_at()) is not None:
            # Looks again soon, since the app's clock may be moved.
            seconds = min((wake_at - host.bench.clock()) / SECOND, host.poll_seconds)
            self._alarm = self._loop.call_later(seconds, self.poke)

    # Jobs

    def _start_checks(self, plan: Plan) -> None:
        """Only once the doubt is on record, where an operator can see it and rule on it."""
        for call in plan.checks:
            self._start(Check, call)

    def _start(self, job: type[Job], call: CallState) -> None:
        request = self._replica.instance.recorded[call.id] if self._replica else None
        if self._replica and isinstance(request, FunctionRequest):
            claim, host = self.claim, self._host
            origin = Origin(claim.tenant, claim.run_id, call.id, len(call.attempts))
            about = CurrentCall(call.key(request.key), origin, host.registry, host.bench.office)
            span = reporting.attempt_span(self._replica, call, is_check=job is Check)
            self.desk.jobs[job(host.bench, call, request, about, self._heard, span)] = None

    def _keep_preparing(self, wanted: Sequence[Request]) -> None:
        host = self._host
        preparations = self._preparations or Preparations(host.database, host.bench, self.claim)
        preparations.keep(wanted, self._prepared)
        self._preparations = preparations if wanted else None

    def _prepared(self, request: Request) -> None:
        if self._replica:
            self._replica.instance.prepared(request)
        self.poke()

    def _heard(self, job: Job, news: Entry | Finding | None) -> None:
        if job not in self.desk.jobs:
            return
        if job.over:
            del self.desk.jobs[job]
        if news is not None:
            self.desk.reports.append(news)
        elif self._replica:
            self._replica.changed[job.call] = None
        if self._over:
            self._report_late()
        else:
            self.poke()

    def stop_jobs(self, *, effects: bool) -> None:
        for job in list(self.desk.jobs):
            if effects or not isinstance(job, EffectAttempt):
                job.stop()
        self.poke()

    # Trouble

    def _fail(self, error: Exception) -> None:
        self._busy = True
        self._drop_replica()
        if isinstance(error, Lost):
            self.lose()
        elif isinstance(error, Unavailable | Overruled):
            if isinstance(error, Unavailable) and not self._setbacks:
                self._log.warning("%s cannot commit: %s; trying again", self._name, error)
            self._host.spawn(self._recover())
        elif isinstance(error, Corrupt):
            self._host.spawn(self._halt(f"the journal cannot be trusted: {error}"))
        else:
            self._host.spawn(self._halt(f"casework itself failed with {type(error).__name__}"))
            # The frames alone: messages along the chain of exceptions may quote payloads.
            self._log.error("%s: %s", self._name, "".join(traceback.format_tb(error.__traceback__)))

    async def _recover(self) -> None:
        """Takes the run again under a new generation, and replays whatever did commit."""
        database = self._host.database

        def reclaim(tx: Transaction) -> RunRow:
            row = ownership.reclaim(tx, self.claim)
            if row.queue not in self._host.registry.workflows:  # an edit has changed what it needs
                ownership.set_free(tx, row, self._host.bench.clock(), died=False)
            return row

        # A commit can keep failing where a reclaim works, as on a disk that is nearly full.
        await asyncio.sleep(min(0.02 * self._setbacks**2, 2.0))
        self._setbacks += 1
        try:
            row = await persistently(lambda: database.write(reclaim), self._name)
            if row.owner is None:
                raise Lost
            self.claim = Claim.of(row, self.claim.worker)
            read = partial(loading.load_again, self.claim)
            self.begin(await persistently(lambda: database.read(read), self._name))
        except Lost:
            self.lose()
        except Exception as error:
            self._fail(error)

    async def _halt(self, problem: str) -> None:
        self._log.error("%s needs repair: %s", self._name, problem)
        try:
            await persistently(
                lambda: self._host.database.write(
                    lambda tx: ownership.halt(tx, self.claim, problem)
                ),
                self._name,
            )
        finally:
            self.lose()

    def lose(self) -> None:
        """The run is another's now. All that is left is to say how the effects begun here ended."""
        self._loop.call_soon(self._guarded, partial(self._leave, keep=False))

    def abandon(self) -> None:
        """The worker has waited as long as it may, and must leave no task behind."""
        self.desk.jobs.clear()
        self.desk.reports.clear()
        self._leave(keep=False)

    def _leave(self, *, keep: bool) -> None:
        self._over = self._busy = True
        if self._alarm:
            self._alarm.cancel()
        if not keep:
            self._drop_replica()
        self._host.left(self, self._replica)
        self._replica = self._planner = None
        self.stop_jobs(effects=False)
        self.hand_over_effects()
        self._report_late()

    def hand_over_effects(self) -> None:
        for job in self.desk.jobs:
            if isinstance(job, EffectAttempt):
                self._host.bench.stragglers.add(job)

    def _drop_replica(self) -> None:
        if self._preparations:
            self._keep_preparing([])
        if self._replica is not None:
            self._loop.call_soon(self._replica.instance.drop)
        self._replica = self._planner = None

    def _report_late(self) -> None:
        while self.desk.reports:
            report = self.desk.reports.popleft()
            if isinstance(report, Entry):
                self._host.spawn(self._send_late(report))

    async def _send_late(self, report: Entry) -> None:
        claim, database = self.claim, self._host.database
        try:
            flag = await persistently(
                lambda: database.write(
                    lambda tx: reports.report_late(tx, claim.tenant, claim.run_id, report)
                ),
                self._name,
            )
        except Corrupt as damage:
            self._log.error(
                "%s: the end of call %s cannot be recorded: %s", self._name, report.call, damage
            )
        else:
            if flag:
                self._log.warning("%s: %s", self._name, flag)


def _unsent(call: int, number: int, at: int) -> Entry:
    return Entry(Kind.MISSED, at, call, {"attempt": number, "cause": Cause.UNSENT})
