"""Group commit: whatever is queued goes in one transaction, and is answered after its commit."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from copy import copy
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from msgspec import Struct

from casework.db.threads import Threads
from casework.db.transaction import Contended, Transaction
from casework.errors import Unavailable

#: Does many items at once. An exception among its results is that item's refusal.
Bulk = Callable[[Transaction, list[Any]], Sequence[Any]]
Commit = Callable[[Callable[[Transaction], Any]], Any]

#: An item may lock so many names, since PostgreSQL keeps all sessions' locks in one small table.
MAX_LOCKS_AN_ITEM = 3
_MAX_GROUP = 256
# The writer stays a moment after its last commit: being started again costs as much as a commit.
_LINGER_SECONDS = 0.005
# Only on a disk that syncs this quickly may a commit hold up an event loop.
_QUICK_SECONDS = 0.002


class _Job(Struct):
    bulk: Bulk
    item: Any
    loop: asyncio.AbstractEventLoop
    answer: Callable[[Any], None]
    result: Any = None


def one_by_one(tx: Transaction, works: list[Callable[[Transaction], Any]]) -> list[Any]:
    """Unrelated writes, each under a savepoint so that a refusal spoils no other."""
    results = []
    for work in works:
        tx.locked.clear()
        try:
            with tx.savepoint():
                results.append(work(tx))
        except Exception as error:
            if tx.is_driver_error(error):
                raise
            results.append(error)
    return results


class GroupWriter:
    """A group never waits long for a lock, which would hold up all of it, and could deadlock.

    Its items are then committed `apart`, each in a thread that can wait.
    """

    def __init__(
        self,
        commit: Commit,
        commit_at_once: Commit,
        apart: Callable[[Callable[[Transaction], Any]], Future[Any]],
    ) -> None:
        self._commit, self._commit_at_once, self._apart = commit, commit_at_once, apart
        self._is_quick = False
        self._queue: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._writing = False
        self._thread = Threads(1, "casework-writer")

    def submit(self, bulk: Bulk, item: Any) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self.post(bulk, [(item, partial(_resolve, future))])
        return future

    def post(self, bulk: Bulk, items: Iterable[tuple[Any, Callable[[Any], None]]]) -> None:
        """Calls each item's function on the running loop with its result, or its exception."""
        loop = asyncio.get_running_loop()
        with self._lock:
            for item, answer in items:
                self._queue.put(_Job(bulk, item, loop, answer))
            if not self._writing:
                writing = self._thread.submit(self._write_all)
                refusal = writing.exception() if writing.done() else None
                self._writing = refusal is None
                while refusal and not self._queue.empty():
                    loop.call_soon(self._queue.get().answer, copy(refusal))

    def post_or_write(self, bulk: Bulk, items: Sequence[tuple[Any, Callable[[Any], None]]]) -> None:
        """Like `post`, but a lone item may be committed, and answered, before this returns."""
        if not (len(items) == 1 and self._write_at_once(bulk, *items[0])):
            self.post(bulk, items)

    def _write_at_once(self, bulk: Bulk, item: Any, answer: Callable[[Any], None]) -> bool:
        """Commits on the caller's thread, if that is quicker than waking the writer's and back."""
        if not (self._is_quick and self._queue.empty()):
            return False
        job, began = _Job(bulk, item, asyncio.get_running_loop(), answer), time.monotonic()
        try:
            if not self._commit_at_once(lambda tx: _run(tx, [job])):
                return False
        except Exception as error:
            job.result = error
        except BaseException:  # Ctrl-C
            job.loop.call_soon(answer, Unavailable("it was interrupted", may_have_committed=True))
            raise
        finally:
            self._is_quick = time.monotonic() - began < _QUICK_SECONDS
        answer(job.result)
        return True

    def close(self) -> None:
        self._thread.shutdown()

    def _write_all(self) -> None:
        while jobs := self._next_group():
            began = time.monotonic()
            done = self._write(jobs)
            self._is_quick = time.monotonic() - began < _QUICK_SECONDS
            _answer_on_their_loops(done)

    def _next_group(self) -> list[_Job]:
        try:
            jobs = [self._queue.get(timeout=_LINGER_SECONDS)]
        except Empty:
            with self._lock:
                if self._queue.empty():
                    self._writing = False
                    return []
            jobs = []
        while len(jobs) < _MAX_GROUP and not self._queue.empty():
            jobs.append(self._queue.get())
        return jobs

    def _write(self, jobs: list[_Job]) -> list[_Job]:
        """Returns those that have their result."""

        def work(tx: Transaction) -> None:
            tx.give_way()
            _run(tx, jobs)

        try:
            self._commit(work)
        except Contended:
            for job in jobs:
                self._apart(partial(_run, jobs=[job])).add_done_callback(partial(_ended, job))
            return []
        except Unavailable as error:
            for job in jobs:
                job.result = copy(error)
        except Exception as error:
            if len(jobs) > 1:  # one of them spoiled the group: find out which
                return [done for job in jobs for done in self._write([job])]
            jobs[0].result = error
        return jobs


def _ended(job: _Job, commit: Future[Any]) -> None:
    job.result = commit.exception() or job.result
    _answer_on_their_loops([job])


def _answer_on_their_loops(jobs: list[_Job]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[_Job]] = {}
    for job in jobs:
        by_loop.setdefault(job.loop, []).append(job)
    for loop, answered in by_loop.items():
        with suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(_answer, answered)


def _run(tx: Transaction, jobs: list[_Job]) -> None:
    by_bulk: dict[Bulk, list[_Job]] = {}
    for job in jobs:
        by_bulk.setdefault(job.bulk, []).append(job)
    for bulk, alike in by_bulk.items():
        tx.locked.clear()
        for job, result in zip(alike, bulk(tx, [job.item for job in alike]), strict=True):
            job.result = result
        tx.empty.clear()


def _answer(jobs: list[_Job]) -> None:
    for job in jobs:
        job.answer(job.result)


def _resolve(future: asyncio.Future[Any], result: Any) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
