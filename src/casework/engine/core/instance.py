"""Workflow code on its loop. Records go in, one at a time, and requests come out."""

import asyncio
import contextvars
import inspect
import logging
from collections import OrderedDict, defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import chain, islice
from types import MethodType
from typing import Any

from casework import codec
from casework.codec import failures
from casework.engine.core import requests
from casework.engine.core.requests import Identity, NameLost, Request, current_label
from casework.engine.core.turns import Ending
from casework.engine.definitions.registry import Registry
from casework.engine.guard import scan, watch
from casework.engine.guard.refusals import CannotReplay, Guard
from casework.engine.loop import internals
from casework.engine.loop.event_loop import RunLoop, Spinning
from casework.engine.loop.tasks import RunFuture, RunTask
from casework.errors import Invalid
from casework.journal.calls import CallState, CallStatus
from casework.journal.ledger import Ledger
from casework.journal.records import (
    MUTATING,
    Called,
    Checks,
    Ended,
    Failed,
    Noted,
    Record,
    Requested,
    Started,
)
from casework.journal.rows import RunRow, RunStatus

logger = logging.getLogger("casework.worker")

_DROP_PASSES = 10
# Tasks that swallowed every cancellation. Collecting one would run its `finally` outside its loop.
_survivors: list[RunTask] = []

# A `partial` of one argument, in one object for the garbage collector instead of three.
_bind = MethodType

Queue = OrderedDict[Request, None]


class Restarting(BaseException):
    """Unwinds a workflow that has called `ctx.restart`. `except Exception` lets it pass."""

    def __init__(self, start_successor: Callable[[Any, RunRow, int], str]) -> None:
        self.start_successor = start_successor


