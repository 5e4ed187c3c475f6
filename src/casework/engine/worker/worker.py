"""A worker: claims runs that are due, keeps its lease, and takes over from those that are gone."""

import asyncio
import contextvars
import logging
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping, Set
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from typing import Any, Self

from casework.clock import SECOND, Clock, SimulatedClock, system_clock
from casework.db import Database, Transaction
from casework.engine.core.state import RunState
from casework.engine.definitions import fingerprint
from casework.engine.definitions.registry import Registry
from casework.engine.guard import io
from casework.engine.loop import selftest
from casework.engine.worker import lease, offspring
from casework.engine.worker.cache import RunCache
from casework.engine.worker.committer import Committer
from casework.engine.worker.driver import RunDriver
from casework.engine.worker.invoking import Threads, Timeouts
from casework.engine.worker.lease import Lease
from casework.engine.worker.loading import Loaded, load_all
from casework.engine.worker.observer import Observer
from casework.engine.worker.services import Audit, WorkerServices, start_task
from casework.engine.worker.stragglers import Stragglers
from casework.engine.worker.sweeps import CopyMonitor, Sweeper
from casework.engine.worker.watchdog import Watchdog
from casework.errors import CaseworkError, Invalid, Unavailable
from casework.journal import chain
from casework.journal.rows import SUSPECT_AFTER, WORK, Claim, Deaths, RunKey
from casework.runs import claiming, ownership, quarantine
from casework.runs.claiming import Queue
from casework.runs.operations import LOOK

logger = logging.getLogger("casework.worker")

_POLL_SECONDS = 0.25
_MOVABLE_CLOCK_POLL_SECONDS = 0.02
_TAKEOVER_SECONDS = 0.5
_SCRUB_SECONDS = 1.0
_COPY_CHECK_SECONDS = 1.0
_QUARANTINE_SECONDS = 1.0
# How long a worker waits for its other runs to leave before it tries a suspect all the same, and
# how long that then has the worker to itself, doubled with each further death.
_TRIAL_SECONDS = 10.0
# Both for a prime suspect, which would take other runs with it, and that would prove nothing.
_CLEARING_SECONDS = 300.0
_SIGN_OFF_SECONDS = 5.0

Chore = Callable[[], Awaitable[object]]
ClaimRule = Callable[[Transaction, claiming.Request], claiming.Claimed]


