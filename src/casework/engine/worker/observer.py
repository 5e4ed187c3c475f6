"""Calls `observe` for the jobs of operations. No run is loaded or owned for that."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from casework import codec
from casework.clock import SECOND, from_duration
from casework.codec import failures
from casework.engine.definitions.operations import Observation, OperationDefinition
from casework.engine.worker.current import CurrentCall, current
from casework.engine.worker.invoking import ThreadOutcome, invoke
from casework.engine.worker.services import WorkerServices, retry_until_available, start_task
from casework.errors import CallFailed, Invalid
from casework.journal.records import Observed, Seen
from casework.runs import operations, reports
from casework.runs.operations import Job
from casework.runs.outputs import Origin

_LOOKS_AT_ONCE = 100


class _ThreadHolder:
    thread: Future[ThreadOutcome] | None = None

    def on_start(self, thread: Future[ThreadOutcome] | None) -> None:
        self.thread = thread

    def on_thread_end(self) -> None:
        self.thread = None


class Observer:
    def __init__(self, services: WorkerServices) -> None:
        self._services, self._registry = services, services.registry
        self._database = services.database
        self.looks: dict[tuple[str, str, int], asyncio.Task[None]] = {}
        self._next: dict[tuple[str, str, int], Job] = {}
        #: How often it has set out to take jobs. The test harness waits for this to stand still.
        self.takes = 0
        self._is_taking, self._one_at_a_time = False, asyncio.Lock()

    @property
    def known(self) -> dict[str, OperationDefinition]:
        calls = self._registry.calls.items()
        return {name: each for name, each in calls if isinstance(each, OperationDefinition)}

    @property
    def is_busy(self) -> bool:
        return bool(self.looks) or self._is_taking

    async def start_due(self) -> None:
        async with self._one_at_a_time:
            try:
                await self._start_due()
            finally:
                self._is_taking = False

    async def _start_due(self) -> None:
        known, now, room = self.known, self._services.clock(), _LOOKS_AT_ONCE - len(self.looks)
        if not (known and room):
            return
        first = await self._database.read(lambda tx: operations.next_look(tx, known))
        if first is None or first > now:
            return
        self.takes, self._is_taking = self.takes + 1, True
        every = {name: definition.every for name, definition in known.items()}
        for job in await self._database.write(lambda tx: operations.take_due(tx, every, now, room)):
            self._begin(job)

    def _begin(self, job: Job) -> None:
        if job[:3] in self.looks:  # it has been put off all the same, so it must not be dropped
            self._next[job[:3]] = job
            return
        work = self._look(job, self.known[job.name])
        self.looks[job[:3]] = task = start_task(
            work, self._services.context.copy(), self._services.loop
        )
        task.add_done_callback(partial(self._ended, job))

    def _ended(self, job: Job, task: asyncio.Task[None]) -> None:
        del self.looks[job[:3]]
        following = self._next.pop(job[:3], None)
        if following and not task.cancelled():
            self._begin(following)

    def stop(self) -> None:
        for task in self.looks.values():
            task.cancel()

    async def _look(self, job: Job, definition: OperationDefinition) -> None:
        name, services = f"the job of call {job.call} of run {job.run_id}", self._services
        content = codec.parse(job.content, name)
        origin = Origin(*job[:3], job.attempt)
        about = CurrentCall(content["key"], origin, services)
        current.set(about)
        try:
            receipt = codec.adopt(content["receipt"], definition.returns, "the receipt")
            seen = await self._observe(job, definition, receipt)
            record, look_at = self._news(job, definition, seen)
        except Exception as error:
            failure = failures.capture(error)
            record = Observed(services.clock(), job.call, failure, state=Seen.ERROR, job=job.job)
            look_at = None
        if about._spent:
            record.spent = str(about._spent)
        about._once_stored((stored := asyncio.Event()).set)
        await stored.wait()
        await retry_until_available(
            lambda: self._database.write(lambda tx: reports.report_look(tx, job, record, look_at)),
            name,
        )

    async def _observe(self, job: Job, definition: OperationDefinition, receipt: Any) -> Any:
        refusal = None
        if job.cancel:
            try:
                await self._invoke(definition, definition.cancel, receipt)
            except Exception as error:  # as many systems do for a job that has ended
                refusal = error
        seen = await self._invoke(definition, definition.observe, receipt)
        if not isinstance(seen, Observation):
            raise Invalid(f"observe must return an Observation, not {type(seen).__name__}")
        if refusal and seen.state in (Seen.RUNNING, Seen.PAUSED):
            raise refusal
        return seen

    async def _invoke(
        self, definition: OperationDefinition, function: Callable[..., Any], receipt: Any
    ) -> Any:
        call, seconds = partial(function, receipt), (definition.timeout or 0) / SECOND
        threads, is_async = self._services.threads, inspect.iscoroutinefunction(function)
        if not is_async:
            await threads.wait_and_take()
        listener = _ThreadHolder()
        try:
            async with asyncio.timeout(seconds):
                return await invoke(definition.name, call, is_async, threads, listener)
        finally:
            if not is_async:
                threads.give_back_after(listener.thread, overdue=True)

    def _news(
        self, job: Job, definition: OperationDefinition, seen: Observation[Any]
    ) -> tuple[Observed, int | None]:
        """The record of what was seen, and when to look again."""
        now, state, reason = self._services.clock(), Seen(seen.state), str(seen.reason)
        record = Observed(now, job.call, state=state, job=job.job)
        failure = CallFailed(f"{job.name} failed: {reason}", name=job.name, reason=reason)
        if state is Seen.SUCCEEDED:
            what = f"the result of {job.name}"
            result = definition.gives.conform(seen.result, what)
            record.body = codec.store(result, definition.gives, what)
        elif state is Seen.UNKNOWN:
            record.why = "nobody can tell what became of its job"
            told = codec.parse(failures.capture(failure), job.name)
            record.body = codec.dump(told | {"schema": definition.gives.json_schema()})
        elif state not in (Seen.RUNNING, Seen.PAUSED):
            record.body = failures.capture(failure)
        if state is Seen.RETRYABLE:
            record.due = now + definition.wait(job.job - 1, None, in_doubt=False)
        if seen.after is None:
            return record, now + definition.every
        return record, now + from_duration(seen.after, "after", allow_zero=False)