class WorkflowInstance:
    """One execution of a workflow function, from the top, on a loop of its own."""

    def __init__(
        self, row: RunRow, registry: Registry, start: Started, ledger: Ledger, *, strict: bool
    ) -> None:
        self.run_id, self.tenant, self.case_id = row.id, row.tenant, start.case
        self.workflow = registry.workflows[row.queue]
        self.queue, self.started_by, self.ledger = row.queue, row.started_by, ledger
        self.registry = registry
        self._start = codec.parse(start.body, f"run {row.id}")
        self._keyed = blake2b(key=bytes.fromhex(self._start["secret"]), digest_size=40)
        seed = int.from_bytes(self.derive("tasks")[:7])
        self.guard = Guard(row.id, self.workflow.package)
        self.loop = RunLoop(self.guard, seed, self._arm, self)  # type: ignore[abstract]
        self._strict = self._watched = strict
        self.replaying = False
        #: Whether nothing that the code does from here on can have been recorded.
        self.past_journal = True
        #: Requests with no record yet, oldest first: those that run a function, and the others.
        self.unstarted_functions: Queue = OrderedDict()
        self.unstarted_others: Queue = OrderedDict()
        #: Those that have slow work to do before they can join the others.
        self.unprepared: Queue = OrderedDict()
        #: Requests that have a record and await its outcome, by the number of the call.
        self.recorded: dict[int, Request] = {}
        #: Recorded requests that the code has cancelled, or would like to.
        self.unwanted: list[Request] = []
        self.patches: dict[str, bool] = {}
        self.asked_patches: set[str] = set()
        self.new_patches: list[str] = []
        #: Calls of effects that have been made and not yet awaited, by the place of each.
        self.unawaited: dict[scan.CallSite, Coroutine[Any, Any, Any]] = {}
        #: During a replay: the recorded calls that were made under no `once` name, by function.
        self.unnamed: dict[str, deque[Called]] = defaultdict(deque)
        #: The `once` calls whose names are to be settled, each with the effect made under it.
        self.names_to_settle: list[tuple[int, CallState | None]] = []
        self.new_chunks: list[bytes] = []
        self.progress: bytes | None = None
        #: Handlers of updates by name, the one at work, and updates that a replay has met early.
        self.handlers: dict[str, Any] = {}
        self.handling: RunTask | None = None
        self._updates: list[Requested] = []
        self.notes: list[Noted] = []
        self.on_note: Callable[[Noted], None] | None = None
        self._unmatched: dict[Identity, Queue] = defaultdict(OrderedDict)
        self._occurrences: dict[Identity, int] = {}
        self._main: RunTask | None = None
        #: How many requests the code has made.
        self._made = 0
        self._cancelled = False

    @property
    def dropped(self) -> bool:
        return self.guard.dropped

    def derive(self, *parts: object) -> bytes:
        """Bytes that are the same in every replay, and that nobody can guess: for keys and ids."""
        keyed = self._keyed.copy()
        keyed.update("\0".join(map(str, parts)).encode())
        return keyed.digest()

    # What workflow code calls

    def call(self, request: Request) -> Awaitable[Any]:
        return request.detour(self) if request.detour else self.make(request)

    def emit(self, chunk: bytes) -> None:
        if self.past_journal:
            self.new_chunks.append(chunk)

    async def make(self, request: Request) -> Any:
        value, error = await self._submit(request)
        if error is not None:
            raise error
        return value

    def _arm(self, delay: int) -> RunFuture:
        return self._submit(self.registry.context_class._timer(delay))

    def _submit(self, request: Request) -> RunFuture:
        """Queues the request, and returns the future that its outcome will resolve."""
        request.future = future = self.loop.bare_future()
        if self.dropped:
            return future  # suspends rather than raises, which a loop could catch for ever
        task = asyncio.current_task(self.loop)
        if request.shields and not isinstance(task, RunTask):
            raise Invalid(f"{request.name} must be awaited in a task from asyncio.create_task")
        request.task = task if isinstance(task, RunTask) else None
        request.run_id, request.made_at = self.run_id, self.loop.now
        request.branch = (request.task.branch if request.task else self.loop.branch()).number
        request.order = self._made = self._made + 1
        future.on_cancel = _bind(self._cancelled_by_code, request)
        if (label := current_label.get()) is not None:
            request.label = label
            request.identity = requests.identity(request.kind, request.name, request.digest, label)
        self.loop.failures.note_handled()
        self._enqueue(request)
        return future

    def _enqueue(self, request: Request) -> None:
        self._queue_of(request)[request] = None
        self._unmatched[request.identity][request] = None

    def _queue_of(self, request: Request) -> Queue:
        if request.prepare:
            return self.unprepared
        return self.unstarted_functions if request.attempted else self.unstarted_others

    def prepared(self, request: Request) -> None:
        if request in self.unprepared:
            del self.unprepared[request]
            request.prepare = None
            self.unstarted_others[request] = None

    def _cancelled_by_code(self, request: Request) -> None:
        if request.call is None:
            self._unqueue(request)
            self.names_to_settle += [(request.once, None)] if request.once else []
        else:
            self.unwanted.append(request)

    def _unqueue(self, request: Request) -> None:
        del self._queue_of(request)[request]
        alike = self._unmatched[request.identity]
        del alike[request]
        if not alike:
            del self._unmatched[request.identity]

    def patched(self, name: str) -> bool:
        self.asked_patches.add(name)
        if self.guard.refusal:
            return self.patches.get(name, True)
        if name not in self.patches:
            self.patches[name] = self.past_journal
            if self.past_journal:
                self.new_patches.append(name)
        return self.patches[name]

    # Giving requests their records

    def payload(self, request: Request, earlier: dict[Identity, int]) -> bytes:
        """A new call's payload. `earlier` carries the count on over calls that share a commit."""
        identity = request.identity
        occurrence = earlier.get(identity, self._occurrences.get(identity, 0))
        request.token = self.derive(*identity, occurrence)
        earlier[identity] = occurrence + 1
        payload = {"digest": request.digest, **request.payload()}
        if len(self._unmatched[identity]) > 1:
            payload["branch"] = request.branch
        return codec.dump(payload)

    def match(self, call: CallState, *, optional: bool) -> Request | None:
        """The earliest request like the recorded call, preferring one from the same task."""
        made = codec.parse(call.made.body, call)
        label = call.made.label
        identity = requests.identity(call.kind, call.name, made["digest"], label)
        if not (alike := self._unmatched.get(identity) or self._recognise(identity, label, made)):
            if optional:  # its token is spent all the same
                self._occurrences[identity] = self._occurrences.get(identity, 0) + 1
                return None
            raise self._divergence(call, made)
        request = next(iter(alike))
        if "branch" in made:
            request = next((each for each in alike if each.branch == made["branch"]), request)
        request.token = self.derive(*identity, self._occurrences.get(identity, 0))
        if call.made.once:  # the effect may have lost its `once=` since
            request.once_key = made["key"]
        return request

    def _recognise(self, wanted: Identity, label: str | None, made: dict[str, Any]) -> Queue | None:
        """Gives the recorded identity, and so its key, to a request that differs by a factory."""
        for identity, alike in self._unmatched.items():
            first = next(iter(alike))
            if identity[:2] == wanted[:2] and first.label == label and first.was_recorded_as(made):
                request = next((each for each in alike if each.branch == made.get("branch")), first)
                self._unqueue(request)
                request.digest, request.identity = made["digest"], wanted
                self._enqueue(request)
                return self._unmatched[wanted]
        return None

    def bind(self, request: Request, call: CallState) -> None:
        self._unqueue(request)
        self._occurrences[request.identity] = self._occurrences.get(request.identity, 0) + 1
        request.call, self.recorded[call.id] = call.id, request
        if request.attempted:
            request.shields = call.kind in MUTATING  # as it was when it first ran
        if request.shields and request.task:
            request.task.shield = _bind(self.unwanted.append, request)

    def reissue(self, call: CallState, now: int, *, adopt: bool) -> None:
        """After a retry: the code still awaits the call, and it is to be recorded anew."""
        request = self.recorded.pop(call.id, None)
        if request is None or request.future.done():
            return
        if request.detour:  # its name was settled when the run failed
            self._deliver(request, (None, NameLost()))
            return
        request.call, request.adopts, request.once_key = None, call if adopt else None, None
        if call.ending and call.outcome is CallStatus.CANCELLED:  # it keeps the time it had left
            request.made_at += max(now - call.ending.at, 0)
        else:
            request.made_at = max(self.loop.now, now)
        self._enqueue(request)
        if request.shields and request.task:
            request.task.shield = None
            request.task.release()

    def _divergence(self, call: CallState, made: dict[str, Any]) -> CannotReplay:
        def instead() -> Iterator[Request]:
            return islice(
                chain(self.unstarted_functions, self.unstarted_others, self.unprepared), 3
            )

        nothing = "no new call"
        if self._main and self._main.done() and not self._main.cancelled():
            error = self._main.exception()
            nothing = (
                f"no call: it raises {type(error).__name__}" if error else "no call: it returns"
            )
        names = ", ".join(request.name for request in instead()) or nothing
        shown = (
            ", ".join(requests.show(r.name, r.arguments, r.digest) for r in instead()) or nothing
        )
        recorded = requests.show(call.name, made.get("arguments"), made["digest"])
        return CannotReplay(
            f"the code has diverged from the journal at {call}, and now makes {names}",
            f"recorded {recorded}, now {shown}. Restore the code, or use ctx.patched, and resume",
        )

    # What records do to the code

    def misfit(self) -> CannotReplay | None:
        try:
            self.workflow.arguments(self._start["input"])
        except Invalid as misfit:
            return CannotReplay("the run's input no longer fits its annotation", str(misfit))
        return None

    def begin(self, at: int) -> None:
        if self.ledger.checks is Checks.ALL:
            self._watched |= self.workflow.must_be_watched(self.registry.context_class)
        try:
            arguments = self.workflow.arguments(self._start["input"])
        except Invalid as misfit:
            raise self.misfit() or misfit from None
        coroutine = self.workflow.function(self.registry.context_class(self), *arguments)
        self._main = self.loop.create_task(coroutine, context=contextvars.Context())
        self._main.add_done_callback(self._wind_down)
        self.advance(at)

    def finish(self, call: CallState, ending: Record, at: int) -> None:
        if (request := self.recorded.pop(call.id, None)) is None:
            return  # it was made after a failure that has since been retried
        task = request.task if request.shields else None
        request.future.on_cancel = None  # a cycle would leave each call to the garbage collector
        if request.future.done():
            return
        if task:
            task.shield = None
        given_up = call.outcome is CallStatus.CANCELLED
        if task and task.owed and (given_up or _is_cancelled_child(ending)):
            task.release()
        elif given_up:
            raise CannotReplay(f"the code has diverged: it still awaits {call}, which it had left")
        else:
            try:
                outcome = request.outcome(call, ending)
            except Invalid as misfit:
                raise CannotReplay(
                    f"the outcome of {call} cannot be rebuilt", str(misfit)
                ) from None
            if outcome[1] is not None:
                self.loop.failures.note(outcome[1], call.id)
            self._deliver(request, outcome)
        self.advance(at)

    def _deliver(self, request: Request, outcome: requests.Outcome) -> None:
        request.future.on_cancel = None
        request.future.set_result(outcome)
        if request.shields and (task := request.task):
            task.shield = None
            if task.owed:
                self.loop.call_soon(task.release)  # after it has run on to its next await

    def note(self, record: Noted, at: int) -> None:
        self.notes.append(record)
        if self.on_note:
            self.loop.call_soon(self.on_note, record, context=contextvars.Context())
            self.advance(at)

    def update(self, record: Requested, at: int) -> None:
        self._updates.append(record)
        self._handle_next()
        self.advance(at)

    def _handle_next(self, ended: object = None) -> None:
        if ended:
            self.handling = None
        if self.handling is None and self._updates and not self.dropped:
            work = self.registry.context_class._handle(self, self._updates.pop(0))
            self.handling = self.loop.create_task(work, context=contextvars.Context())
            self.handling.add_done_callback(self._handle_next)
        elif ended and self._main and self._main.done():
            self._wind_down(self._main)

    @property
    def takes_update(self) -> bool:
        return self.handling is None and self._main is not None and not self._main.done()

    def cancel(self, at: int) -> None:
        if self._main and not self._cancelled:
            if self.handling:
                self.handling.cancel()
            self._cancelled = self._main.cancel()
            self.advance(at)

    def advance(self, at: int) -> None:
        self.loop.now = max(self.loop.now, at)
        guard, checks = self.guard, self.ledger.checks
        guard.checks_all = checks is Checks.ALL
        guard.checks_io = checks is not Checks.NONE or self.past_journal or self._strict
        try:
            if self._watched and checks is Checks.ALL:
                with watch.watching(guard):
                    self._drain()
            else:
                self._drain()
        except Spinning:
            spins = CannotReplay("the workflow loops without ever awaiting a call")
            guard.refusal = guard.refusal or spins
        if guard.refusal:
            self.new_chunks.clear()
            self.names_to_settle[:] = [each for each in self.names_to_settle if each[1]]
            self.unwanted.clear()  # the code gave them up on its way out; mended, it may want them
            raise guard.refusal

    def _drain(self) -> None:
        self.loop.drain()
        if self.handling and self.idle and self._main and self._main.done():
            self.handling.cancel()  # it awaits something that only the workflow could have done
            self.loop.drain()
        while self._main and self._main.done() and not self.loop.tasks:
            if not self.loop.close_generators():
                break
            self.loop.drain()

    def _refuse_unawaited(self, main: asyncio.Future[Any]) -> None:
        """On the way out of a failure, code may well leave calls that it had lined up."""
        if main.cancelled() or self._cancelled or self.ledger.checks is not Checks.ALL:
            return
        if (error := internals.unretrieved_error(main)) and not _restart_in(error):
            return
        left = {task.get_coro(): task for task in self.loop.tasks}
        for site, coroutine in self.unawaited.items():
            if task := left.get(coroutine):
                unstarted = chain(self.unstarted_functions, self.unstarted_others)
                forgotten = not task.cancelling() and any(r.task is task for r in unstarted)
            elif site.cancellations < self.loop.cancellations:
                forgotten = False  # it may have been handed to a task that never got to it
            else:
                forgotten = inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED
            if forgotten:
                self.guard.refusal = self.guard.refusal or site.never_awaited()

    def _wind_down(self, main: asyncio.Future[Any]) -> None:
        """Like `asyncio.run`, but a task that is already cleaning up is left to finish."""
        if self.handling:
            return
        if self.unawaited:
            self._refuse_unawaited(main)
        for task in list(self.loop.tasks):
            if not task.cancelling():
                task.cancel()

    # Where the code stands

    @property
    def idle(self) -> bool:
        return not (
            self.recorded or self.unstarted_functions or self.unstarted_others or self.unprepared
        )

    @property
    def done(self) -> bool:
        return bool(self._main and self._main.done() and (self.idle or not self.loop.tasks))

    def ending(self) -> Ending:
        main, cancelled = self._main, Ending(Ended(status=RunStatus.CANCELLED))
        if main is None or not main.done():
            return cancelled
        felt_cancel = self._cancelled and not main.owed
        try:
            result = main.result()
            if felt_cancel:
                return cancelled
            body = codec.store(result, self.workflow.returns, f"the result of {self.workflow.name}")
            return Ending(Ended(body=body, status=RunStatus.COMPLETED))
        except BaseException as error:
            if self._cancelled and isinstance(error, asyncio.CancelledError):
                return cancelled
            if restart := _restart_in(error):
                completed = Ended(body=b"null", status=RunStatus.COMPLETED)
                restarted = Ending(completed, restart.start_successor)
                return cancelled if self.ledger.cancelling else restarted
            since, failed, timeout = self.loop.failures.origin_of(error)
            record = Ended(body=failures.capture(error), status=RunStatus.FAILED)
            record.since, record.failed, record.timeout = since, failed, timeout
            return Ending(record)

    def drop(self) -> None:
        """Frees the code's memory without making any call. From a plain callback only."""
        self.guard.dropped = True
        for _ in range(_DROP_PASSES):
            tasks = list(self.loop.tasks)
            if not tasks and not self.loop.close_generators():
                break
            for task in tasks:
                task.shield = None
            for task in tasks:
                task.release()
                task.cancel()
            with suppress(Spinning):
                self.loop.drain(max_rounds=1000)
        for coroutine in self.unawaited.values():
            if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                coroutine.close()
        if self.loop.tasks:
            _survivors.extend(self.loop.tasks)
            logger.warning(
                "run %s: %d task(s) swallowed every cancellation, and stay in memory",
                self.run_id,
                len(self.loop.tasks),
            )
        else:
            self.loop.close()
            self._main = self.on_note = None
            self.handlers.clear()


def _is_cancelled_child(ending: Record) -> bool:
    return isinstance(ending, Failed) and ending.status == RunStatus.CANCELLED


def _restart_in(error: BaseException) -> Restarting | None:
    """A task group wraps it. Beside a real error, the run has failed."""
    if isinstance(error, BaseExceptionGroup):
        restarts = [_restart_in(member) for member in error.exceptions]
        return restarts[0] if all(restarts) else None
    return error if isinstance(error, Restarting) else None
