"""The environment of one check: its own tenants, connections, workflows and workers.

The database may be in use, so the kit and its other users must not meet. The kit's workflows
have names that nobody else's worker knows. Its workers keep real time and do no chores: no sweep
and no takeover. Its deadlines and tasks are due in the far future, which only its own `at=` reach.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from casework.api.app import App
from casework.db import Database
from casework.engine.worker.worker import Worker
from casework.errors import Invalid
from casework.runs.service import RunHandle

T = TypeVar("T")

RACERS = 8
ROUNDS = 10
TICK = timedelta(microseconds=1)


def day(number: float) -> datetime:
    """An instant that no real worker's clock has reached."""
    return datetime(2200, 1, 1, tzinfo=UTC) + timedelta(days=number)


async def together(*work: Awaitable[T]) -> list[T]:
    """Like `gather`, but when it raises nothing is left running."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def race(attempts: Iterable[Awaitable[T]], *refusals: type[Exception]) -> list[T | None]:
    """Each attempt's answer, or `None` for one that lost with one of the refusals."""

    async def answer(attempt: Awaitable[T]) -> T | None:
        try:
            return await attempt
        except refusals:
            return None

    return await together(*map(answer, attempts))


async def to_its_end(work: Awaitable[object]) -> None:
    """Holds a cancellation, such as Ctrl-C, back until the work is done."""
    task, cancellation = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    task.result()
    if cancellation:
        raise cancellation


class Environment:
    def __init__(self, connect: Callable[[], App], database: Database, tenant: str) -> None:
        self.database, self.tenant, self.other_tenant = database, tenant, f"{tenant}-other"
        self._connect = connect
        self._apps: list[App] = []
        self._definitions: list[Callable[[App], object]] = []
        self._workflows: set[str] = set()
        self._numbers = itertools.count()

    @property
    def app(self) -> App:
        return self._apps[0] if self._apps else self._add_app()

    @property
    def neighbour(self) -> App:
        """The same app for a second tenant."""
        return self.app.for_tenant(self.other_tenant)

    def _add_app(self) -> App:
        self._apps.append(app := self._connect().for_tenant(self.tenant))
        for define in self._definitions:
            define(app)
        return app

    async def racers(self, count: int = RACERS) -> list[App]:
        """Apps on separate connections, which are open already so that a race starts level."""
        while len(self._apps) < count:
            self._add_app()
        await together(*(app.tasks.backlog() for app in self._apps[:count]))
        return self._apps[:count]

    def define(
        self, build: Callable[[App], Callable[..., Coroutine[Any, Any, Any]]], **options: Any
    ) -> str:
        """Names the workflow that `build` returns. It gets each app, to register steps on."""
        name = f"{self.tenant}.{next(self._numbers)}"
        self._workflows.add(name)
        self._definitions.append(lambda app: app.workflow(name=name, **options)(build(app)))
        for app in self._apps:
            self._definitions[-1](app)
        return name

    def workflow(self, body: Callable[..., Coroutine[Any, Any, Any]]) -> str:
        """A decorator for a workflow without steps. It leaves the name to start it by."""
        return self.define(lambda _: body)

    @asynccontextmanager
    async def working(self, *apps: App, concurrency: int = 100) -> AsyncIterator[None]:
        """A worker on each of the apps, or on the first."""
        ready, stop = asyncio.Event(), asyncio.Event()

        # In a task of its own: a worker that is cancelled as it starts or stops leaves a row.
        async def work() -> None:
            try:
                async with AsyncExitStack() as stack:
                    for app in apps or [self.app]:
                        await stack.enter_async_context(self._worker(app, concurrency))
                    ready.set()
                    await stop.wait()
            finally:
                ready.set()

        workers = asyncio.create_task(work())
        try:
            await ready.wait()
            if workers.done():
                workers.result()
            yield
        finally:
            stop.set()
            await to_its_end(workers)

    def _worker(self, app: App, concurrency: int) -> Worker:
        worker = app.worker(concurrency=concurrency, lease=60, grace=1)
        if isinstance(worker, Worker):
            if worker._registry.workflows.keys() - self._workflows:
                raise Invalid("connect must give a new app that has no workflows")
            worker._does_chores = False
        return worker

    async def waiting(self, workflow: str, input: Any = None) -> RunHandle[Any]:
        """Starts a run, and returns once it waits."""
        run = await self.app.start(workflow, input)
        await self.reaches(run, "waiting")
        return run

    async def reaches(self, run: RunHandle[Any], *statuses: str) -> None:
        while (found := await self.app.runs.get(run.id)).status not in statuses:
            if found.status in ("completed", "failed", "cancelled", "needs_repair"):
                raise Invalid(f"a run is {found.status} ({found.reason}), not {statuses[0]}")
            await asyncio.sleep(0.005)

    async def case(self, **keys: str) -> str:
        return (await self.app.cases.open("claim", keys)).case.id

    async def damage(self, table: str, change: str, where: str = "1 = 1", *values: Any) -> None:
        """Updates rows of this check's tenant behind the app's back."""
        sql = f"UPDATE {table} SET {change} WHERE {where} AND tenant = ?"
        await self.database.write(lambda tx: tx.execute(sql, *values, self.tenant))

    async def close(self) -> None:
        await together(*(app.close() for app in self._apps))
