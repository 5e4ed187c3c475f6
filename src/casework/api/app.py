"""`App`: a database, the functions registered for it, and the parts that work on it."""

from __future__ import annotations

import copy
import inspect
import os
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from datetime import datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from casework.api import blocking
from casework.api.decorators import Decorators
from casework.clock import (
    Clock,
    Duration,
    SimulatedClock,
    from_datetime,
    from_duration,
    system_clock,
    to_datetime,
)
from casework.db import Database, Transaction
from casework.db.database import Keys
from casework.engine.context import Context, load_parts
from casework.engine.definitions.registry import Registry
from casework.engine.guard import io
from casework.engine.loop.event_loop import running_run_loop
from casework.errors import Invalid
from casework.extras import needs
from casework.memory.embedding import Embed
from casework.memory.words import DEFAULT_LANGUAGE
from casework.names import check_count, check_name, check_optional_name

# Every module that defines a workflow imports this one, so the rest is imported where it is used.
if TYPE_CHECKING:
    from casework.access.service import Tokens
    from casework.batches.service import Batches
    from casework.cases.deadlines.service import Deadlines
    from casework.engine.checking import CheckReport
    from casework.engine.worker.current import CurrentCall
    from casework.engine.worker.worker import Chore, Worker
    from casework.erasure.memories import Memories
    from casework.erasure.records import Erasure
    from casework.erasure.service import Cases, Erasures, Events, Runs
    from casework.feed.service import Feed
    from casework.graphs.service import Graphs
    from casework.inbox.service import Inbox
    from casework.runs.results import Results
    from casework.runs.schedule_service import Schedules
    from casework.runs.service import RunHandle
    from casework.runs.starting import Launch, StartOptions
    from casework.session import AppSession, Scope, UnitOfWork
    from casework.tasks.service import Tasks
    from casework.upkeep.service import Upkeep

T = TypeVar("T")
Given = TypeVar("Given")
Hook = TypeVar("Hook", bound=Callable[[Any], Iterator[Any]])

_UPKEEP_SECONDS = 60
_TRIGGER_SECONDS = 0.25


def _results_of(database: Database) -> Results:
    from casework.runs.results import Results

    return Results(database)


def _pin_graph(name: str, tx: Transaction, scope: Scope) -> Any:
    from casework.graphs import launching

    return launching.pin(tx, scope, name)


def _launch_graph(registry: Registry, pinned: Any, input: Any) -> Launch:
    from casework.graphs import launching

    return launching.launch(registry, pinned, input)


def _bulk_writer(session: AppSession) -> Callable[..., Awaitable[Any]] | None:
    """Not every unit of work can share its transaction with others."""
    if session.unit_of_work is None:
        return session.database.write_in_bulk
    return getattr(session.unit_of_work, "commit_in_bulk", None)


class _Core:
    """What an app shares with its views for other tenants, and what a test harness swaps."""

    def __init__(self, url: str, clock: Clock, identity: str | None, keys: str | None) -> None:
        self.clock, self.identity, self.keys = clock, identity, keys
        self.workers: weakref.WeakSet[Worker] = weakref.WeakSet()
        self.use(url)

    def use(self, url: str) -> None:
        keys = Keys(self.keys, self._repeat_erasures) if self.keys else None
        self.database = Database(url, self._mark_as_copy, keys)
        self._results = cache(partial(_results_of, self.database))

    @property
    def results(self) -> Results:
        return self._results()

    def _repeat_erasures(self, tx: Transaction, destroyed: list[bytes]) -> None:
        from casework.erasure import restoring

        restoring.repeat_erasures(tx, destroyed, self.clock())

    def _mark_as_copy(self, tx: Transaction, why: str) -> None:
        from casework.upkeep import adopting

        adopting.mark_noticed(tx, why, self.clock())


