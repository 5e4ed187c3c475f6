"""A fresh store, a worker, and a clock that stands still."""

import asyncio
import contextvars
import inspect
import os
import tempfile
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from casework.api.app import App
from casework.clock import (
    SECOND,
    Duration,
    SimulatedClock,
    check_when,
    from_datetime,
    system_clock,
    to_datetime,
)
from casework.engine.definitions.functions import CallDefinition
from casework.engine.worker.invoking import invoke
from casework.engine.worker.stepped import PATIENCE_SECONDS, SteppedWorker
from casework.errors import Invalid, TimedOut
from casework.testing.replaying import Replayer


@asynccontextmanager
async def harness(
    app: App,
    *,
    at: datetime | None = None,
    db: str | os.PathLike[str] | None = None,
    replay: bool = True,
) -> AsyncIterator["Harness"]:
    """Gives the app a temporary store, a worker, and a clock that stands still, for `async with`.

    All of it is put back when the block ends, and so is every mock. A crash that was asked for and
    never happened then gives a warning, since the test may not test what it says.

    Args:
        app: The app to test.
        at: Where the clock stands. By default now.
        db: A database to use in place of a temporary SQLite file. It is not emptied.
        replay: Whether to replay each run in a fresh instance whenever it waits or ends, as a
            restart would. A run whose replay goes another way needs repair.

    Yields:
        The controls: move the clock, mock a call, crash the worker.

    Raises:
        Invalid: When the block ends, if a replay went another way.
    """
    async with AsyncExitStack() as undo:
        core = app._core
        undo.callback(vars(core).update, dict(vars(core)))
        if db is None:
            db = str(Path(undo.enter_context(tempfile.TemporaryDirectory())) / "casework.db")
            core.keys = core.keys and f"{db}-keys"  # never the real key store
        test = Harness(app, system_clock() if at is None else from_datetime(at, "at"), undo)
        core.use(os.fspath(db))
        core.clock = SimulatedClock(lambda: test._now)
        test._replayer = Replayer() if replay else None
        undo.push_async_callback(core.database.close)
        # Entered once, since the worker that follows a crash starts in another task.
        registry = app._registry
        state = await undo.enter_async_context(registry.lifespan())
        undo.callback(setattr, registry, "lifespan", registry.lifespan)
        registry.lifespan = partial(nullcontext, state)
        await test._start_worker()
        undo.push_async_callback(test._stop_worker)
        yield test
        test._warn_of_missed_crashes()
        if test._replayer and test._replayer.failures:
            raise Invalid(test._replayer.failures[0])