class Worker:
    """Runs work in the background, for all tenants, while its `async with` block lasts."""

    def __init__(
        self,
        database: Database,
        registry: Registry,
        clock: Clock,
        *,
        concurrency: int,
        lease: int,
        grace: int,
        threads: int,
        discover: Chore,
        chores: Mapping[Chore, float],
        strict: bool = False,
        audit: Audit | None = None,
    ) -> None:
        """`discover` finds queues that no code names. `chores` come each with its interval."""
        self._discover, self._further_chores = discover, chores
        self._last_tenant = ""
        self._jobs_due = asyncio.Event()
        self._database, self._registry, self._clock = database, registry, clock
        self._concurrency, self._lease_duration, self._grace = concurrency, lease, grace
        self._poll_seconds = _POLL_SECONDS if clock is system_clock else _MOVABLE_CLOCK_POLL_SECONDS
        self._most_threads = threads
        self._used = False
        self._stopping = False
        self._drivers: dict[RunDriver, None] = {}
        # Those that have left their run with an effect still running.
        self._lingering: weakref.WeakSet[RunDriver] = weakref.WeakSet()
        self._background: set[asyncio.Task[None]] = set()
        self._advertised: int | None = None
        #: Whether the last look found stranded runs to try, and since when it has found suspects.
        self._has_stranded = self._has_prime_suspect = False
        self._suspects_since: float | None = None
        #: The suspect that is being tried alone, how far it had got, and when its time is up.
        self._trial: tuple[RunDriver, int, float] | None = None
        self._may_have_orphans = False
        self._may_have_backlog = True
        self._wake = asyncio.Event()
        self._sweeper = Sweeper(database, clock, registry)
        self._does_chores = True  # not for the conformance kit, which must touch no other tenant
        self._stragglers = Stragglers(database)
        self._strict, self._audit = strict, audit
        self._died = False  # only ever in a test's simulated crash

    async def __aenter__(self) -> Self:
        if self._used:
            raise Invalid("a worker runs once: call app.worker() again for another")
        self._used = True
        io.install()
        offspring.install()
        await selftest.require_working_asyncio()
        async with AsyncExitStack() as entered:
            self._state = await entered.enter_async_context(self._registry.lifespan())
            await self._start()
            self._lifespan = entered.pop_all()
        return self

    async def _start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._cache = RunCache()
        self._threads = Threads(self._most_threads)
        self._context = contextvars.copy_context()
        if self._does_chores:
            await self._discover()
            await self._sweeper.keep_schedules()  # so that they count from before the block begins
        self._committer, self._timeouts = Committer(self._database), Timeouts()
        self._watchdog = Watchdog(
            self._database, self._clock, lambda: self._lease.worker, self._run_of
        )
        try:
            await self._take_lease()
        except BaseException:
            self._watchdog.close()
            raise
        if not self._registry.workflows:
            logger.warning("this worker has no workflow: unless it is for graphs, import them")
        self._observer = Observer(self._services)
        self._resources = ExitStack()
        self._resources.enter_context(self._database.listening(self._heard))
        self._poller = start_task(self._poll_for_ever(), self._context.copy(), self._loop)
        takeover_seconds = min(_TAKEOVER_SECONDS, self._lease_duration / SECOND / 2)
        chores = {
            self._take_over: takeover_seconds,
            self._look_at_quarantine: _QUARANTINE_SECONDS,
            CopyMonitor(self._database).look: _COPY_CHECK_SECONDS,
            self._sweeper.sweep: 2 * self._poll_seconds,
            self._sweeper.scrub: _SCRUB_SECONDS,
            self._sweeper.keep_schedules: self._poll_seconds,
            self._discover: 2 * self._poll_seconds,
            **self._further_chores,
        }
        wanted = chores.items() if self._does_chores else ()
        self._chores = [asyncio.create_task(_repeat(*chore)) for chore in wanted]
        self._chores.append(asyncio.create_task(_repeat(self._observe, 0)))

    async def _take_lease(self) -> None:
        def on_dismissed() -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._wake.set)

        def is_stalled() -> bool:
            is_held_up = self._watchdog.is_stalled or bool(self._database.trouble())
            return is_held_up and not self._stopping

        new = Lease(self._database, self._lease_duration, on_dismissed, is_stalled)
        self._database.vouch_as(new.worker)
        await new.take()
        self._lease, self._advertised = new, None
        self._services = WorkerServices(
            database=self._database,
            registry=self._registry,
            loop=self._loop,
            context=self._context,
            clock=self._clock,
            steady_clock=None if isinstance(self._clock, SimulatedClock) else new.steady_clock,
            committer=self._committer,
            threads=self._threads,
            timeouts=self._timeouts,
            stragglers=self._stragglers,
            poll_seconds=self._poll_seconds,
            may_start=lambda: new.is_valid() and not self._stopping,
            is_stopping=lambda: self._stopping,
            spawn=self._spawn,
            on_subprocess=new.note_spawn,
            strict=self._strict,
            audit=self._audit,
            state=self._state,
        )
        try:
            await self._advertise()
        except BaseException:
            new.close()
            new.dismissed = True
            raise

    async def _advertise(self) -> None:
        if self._watchdog.has_withdrawn:
            self._watchdog.has_withdrawn, self._advertised = False, None
        if (version := self._registry.version) != self._advertised:
            queues, code = list(self._registry.workflows), fingerprint.of(self._registry)
            await self._database.write(
                partial(ownership.advertise, worker=self._lease.worker, queues=queues, code=code)
            )
            self._advertised = version

    def health(self) -> str | None:
        """Says whether the worker is doing its work. Any thread may ask.

        Returns:
            What is wrong, or `None` if nothing is.
        """
        if not hasattr(self, "_poller") or self._stopping:
            return "it is stopping" if self._stopping else "it has not started"
        if self._watchdog.is_blocked:
            return "its event loop is blocked"
        if self._watchdog.is_stalled:
            return "it gets no answer when it looks for work"
        if self._threads.are_all_stuck:
            return "all its threads are held by functions that have not returned in time"
        lapsed = None if self._lease.is_valid() else "it cannot renew its lease"
        return self._database.trouble() or lapsed

    def _run_of(self, task: object) -> RunKey | None:
        """From the watchdog's thread."""
        for driver in list(self._drivers):
            if any(getattr(each, "task", None) is task for each in list(driver.in_flight.running)):
                return driver.claim.key
        return None

    def _heard(self, topics: Set[Hashable] | None) -> None:
        if topics is None or WORK in topics:
            self._wake.set()
        if topics and LOOK in topics:
            self._jobs_due.set()

    async def _observe(self) -> None:
        alarm = self._loop.call_later(self._poll_seconds, self._jobs_due.set)
        try:
            await self._jobs_due.wait()
        finally:
            alarm.cancel()
        self._jobs_due.clear()
        await self._observer.start_due()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = start_task(work, self._context.copy(), self._loop)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    # Claiming

    async def _poll_for_ever(self) -> None:
        healthy = True
        while not self._stopping:
            self._wake.clear()
            try:
                seconds = await self._poll()
                healthy = True
                self._watchdog.note_poll()
            except CaseworkError as error:
                if healthy:
                    logger.warning("the worker cannot look for work: %s; trying again", error)
                healthy, seconds = False, _POLL_SECONDS
            except Exception:
                logger.exception("the worker failed while looking for work; trying again")
                seconds = 1.0
            alarm = self._loop.call_later(seconds, self._wake.set)
            await self._wake.wait()
            alarm.cancel()

    async def _poll(self) -> float:
        """Returns how long to wait for the next poll."""
        if self._lease.dismissed:
            await self._take_new_lease()
        await self._advertise()
        worker = self._lease.worker
        if self._may_have_orphans:
            keep, now = {each.claim.key for each in self._drivers}, self._clock()
            await self._database.write(lambda tx: ownership.free_orphans(tx, worker, now, keep))
            self._may_have_orphans = False
        self._may_have_backlog = True
        backlog = await self._database.read(lambda tx: claiming.look(tx, worker))
        if with_mail := set(backlog.with_mail):
            for each in self._drivers:
                if each.claim.key in with_mail:
                    each.wake(mail=True)
        now = self._clock()
        due = [queue for queue in backlog.queues if queue.ready or queue.first <= now]
        room = self._concurrency - len(self._drivers)
        if self._trial or self._suspects_since is not None:
            return await self._try_suspects(now)
        if self._has_stranded and room > 0 and self._services.may_start():
            self._has_stranded = await self._claim(claiming.claim_stranded, [], now, room)
            return 0
        if (due or self._has_stranded) and room <= 0:
            self._make_room()
        elif not due:
            self._may_have_backlog = False
        elif self._services.may_start() and await self._claim(claiming.claim, due, now, room):
            return 0
        later = [queue.first - self._clock() for queue in backlog.queues if queue not in due]
        return min([self._poll_seconds, *(micros / SECOND for micros in later)])

    def _make_room(self) -> None:
        """Busy runs take turns: some of those that have had the worker for a while step aside."""
        now = self._loop.time()
        times = {each: at for each in self._drivers if (at := each.may_yield_at) and at <= now}
        for driver in sorted(times, key=times.__getitem__)[: max(self._concurrency // 20, 1)]:
            driver.yield_place()

    async def _look_at_quarantine(self) -> None:
        look = partial(quarantine.look, worker=self._lease.worker, now=self._clock())
        self._has_stranded, has_suspects, self._has_prime_suspect = await self._database.read(look)
        if not has_suspects:  # another worker has taken them
            self._suspects_since = None
        elif self._suspects_since is None:
            self._suspects_since = self._loop.time()
        if self._has_stranded or has_suspects:
            self._wake.set()

    @property
    def _is_clearing(self) -> bool:
        """Whether it still waits for its runs to leave before it tries a suspect."""
        patience = _CLEARING_SECONDS if self._has_prime_suspect else _TRIAL_SECONDS
        since = self._suspects_since
        return since is not None and self._loop.time() < since + patience

    async def _try_suspects(self, now: int) -> float:
        """One at a time, with no other run beside it, so that a death says who is to blame."""
        if self._trial:
            driver, progress, until = self._trial
            is_open = driver.progress in (None, progress) and self._loop.time() < until
            if is_open and not driver.is_released:
                return self._poll_seconds
            self._trial = None
        if self._drivers and not self._is_clearing:
            await self._look_at_quarantine()  # a prime suspect may have come since the last look
        if self._suspects_since is None:
            return 0
        if self._drivers and self._is_clearing:
            for driver in self._drivers:
                driver.yield_place()
            return self._poll_seconds
        found = self._services.may_start() and await self._claim(claiming.claim_suspect, [], now, 1)
        self._suspects_since = self._loop.time() if found else None
        return 0

    async def _take_new_lease(self) -> None:
        logger.warning("the worker's lease ran out and its runs were taken over; it starts afresh")
        self._lease.close()
        for each in list(self._drivers):
            each.lose()
        await self._take_lease()

    async def _claim(self, claim: ClaimRule, due: list[Queue], now: int, room: int) -> bool:
        """Returns whether to look again at once."""
        services, worker = self._services, self._lease.worker
        self._may_have_orphans, busy = True, {each.claim.key for each in self._drivers}
        slots = self._registry.slots
        request = claiming.Request(worker, due, now, room, busy, slots, self._last_tenant)
        claimed, self._last_tenant, more = await self._database.write(lambda tx: claim(tx, request))
        self._may_have_orphans = False
        self._may_have_backlog = more or not claimed or any(queue.name in slots for queue in due)
        begun, wanted = [], []
        for row, with_mail in claimed:
            state = self._cache.take((row.tenant, row.id))
            begun.append(RunDriver(services, Claim.of(row, worker), state, self._on_release))
            if claim is claiming.claim_suspect:
                deaths = Deaths.of(row)
                seconds = _TRIAL_SECONDS * 2 ** min(deaths.witnessed - SUSPECT_AFTER, 6)
                seconds = max(seconds, _CLEARING_SECONDS * deaths.is_prime)
                self._trial = begun[-1], deaths.progress, self._loop.time() + seconds
            wanted.append((row, state.position if state else chain.START, with_mail))
        self._drivers.update(dict.fromkeys(begun))
        loaded: list[Loaded | Exception] = []
        try:
            if wanted:
                loaded = await self._database.read(partial(load_all, wanted))
        except Exception as error:
            loaded = [error] * len(begun)
        for each, found in zip(begun, loaded, strict=True):
            each.begin(found)
        return more

    def _on_release(self, gone: RunDriver, state: RunState | None, has_ended: bool) -> None:
        del self._drivers[gone]
        if gone.in_flight.running:
            self._lingering.add(gone)
        if state is not None:
            self._cache.put(gone.claim.key, state)
        # Looking in vain would only compete with whoever now fetches the run's result.
        if self._may_have_backlog or self._stopping or not has_ended:
            self._wake.set()

    # Taking over

    async def _take_over(self) -> None:
        self._cache.expire()
        folder = self._database.lock_folder
        for worker, expired in (await self._database.read(ownership.roster)).items():
            if worker == self._lease.worker:
                continue
            died = lease.has_died(folder, worker)
            if died or (expired and self._lease.is_steady()):
                freed = await self._database.write(
                    partial(
                        ownership.dismiss,
                        worker=worker,
                        now=self._clock(),
                        died=died and not lease.has_spawned(folder, worker),
                        if_expired=not died,
                        blame=True,
                    )
                )
                if died or freed is not None:
                    lease.forget(folder, worker)
                if freed:
                    logger.info("worker %s is gone; %d of its runs are free again", worker, freed)

    # Stopping

    async def __aexit__(self, *_: object) -> None:
        self._stopping = True
        self._wake.set()
        for chore in self._chores:
            chore.cancel()
        self._observer.stop()
        try:
            self._stop_running(effects=False)
            await self._until(self._has_let_go, self._grace / SECOND)
        finally:
            try:
                self._stop_running(effects=True)
                await self._until(self._has_let_go, _SIGN_OFF_SECONDS)
            finally:
                async with self._lifespan:
                    await self._close()

    def _stop_running(self, *, effects: bool) -> None:
        for each in [*self._drivers, *self._lingering]:
            each.stop_running(effects=effects)

    def _has_let_go(self) -> bool:
        busy = (
            self._drivers
            or self._background
            or any(each.in_flight.running for each in self._lingering)
        )
        return self._poller.done() and not busy

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = self._loop.time() + seconds
        while not condition() and self._loop.time() < deadline:
            await asyncio.sleep(0.002)

    async def _close(self) -> None:
        self._resources.close()
        self._watchdog.close()
        for task in [self._poller, *self._background]:
            task.cancel()
        for each in list(self._drivers):
            self._stragglers.add(each.abandon())
        self._cache.expire(everything=True)
        self._timeouts.close()
        self._committer.close()
        self._threads.close()
        self._lease.close()
        leave = partial(
            ownership.dismiss,
            worker=self._lease.worker,
            now=self._clock(),
            died=self._died,
            if_expired=False,
        )
        try:
            await asyncio.wait_for(self._database.write(leave), _SIGN_OFF_SECONDS)
        except (CaseworkError, TimeoutError):
            logger.warning("the worker could not sign off; others take over when its lease ends")


async def _repeat(chore: Chore, seconds: float) -> None:
    while True:
        try:
            await chore()
        except Unavailable:
            pass  # the poll reports an outage
        except Exception:
            logger.exception("a chore of the worker failed; trying again")
            await asyncio.sleep(10)
        await asyncio.sleep(seconds)
