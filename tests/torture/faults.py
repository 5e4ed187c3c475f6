"""The workers, and all that is done to them."""

import asyncio
import multiprocessing
import os
import resource
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from support import postgres
from torture import bank, shop

# Workers are forked from a process that has done the importing, so a restart takes milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["torture.shop", "casework.db.postgres", "casework.graphs.service"]
)

_WORKERS = 3
_FULL_AT_BYTES = 16_384


class Faults:
    def __init__(self, worker_arguments, server, port, offset, order):
        """`order` gives the workers more to do."""
        self._arguments, self._server, self._port = worker_arguments, server, port
        self._offset, self._order = offset, order
        self._workers = {}
        self.counts = Counter()

    def kinds(self):
        usual = [self.freeze, self.fill_the_disk, self.jump_the_clock]
        return [*usual, self.crash_the_server] if self._server else usual

    def staff(self):
        """Replaces the workers that have died, as one does that starts during an outage."""
        self._workers = {pid: each for pid, each in self._workers.items() if each.is_alive()}
        while len(self._workers) < _WORKERS:
            worker = PROCESSES.Process(target=shop.work, args=self._arguments)
            worker.start()
            self._workers[worker.pid] = worker

    def dismiss(self):
        for worker in self._workers.values():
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
        if self._server:
            self._limit_the_server()
            await asyncio.sleep(1)
            await self._restart_the_server()
        else:
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            self._limit_the_workers((_FULL_AT_BYTES, usual[1]))
            await asyncio.sleep(1)
            self._limit_the_workers(usual)
        await ordering
        self.counts["full disks"] += 1

    def _limit_the_workers(self, limits):
        for pid in self._workers:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)

    def _limit_the_server(self):
        pid = (self._server.folder / "data" / "postmaster.pid").read_text().split()[0]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for each in [pid, *children]:
            limit = ["prlimit", "--pid", each, f"--fsize={_FULL_AT_BYTES}:"]
            subprocess.run(limit, capture_output=True, check=each == pid, **postgres.unprivileged())

    async def _restart_the_server(self):
        with suppress(AssertionError):  # it may have given up by itself
            await asyncio.to_thread(self._server.crash)
        await asyncio.to_thread(self._server.start)

    async def crash_the_server(self):
        ordering = await self._busy_for(0.05)
        await self._restart_the_server()
        await ordering
        self.counts["crashes of PostgreSQL"] += 1

    async def jump_the_clock(self):
        self._offset.value -= 3600
        await (await self._busy_for(1))
        # A jump forward cuts `settle` short, so it is safe only while nothing is about to land.
        await bank.ask(self._port, do="calm", on=True)
        self._offset.value += 7200
        await (await self._busy_for(shop.TIMEOUT_SECONDS))
        await bank.ask(self._port, do="calm", on=False)
        self.counts["jumps of the clock"] += 2