class App(Decorators):
    """Connects on first use, and works from any thread or event loop, and after a fork.

    Args:
        db: A path, `sqlite:///path` or `postgresql://...`. It defaults to `$CASEWORK_DB`, and
            then to `./casework.db`.
        keys: The key store, as a path or `postgresql://...`, with which all content is encrypted.
            It defaults to `$CASEWORK_KEYS`, and needs the extra `encryption`.
        tenant: For whom the app acts.
        clock: Returns the time, as an aware `datetime`.
        embed: Turns text into a vector, for recall by meaning.
        language: Whose word endings a recall by words ignores, such as `"german"`. With `None`,
            words stay whole.
        identity: The recipient that Trust Task documents must name.
        lifespan: Gives, for the app, an async context manager that each worker enters. What it
            yields, such as clients and pools, is `current_call().state`.

    Raises:
        Invalid: An argument is malformed, or there is no stemmer for the language.
    """

    _registry: Registry

    def __init__(
        self,
        db: str | os.PathLike[str] | None = None,
        *,
        keys: str | os.PathLike[str] | None = None,
        tenant: str = "default",
        clock: Callable[[], datetime] | None = None,
        embed: Embed | None = None,
        language: str | None = DEFAULT_LANGUAGE,
        identity: str | None = None,
        lifespan: Callable[[Self], AbstractAsyncContextManager[Any]] | None = None,
    ) -> None:
        url = os.environ.get("CASEWORK_DB") or "casework.db" if db is None else os.fspath(db)
        if embed is not None and not callable(embed):
            raise Invalid("embed must be a function from text to a list of numbers")
        self._registry = Registry(Context, embed, language)
        self._registry.pin_graph = _pin_graph
        self._registry.launch_graph = partial(_launch_graph, self._registry)
        if lifespan is not None:
            if inspect.isasyncgenfunction(lifespan):
                lifespan = asynccontextmanager(lifespan)
            self._registry.lifespan = partial(lifespan, self)
        self._tenant = check_name(tenant, "the tenant")
        self._follows_calls = True
        self._unit_of_work: UnitOfWork | None = None
        key_store = os.environ.get("CASEWORK_KEYS") if keys is None else os.fspath(keys)
        if keys == "":
            raise Invalid("keys must name a key store, or be None")
        self._core = _Core(
            url, system_clock, check_optional_name(identity, "the identity"), key_store
        )
        if clock is not None:
            self._core.clock = lambda: from_datetime(clock(), "the time from the app's clock")
        if getattr(clock, "_is_simulated", False):  # casework's own tests, and its conformance kit
            self._core.clock = SimulatedClock(self._core.clock)

    def _use(self, url: str) -> None:
        """Points the app at another database. The command line does so for `--db`."""
        self._core.use(url)

    @property
    def _database(self) -> Database:
        return self._core.database

    @property
    def tenant(self) -> str:
        """For whom the app acts. Inside a call, that is the run's tenant."""
        call = self._own_call() if self._follows_calls else None
        return call.tenant if call else self._tenant

    def _own_call(self) -> CurrentCall | None:
        """The step or effect that this is used inside, if it is one of this app's."""
        from casework.engine.worker.current import current

        call = current.get()
        return call if call and call._services.registry is self._registry else None

    def for_tenant(self, name: str) -> Self:
        """Gives the same app, acting for another tenant.

        Args:
            name: The tenant's name. It needs no setting up.

        Returns:
            An app that shares this one's functions and connections.
        """
        other = copy.copy(self)
        other._tenant, other._follows_calls = check_name(name, "the tenant"), False
        return other

    def _within(self, unit_of_work: UnitOfWork | None) -> Self:
        """The same app, whose writes all commit through this unit of work."""
        other = copy.copy(self)
        other._unit_of_work = unit_of_work
        return other

    def _acting_tenant(self) -> str:
        if running_run_loop():
            advice = "use ctx (such as ctx.events or ctx.child), or move this into a step"
            raise io.refuse("uses app", advice)
        return self.tenant

    def _calling_run(self) -> str | None:
        call = self._own_call()
        return call.run_id if call and call.tenant == self.tenant else None

    @property
    def _session(self) -> AppSession:
        from casework.session import AppSession

        return AppSession(
            self._database,
            self._acting_tenant,
            self._core.clock,
            self._calling_run,
            self._unit_of_work,
            () if self._unit_of_work else self._registry.vetoes,
        )

    @property
    def runs(self) -> Runs:
        """Reads, steers and repairs runs."""
        from casework.erasure.service import Runs

        return Runs(self._session, self._registry, self._core.results)

    @property
    def schedules(self) -> Schedules:
        """Lists, pauses and triggers what `app.schedule` has declared."""
        from casework.runs.schedule_service import Schedules

        return Schedules(self._session, self._registry.schedules, self.runs)

    @property
    def events(self) -> Events:
        """Sends events to runs, and looks after those that nobody claimed."""
        from casework.erasure.service import Events

        return Events(self._session)

    @property
    def cases(self) -> Cases:
        """The matters that runs, tasks and deadlines belong to."""
        from casework.erasure.service import Cases

        return Cases(self._session)

    @property
    def deadlines(self) -> Deadlines:
        """The deadlines of cases."""
        from casework.cases.deadlines.service import Deadlines

        return Deadlines(self._session)

    @property
    def batches(self) -> Batches:
        """Runs one workflow for each of many items."""
        from casework.batches.service import Batches

        return Batches(self._session, self._registry)

    @property
    def tasks(self) -> Tasks:
        """The questions that wait for a person's decision."""
        from casework.tasks.service import Tasks

        return Tasks(self._session)

    @property
    def memory(self) -> Memories:
        """What is remembered about subjects."""
        from casework.erasure.memories import Memories

        return Memories(self._session, self._registry.embed, self._registry.language)

    @property
    def feed(self) -> Feed:
        """The tenant's changes, in one order."""
        from casework.feed.service import Feed

        return Feed(self._session)

    @property
    def erasures(self) -> Erasures:
        """The receipts of erasures, and legal holds."""
        from casework.erasure.service import Erasures

        return Erasures(self._session)

    @property
    def graphs(self) -> Graphs:
        """Workflows written as data. It needs the extra `graphs`."""
        with needs("graphs", "working with graphs"):
            from casework.graphs.service import Graphs
        return Graphs(self._session, self._registry, self._launch)

    @property
    def inbox(self) -> Inbox:
        """Accepts each request only once."""
        from casework.inbox.service import Inbox

        return Inbox(self._session, self._registry, self.runs, self._core.identity)

    @property
    def tokens(self) -> Tokens:
        """Who may use the HTTP API and the console."""
        from casework.access.service import Tokens

        return Tokens(self._session)

    @property
    def db(self) -> Upkeep:
        """Backs up, migrates, prunes and examines the store."""
        from casework.upkeep.service import Upkeep

        return Upkeep(self._session)

    async def erase_subject(
        self,
        subject: str,
        *,
        cancel_live: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> Erasure:
        """Erases all that is about a subject, and the copies that other runs hold.

        A live run that only holds a copy is left to end. The erasure then stays `open`, and a
        worker finishes it.

        Args:
            subject: Whom to erase, as given in `subject=`.
            cancel_live: Cancels the subject's own live runs, in place of refusing. Those that have
                not ended soon after keep the erasure open too.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The receipt.

        Raises:
            Outstanding: One of the subject's own runs is still live. Nothing was erased.
            OnHold: A legal hold covers something that it would touch. Nothing was erased.
        """
        from casework.erasure.service import erase_subject
        from casework.runs.audit import Attribution

        self._acting_tenant()  # refuses workflow code
        check_name(subject, "the subject")
        attribution = Attribution.of(by, reason)
        for chore in self._registry.chores:  # or what waits in an outbox would arrive afterwards
            await chore()
        return await erase_subject(
            self._session, self._core.results, subject, attribution, cancel_live=cancel_live
        )

    @overload
    async def start(
        self,
        workflow: Callable[[Context], Coroutine[Any, Any, T]],
        input: None = None,
        **options: Unpack[StartOptions],
    ) -> RunHandle[T]: ...
    @overload
    async def start(
        self,
        workflow: Callable[[Context, Given], Coroutine[Any, Any, T]],
        input: Given,
        **options: Unpack[StartOptions],
    ) -> RunHandle[T]: ...
    @overload
    async def start(
        self,
        workflow: str,
        input: Any = None,
        **options: Unpack[StartOptions],
    ) -> RunHandle[Any]: ...
    async def start(
        self,
        workflow: Callable[..., Any] | str,
        input: Any = None,
        **options: Unpack[StartOptions],
    ) -> RunHandle[Any]:
        """Stores a new run, and returns at once. A worker does the work.

        Args:
            workflow: The workflow, its name, or the name of a published graph.
            input: Its input, if it takes one.
            key: Names the business fact, such as an invoice's number. Starting again with the same
                key and input gives the same run, for good.
            exclusive: A name that only one of the tenant's live runs may have.
            replace: Cancels the run that has that name, and goes next.
            case: The id of a case to attach the run to, in place of the workflow's own `case=`.
            subject: Whom the run is about, so that erasing that subject reaches it.
            label: Text to search for the run by.
            tags: Up to 20 names with a text each, to find the run by. Its children and restarts
                inherit them.
            priority: A higher number starts first. The default is 0.
            limits: Bounds what the run may spend and do.
            by: Who starts it. That person cannot approve its effects.

        Returns:
            A handle, whose `result()` waits for the run to end.

        Raises:
            Invalid: The input does not fit the workflow's annotation. Nothing was stored.
            NotFound: There is no such workflow or case.
            Conflict: The key belongs to a run with another workflow or input, or another live run
                has the exclusive name.
        """
        launch = None
        if isinstance(workflow, str) and not self._registry.has(workflow):
            from casework.graphs import launching

            launch = await launching.by_name(self._session, self._registry, workflow, input)
        self._acting_tenant()
        return await self._launch(
            launch or self._registry.workflow(workflow).launch(input), **options
        )

    async def _launch(self, launch: Launch, **options: Unpack[StartOptions]) -> RunHandle[Any]:
        from casework.runs import starting
        from casework.runs.service import RunHandle

        session = self._session
        session.vet("start")
        start = starting.Start.of(session.scope(), launch, **options)
        with starting.traced(start):
            if start.is_plain and (in_bulk := _bulk_writer(session)):
                started = await in_bulk(starting.start_all, start)
            else:
                started = await session.commit(lambda tx: starting.start_one(tx, start))
        return RunHandle(started.id, started.created, start.scope.tenant, self.runs)

    def around(self, hook: Hook) -> Hook:
        """Marks a generator that wraps each attempt and check, in the thread or task that runs it.

        It takes the `current_call()` and yields once. The function's exception is raised at the
        `yield`. The hook cannot change the outcome: what it raises after that is only logged.

        Args:
            hook: A plain `def` with one `yield`.

        Returns:
            The hook, unchanged.

        Raises:
            Invalid: It is no such generator.
        """
        is_generator: bool = inspect.isgeneratorfunction(hook)
        if not is_generator:
            raise Invalid("around takes a plain `def` that yields once, as it also runs in threads")
        self._registry.around.append(contextmanager(hook))
        return hook

    def schedule(
        self,
        workflow: Callable[..., Any] | str,
        cron: str,
        *,
        tz: str | ZoneInfo,
        missed: Literal["latest", "all", "none"] = "latest",
        overlap: Literal["skip", "allow"] = "skip",
        seconds: bool = False,
    ) -> None:
        """Has workers start one run for each slot of a cron expression, with its instant as input.

        Args:
            workflow: The function, or the name of the highest version that a worker has.
            cron: Five fields (minute, hour, day, month, weekday), or a name such as `@daily`.
            tz: The time zone whose clocks it goes by.
            missed: Which slots to start after downtime.
            overlap: Whether to start a slot while the last run is still live.
            seconds: Whether `cron` has six fields, of which the first is the second.

        Raises:
            Invalid: An argument is malformed, or the workflow's input cannot be an instant.
            NotFound: The app has no such workflow.
        """
        from casework.runs.schedules import Schedule

        name, launch = self._registry.workflow(workflow).name, partial(self._launch_for, workflow)
        schedule = Schedule.of(
            self._tenant, name, cron, tz, missed, overlap, launch, seconds=seconds
        )
        launch(to_datetime(0).astimezone(schedule.zone))  # refuses an input that is no instant
        self._registry.schedules.append(schedule)

    def on(self, kind: str, workflow: Callable[..., Any] | str) -> None:
        """Has workers start one run for each of the tenant's changes of a kind, with it as input.

        It counts from when a worker first has it, and misses nothing after that. It skips the
        changes of runs that it started itself, and of their children and tasks.

        Args:
            kind: A kind of the feed, such as `"run.failed"`.
            workflow: The function, or the name of the highest version that a worker has. It takes
                a `Change`, or no input.

        Raises:
            Invalid: The feed has no such kind, or the workflow's input cannot be a `Change`.
            NotFound: The app has no such workflow.
        """
        from casework.feed.records import Change, check_kind
        from casework.runs import triggers

        definition = self._registry.workflow(workflow)
        name, launch = definition.name, partial(self._launch_for, workflow)
        trigger = triggers.Trigger(self._tenant, check_kind(kind), name, launch)
        if definition.parameter:
            sample = Change(1, kind, "id", to_datetime(0))
            definition.shape(definition.parameter.name).conform(sample, f"the input of {name}")
        self._registry.triggers[trigger.tenant, trigger.name] = trigger

    def _launch_for(self, workflow: Callable[..., Any] | str, occasion: Any) -> Launch:
        """A slot or a change is the input, if the workflow takes one."""
        definition = self._registry.workflow(workflow)
        return definition.launch(occasion if definition.parameter else None)

    async def check(self, *, progress: Callable[[int, int], None] | None = None) -> CheckReport:
        """Replays every tenant's live runs against this code, read-only, as before a deploy.

        Args:
            progress: Hears how much is done, of how much.

        Returns:
            A report that is true if this code can carry on all of them.
        """
        from casework.engine import checking

        self._acting_tenant()
        await self._discover()
        return await checking.check(self._database, self._registry, progress or (lambda *_: None))

    async def _discover(self) -> None:
        from casework.graphs import launching

        await launching.serve_known(self._database, self._registry)

    async def _prepare_worker(self) -> None:
        from casework.runs import triggers

        await self._discover()
        await triggers.enrol(self._database, [*self._registry.triggers.values()])

    def _chores(self) -> dict[Chore, float]:
        """What a test's worker does too."""
        from casework.runs import triggers

        async def fire() -> None:
            wanted = [*self._registry.triggers.values()]
            await triggers.fire(self._database, wanted, self._core.clock)

        return {fire: _TRIGGER_SECONDS}

    def worker(
        self,
        *,
        concurrency: int = 100,
        lease: Duration = 15,
        grace: Duration = 60,
        threads: int = 32,
        retain: Duration | None = None,
    ) -> Worker:
        """Makes a worker, which executes runs while its `async with` block lasts.

        Args:
            concurrency: The most runs in progress at once. A waiting run takes no place.
            lease: How long it may be silent before other workers take its runs over.
            grace: How long effects in flight have to finish when the block ends. The default is
                an effect's default `timeout`.
            threads: The most `def` steps, effects, checks and `observe` calls at once.
            retain: Prunes what ended longer ago than this. By default all is kept.

        Returns:
            The worker, not yet started.
        """
        from casework.engine.worker.worker import Worker
        from casework.inbox import expiry

        load_parts()  # now, and not while the first run waits
        database, clock = self._database, self._core.clock
        chores = self._chores() | {partial(expiry.sweep, database, clock): _UPKEEP_SECONDS}
        chores |= self._registry.chores
        if retain is not None:
            from casework.upkeep.pruning import prune_all_tenants

            age = from_duration(retain, "retain")
            chores[partial(prune_all_tenants, database, clock, age)] = _UPKEEP_SECONDS
        self._acting_tenant()
        worker = Worker(
            self._database,
            self._registry,
            self._core.clock,
            concurrency=check_count(concurrency, "concurrency", 1, 100_000),
            lease=from_duration(lease, "lease", allow_zero=False),
            grace=from_duration(grace, "grace"),
            threads=check_count(threads, "threads", 1, 100_000),
            discover=self._prepare_worker,
            chores=chores,
        )
        self._core.workers.add(worker)
        return worker

    def _worker_trouble(self) -> str | None:
        """What is wrong with a worker of this process, of those whose block is under way."""
        at_work = [w for w in self._core.workers if hasattr(w, "_poller") and not w._stopping]
        return next(filter(None, (each.health() for each in at_work)), None)

    def sync(self, awaitable: Awaitable[T]) -> T:
        """Waits for any of the app's calls from blocking code, such as a Django view.

        It works from any thread, after a fork, under gevent, and where a loop is running already,
        as in a notebook.

        Args:
            awaitable: What you would await, such as `app.start(payout, "DE89")`.

        Returns:
            Its result. What it raises is raised here.
        """
        return blocking.wait(awaitable)

    async def close(self) -> None:
        """Closes the app's connections and threads. They open again on the next use."""
        await self._database.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