class Harness:
    """What `harness` yields."""

    def __init__(self, app: App, now: int, undo: AsyncExitStack) -> None:
        self._app, self._now, self._undo = app, now, undo
        self._context = contextvars.copy_context()
        self._replayer: Replayer | None = None
        self._restart: asyncio.Task[None] | None = None
        self._crashes: dict[tuple[str, str], int] = {}
        self._fakes: dict[str, Callable[..., Any]] = {}

    @property
    def now(self) -> datetime:
        """The time on the stopped clock."""
        return to_datetime(self._now)

    def mock(
        self,
        function: Callable[..., Any],
        fake: Callable[..., Any],
        *,
        check: Callable[..., Any] | None = None,
        observe: Callable[..., Any] | None = None,
        cancel: Callable[..., Any] | None = None,
    ) -> None:
        """Runs a fake in place of a step, an effect or an operation's `submit`.

        Args:
            function: What to replace. Its options, such as `retries` and `fails_on`, still hold.
            fake: A `def` or an `async def` with the same parameters.
            check: Replaces its check, which otherwise runs for real.
            observe: Replaces an operation's `observe`.
            cancel: Replaces an operation's `cancel`.

        Raises:
            NotFound: The function is not one of the app's.
            Invalid: `observe` or `cancel` is given for what is no operation.
        """
        definition = self._intercept(function)
        self._fakes[definition.name] = fake
        for name, other in {"check": check, "observe": observe, "cancel": cancel}.items():
            if other is None:
                continue
            if not hasattr(definition, name):
                raise Invalid(f"{definition.name} is no operation, and has no {name}")
            self._undo.callback(setattr, definition, name, getattr(definition, name))
            setattr(definition, name, other)

    def crash(
        self, *, after: Callable[..., Any] | None = None, before: Callable[..., Any] | None = None
    ) -> None:
        """Kills the worker once, at the next call of a function. A new worker takes over.

        Args:
            after: Dies after this function has run, and before its outcome is recorded.
            before: Dies after this one's intent is recorded, and before it runs.

        Raises:
            Invalid: Both or neither are given.
            NotFound: The function is not one of the app's.
        """
        if (after is None) == (before is None):
            raise Invalid("give either after= or before=")
        for moment, function in (("after", after), ("before", before)):
            if function is not None:
                point = (moment, self._intercept(function).name)
                self._crashes[point] = self._crashes.get(point, 0) + 1

    async def idle(self) -> None:
        """Returns when nothing can move without more time, an event or a person.

        Raises:
            TimedOut: A step or an effect is still at work after 30 real seconds.
        """
        await self._next_due()

    async def advance(self, to_or_by: datetime | Duration, /) -> None:
        """Moves the clock, stopping wherever something is due. Returns when nothing can move.

        Args:
            to_or_by: An instant, or a duration from now.

        Raises:
            Invalid: The clock would go back.
            TimedOut: A step or an effect is still at work after 30 real seconds.
        """
        target = check_when(to_or_by, "the time to advance")(self._now)
        if target < self._now:
            raise Invalid("the clock cannot go back")
        while (due := await self._next_due()) is not None and due <= target:
            self._now = due
        self._now = target

    async def _next_due(self) -> int | None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while True:
                    await self._restarted()
                    worker, restart = self._worker, self._restart
                    due = await worker.next_due()
                    if self._restart is restart:
                        return due
        except TimeoutError:
            problem = f"a step or effect is still at work after {PATIENCE_SECONDS} real seconds"
            raise TimedOut(problem) from None

    def _intercept(self, function: Callable[..., Any]) -> CallDefinition:
        definition = self._app._registry.call(function)
        name = definition.name
        if name not in self._fakes:
            self._fakes[name] = definition.body

            async def body(*args: Any, **kwargs: Any) -> Any:
                await self._crash_if_asked("before", name)
                fake = self._fakes[name]
                try:
                    call = partial(fake, *args, **kwargs)
                    return await invoke(name, call, inspect.iscoroutinefunction(fake))
                finally:
                    await self._crash_if_asked("after", name)

            self._undo.callback(definition.use_body, definition.body)
            definition.use_body(body)
        return definition

    async def _crash_if_asked(self, moment: str, name: str) -> None:
        if self._crashes.get((moment, name)) and not self._worker.is_stopping:
            self._crashes[moment, name] -= 1
            self._worker.die()
            self._restart = asyncio.create_task(
                self._replace_worker(), context=self._context.copy()
            )
            await asyncio.Future()  # never goes on: its task has just been cancelled

    async def _replace_worker(self) -> None:
        await self._worker.__aexit__()
        await self._start_worker()

    async def _start_worker(self) -> None:
        core = self._app._core
        worker = SteppedWorker(
            core.database,
            self._app._registry,
            core.clock,
            concurrency=100,
            lease=60 * SECOND,
            grace=0,
            threads=32,
            discover=self._app._prepare_worker,
            chores=self._app._chores(),
            strict=True,
            audit=self._replayer.audit if self._replayer else None,
        )
        self._worker = await worker.__aenter__()

    async def _restarted(self) -> None:
        awaited = None
        while (restart := self._restart) and restart is not awaited:  # the next may crash too
            await asyncio.shield(awaited := restart)

    def _warn_of_missed_crashes(self) -> None:
        if missed := [" ".join(point) for point, left in self._crashes.items() if left]:
            problem = f"the crash {missed[0]} never happened: no run got that far"
            warnings.warn(problem, RuntimeWarning, stacklevel=4)  # at the user's `async with`

    async def _stop_worker(self) -> None:
        await self._restarted()
        await self._worker.__aexit__()
