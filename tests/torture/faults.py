"""The workers, and all that is done to them."""

import asyncio
import multiprocessing
import os
import signal
import time
from collections import Counter

from support import sql
from torture import bank, shop

# Workers are forked from a process that has already been one, so a restart takes milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torture.warming"])

_WORKERS = 3
# Of the event loop's own connection, a writer's, a reader's and the lease's.
_REQUESTS = (b"append_to_runs(", b"INSERT INTO journal", b"READ ONLY", b"UPDATE workers")
_PATIENCE_SECONDS = 120


class Faults:
    def __init__(self, worker_arguments, store, port, conditions, office):
        self._arguments, self._store, self._port = worker_arguments, store, port
        self._conditions, self._office, self._order = conditions, office, office.order
        self._workers, self._leaving = {}, []
        self.counts = Counter()

    def kinds(self):
        """Those that are taken in turn. The quick come early, so that a short run has them."""
        first = [self.freeze, self.fill_the_disk, self.jump_the_clock]
        then = [self.deploy, self.limit_threads, self.outage, self.stale_verdict, self.poison]
        own = [self.crash_the_server, self.silence] if self._store.server else []
        return first + own + then

    def upheavals(self):
        """Those that take long, and so happen only once or twice."""
        return [self.restore, self.fail_over] if self._store.server else [self.restore]

    async def _until(self, condition, what):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not await condition():
            assert time.monotonic() < deadline, f"waited in vain until {what}"
            self.staff()
            await asyncio.sleep(0.05)

    def staff(self):
        """Replaces the workers that have died, as one does that starts during an outage."""
        self._workers = {pid: each for pid, each in self._workers.items() if each.is_alive()}
        while len(self._workers) < _WORKERS:
            worker = PROCESSES.Process(target=shop.work, args=self._arguments)
            worker.start()
            self._workers[worker.pid] = worker

    def dismiss(self):
        for worker in [*self._workers.values(), *self._leaving]:
            worker.kill()
            worker.join()

    async def _signal_in_flight(self, number):
        """Signals a worker while the bank keeps its payment waiting. `None` if too late."""
        self.staff()
        catching = asyncio.ensure_future(bank.ask(self._port, do="catch", patience=5))
        while not catching.done():
            ordering = asyncio.ensure_future(self._order())
            await asyncio.wait([catching], timeout=0.15)
            if catching.done():
                break
            await ordering
        caught = catching.result()
        worker = self._workers.get(caught and caught["pid"])
        in_flight = worker and time.monotonic() < caught["sent_at"] + shop.TIMEOUT_SECONDS
        if in_flight:
            os.kill(worker.pid, number)
        await bank.ask(self._port, do="release")
        await ordering
        return worker if in_flight else None

    async def kill(self):
        if worker := await self._signal_in_flight(signal.SIGKILL):
            await asyncio.to_thread(worker.join)
            self.counts["kills with an effect in flight"] += 1
            return True
        return False

    async def _busy_for(self, seconds):
        ordering = asyncio.gather(*(self._order() for _ in range(5)))
        await asyncio.sleep(seconds)
        return ordering

    async def freeze(self):
        # Not by `_signal_in_flight`: on SQLite its order could wait for the frozen worker's lock.
        self.staff()
        ordering = await self._busy_for(0)
        caught = await bank.ask(self._port, do="catch", patience=5)
        if worker := self._workers.get(caught and caught["pid"]):
            os.kill(worker.pid, signal.SIGSTOP)
            await bank.ask(self._port, do="release")
            await asyncio.sleep(shop.LEASE_SECONDS + shop.TIMEOUT_SECONDS + shop.SETTLE_SECONDS)
            os.kill(worker.pid, signal.SIGCONT)
            self.counts["freezes past the lease"] += 1
        await ordering

    async def fill_the_disk(self):
        ordering = await self._busy_for(0.05)
        async with self._store.full(list(self._workers)):
            await asyncio.sleep(1)
        await ordering
        self.counts["full disks"] += 1

    async def crash_the_server(self):
        ordering = await self._busy_for(0.05)
        await self._store.restart()
        await ordering
        self.counts["crashes of PostgreSQL"] += 1

    async def jump_the_clock(self):
        for seconds in (-3600, 7200):
            self._conditions.clock_offset += seconds
            await (await self._busy_for(shop.TIMEOUT_SECONDS))
            self.counts["jumps of the clock"] += 1

    async def outage(self):
        self.staff()
        await bank.ask(self._port, do="outage", on=True)
        await (await self._busy_for(shop.SETTLE_SECONDS))
        await bank.ask(self._port, do="outage", on=False)
        self.counts["outages of the bank"] += 1

    async def deploy(self):
        """Replaces the workers one by one, so that old and new code work side by side."""
        self.staff()
        self._conditions.release += 1
        self._leaving = [each for each in self._leaving if each.is_alive()]
        for pid in list(self._workers):
            if old := self._workers.pop(pid, None):
                self._leaving.append(old)
                self.staff()
                await asyncio.gather(*(self._order("evolving") for _ in range(3)))
                await asyncio.sleep(0.3)
                old.terminate()
        self.counts["rolling deploys"] += 1

    async def limit_threads(self):
        self.staff()
        await asyncio.sleep(0.2)  # for new workers to start
        self._conditions.has_no_threads = True
        await asyncio.sleep(0.05)
        await asyncio.gather(
            *(self._order("blocking") for _ in range(6)), await self._busy_for(0.7)
        )
        self._conditions.has_no_threads = False
        self.counts["limits on threads"] += 1

    async def stale_verdict(self):
        await self._office.order_twice_doubted()  # the office counts it, once it is sent

    async def poison(self):
        await self._office.order_poison()
        self.counts["poison runs"] += 1

    async def silence(self):
        """A connection goes silent in mid-request, and its worker has to notice."""
        board, before = self._store.board, self._store.board.silenced

        async def is_over():
            return board.silenced > before and not any(link.is_silent for link in board.links)

        board.silence_once(_REQUESTS[self.counts["silent connections"] % len(_REQUESTS)])
        await (await self._busy_for(0))
        while board.silenced == before:
            await self._order("plain")
            self.staff()
            await asyncio.sleep(0.1)
        await self._until(is_over, "a silent connection was closed")
        self.counts["silent connections"] += 1

    async def _wait_out_the_poison(self):
        async def is_gone():
            return not self._office.poisons

        await self._until(is_gone, "the poison was stopped")

    async def restore(self):
        """Puts back a backup whose runs have gone on to pay since, and tells nobody."""
        await self._wait_out_the_poison()  # or it would strike all over again
        async with self._office.desk:  # what was acknowledged in between would rightly be lost
            self.dismiss()
            await asyncio.gather(*(self._order(each) for each in [*shop.OWED] * 2))
            await self._office.hang_up()
            await self._store.back_up()
            before = await bank.ask(self._port, do="count")

            async def has_paid():
                return await bank.ask(self._port, do="count") >= before + len(shop.OWED)

            await self._until(has_paid, "the backup was out of date")
            self.dismiss()
            await self._store.restore()
            self.staff()
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._office.answer_for_the_copy()
        self.counts["unannounced restores"] += 1

    async def fail_over(self):
        async def are_all_alive():
            found = await asyncio.to_thread(sql, self._store.url, "SELECT id FROM workers")
            alive = {pid for pid, each in self._workers.items() if each.is_alive()}
            return {int(worker.split(":")[-2]) for (worker,) in found} == alive

        await self._store.add_standby()
        # A dead worker cannot vouch for the new primary, which then rightly counts as a copy.
        await self._wait_out_the_poison()
        await self._until(are_all_alive, "the dead workers were dismissed")
        ordering = await self._busy_for(0.05)
        await self._store.fail_over()
        await ordering
        await self._order("plain")  # returns once all have vouched
        self.counts["failovers to a standby"] += 1
