"""Runs functions of a transaction for any thread and event loop, and tells listeners of commits."""

import asyncio
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from casework.db import driver, home
from casework.db.appending import Appender
from casework.db.driver import Driver
from casework.db.grouping import GroupWriter, one_by_one
from casework.db.keys import pairing
from casework.db.pool import Pool
from casework.db.threads import Threads
from casework.db.transaction import Transaction
from casework.errors import Invalid, Unavailable
from casework.extras import needs

if TYPE_CHECKING:
    from casework.db.keys.guarding import Guard
    from casework.db.keys.keyring import Keyring

logger = logging.getLogger("casework.upkeep")

T = TypeVar("T")
Item = TypeVar("Item")

#: Hears the topics of a commit made here, or `None` when another process may have committed.
Listener = Callable[[Set[Hashable] | None], None]

_THREADS = 4
_WITNESS_POLL_SECONDS = 0.1
# A URL, also a mistyped one, or libpq's keywords. Taken for a path, its password would be shown.
ADDRESS = re.compile(r"(?i)://|^postgres(ql)?:|:[^/\\]*@|(^|\s)(host|dbname|password) ?=")


def driver_for(url: str) -> Driver:
    scheme, separator, rest = url.partition("://")
    if not separator:
        from casework.db.sqlite import Sqlite

        return Sqlite(url)
    if scheme.lower() not in ("postgresql", "postgres"):
        raise Invalid(f"cannot open a {scheme}:// URL: use a path, sqlite:///path or postgresql://")
    with needs("postgres", "PostgreSQL"):
        from casework.db.postgres import Postgres
    return Postgres(f"postgresql://{rest}")


class Keys(NamedTuple):
    url: str
    #: Erases what these keys encrypted, which another store has destroyed.
    on_destroyed: Callable[[Transaction, list[bytes]], None]


class _Resources:
    """The threads and connections of one process. A forked child makes its own."""

    def __init__(self, url: str, on_copy: home.OnCopy, keys: Keys | None) -> None:
        self.pid = os.getpid()
        self.on_copy = on_copy
        self.workers: set[str] = set()
        self.driver = driver_for(url)
        self.driver.admit = partial(pairing.admit, has_keys=keys is not None)
        self.shared = Pool(self.driver.connect)
        self.writer = Pool(self.driver.connect, exclusive=True)
        self.readers = Threads(_THREADS, "casework-reader")
        self.writers = Threads(_THREADS, "casework-transaction")
        self.group = GroupWriter(
            partial(self.commit, self.writer),
            self.commit_at_once,
            partial(self.writers.submit, self.commit, self.shared),
        )
        self.listeners: dict[Listener, asyncio.AbstractEventLoop] = {}
        self.listeners_lock = threading.Lock()
        self.watching = False
        self.closing = threading.Event()
        self.guard: Guard | None = None
        if keys:
            with needs("encryption", "A key store"):
                from casework.db.keys import guarding
            write = partial(self._commit, self.writer if self.driver.single_writer else self.shared)
            self.guard = guarding.Guard(keys.url, self._read, write, keys.on_destroyed)

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.guard.run(self._read, work) if self.guard else self._read(work)

    def _read(self, work: Callable[[Transaction], T]) -> T:
        return self.driver.transact(self.shared, work, write=False)[0]

    def commit(self, pool: Pool, work: Callable[[Transaction], T]) -> T:
        if self.guard:
            result: T = self.guard.run(partial(self._commit, pool), work)
            return result
        return self._commit(pool, work)

    def _commit(self, pool: Pool, work: Callable[[Transaction], T]) -> T:
        deadline = time.monotonic() + driver.LOCK_TIMEOUT_SECONDS
        while True:
            try:
                result, signals = self.driver.transact(pool, work, write=True)
            except home.MaybeCopied:
                if self.guard:  # the store may have lost their bindings
                    self.guard.keyring.of_runs.clear()
                if time.monotonic() > deadline:
                    raise Unavailable("it is not clear yet whether the store is a copy") from None
                if not self.verify_home(pool) and self.closing.wait(_WITNESS_POLL_SECONDS):
                    deadline = 0
            else:
                if signals:
                    self.announce(signals)
                return result

    def verify_home(self, pool: Pool, *, wait: bool = True) -> bool:
        """Whether writes may go on, because this is the original store or a marked copy."""
        detector = self.driver.detector

        def look(tx: Transaction) -> Callable[[], None] | None:
            found = None if home.examine(tx, detector) else home.read(tx)
            return detector.accept(tx, found) if found else None

        def decide(tx: Transaction) -> tuple[str | None, Callable[[], None] | None]:
            found, reason = home.decide(tx, detector, self.on_copy, self.workers.copy(), wait=wait)
            return reason, detector.accept(tx, found) if found else None

        accept, _ = self.driver.transact(pool, look, write=False)
        if accept is None:
            (reason, accept), _ = self.driver.transact(pool, decide, write=True, at_home=False)
            if reason:
                logger.error("this store is a copy, and its live runs are paused: %s", reason)
        if accept:
            accept()
        return accept is not None

    def commit_at_once(self, work: Callable[[Transaction], object]) -> bool:
        if self.guard:
            return self.guard.run_at_once(self._commit_at_once, work)
        return self._commit_at_once(work)

    def _commit_at_once(self, work: Callable[[Transaction], object]) -> bool:
        done = self.driver.transact_at_once(self.writer, work)
        if done and done[1]:
            self.announce(done[1])
        return done is not None

    def empty_log(self) -> bool:
        self.shared.pause()  # this process's own readers are waited for
        try:
            return self.driver.empty_log(self.writer)
        finally:
            self.shared.resume()

    def announce(self, topics: Set[Hashable] | None = None) -> None:
        for listener, loop in self.listeners.copy().items():
            with suppress(RuntimeError):  # its loop has closed
                loop.call_soon_threadsafe(listener, topics)

    def close(self) -> None:
        self.closing.set()
        self.group.close()
        self.writers.shutdown()
        self.readers.shutdown()
        self.shared.close_idle()
        self.writer.close_idle()
        if self.guard:
            self.guard.keyring.store.close()


def _refuse_copy(tx: Transaction, reason: str) -> None:
    raise Invalid(f"this store is a copy, since {reason}")


class Database:
    def __init__(
        self, url: str, on_copy: home.OnCopy = _refuse_copy, keys: Keys | None = None
    ) -> None:
        self.url, self._on_copy = _fixed(url), on_copy
        self.keys = keys and keys._replace(url=_fixed(keys.url))
        if self.keys and self.keys.url in ("", ":memory:"):
            raise Invalid("the key store must be a file or a postgresql:// URL, so that keys last")
        if self.keys and self.keys.url == self.url:
            raise Invalid("the key store must be another database, or backups would hold the keys")
        self._open: _Resources | None = None
        self._opening: dict[int, threading.Lock] = {}

    @property
    def _resources(self) -> _Resources:
        resources, pid = self._open, os.getpid()
        if resources is None or resources.pid != pid:
            with self._opening.setdefault(pid, threading.Lock()):
                if self._open is resources:
                    self._open = _Resources(self.url, self._on_copy, self.keys)
            return self._resources
        return resources

    @property
    def lock_folder(self) -> Path | None:
        return self._resources.driver.lock_folder

    def trouble(self) -> str | None:
        """Says what is wrong, while the database holds this process up for long. It does no I/O."""
        resources = self._open
        return resources.driver.trouble() if resources else None

    def read(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Runs the work on one snapshot."""
        resources = self._resources
        return asyncio.get_running_loop().run_in_executor(resources.readers, resources.read, work)

    def write(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Commits all of the work or none. It may be run more than once before that."""
        resources = self._resources
        if resources.driver.single_writer:
            return resources.group.submit(one_by_one, work)
        # Locks taken by unrelated work in one transaction would deadlock.
        return asyncio.get_running_loop().run_in_executor(
            resources.writers, resources.commit, resources.shared, work
        )

    def write_in_bulk(
        self, bulk: Callable[[Transaction, list[Item]], Sequence[T | Exception]], item: Item
    ) -> asyncio.Future[T]:
        """Commits the item along with all others that are queued for the same function."""
        return self._resources.group.submit(bulk, item)

    def post_in_bulk(
        self,
        bulk: Callable[[Transaction, list[Item]], Sequence[T | Exception]],
        items: Sequence[tuple[Item, Callable[[T | Exception], None]]],
    ) -> None:
        """Queues many items, each with a callback that takes its result and must not raise.

        A lone item may be committed, and answered, before this returns.
        """
        self._resources.group.post_or_write(bulk, items)

    def examine(self) -> asyncio.Future[home.Suspicion | None]:
        """Whether the store looks like a copy that has not been marked as one. It only reads."""
        return self.read(partial(home.examine, detector=self._resources.driver.detector))

    def verify_home(self, *, wait: bool = True) -> asyncio.Future[bool]:
        """Marks the store if it is a copy. False while it should `wait` for workers to vouch."""
        resources = self._resources
        work = partial(resources.verify_home, resources.shared, wait=wait)
        return asyncio.get_running_loop().run_in_executor(resources.writers, work)

    def vouch_as(self, worker: str) -> None:
        """After a failover, this process's last commits speak for that worker."""
        self._resources.workers.add(worker)

    def appender(self) -> Appender:
        """Makes an appender for the running loop. Close it after use."""
        resources = self._resources
        appender = resources.driver.appender(self.post_in_bulk)
        if resources.guard is None:
            return appender
        from casework.db.keys.sealing import SealedAppender

        return SealedAppender(appender, resources.guard.keyring)

    def open_keys(self) -> "Keyring | None":
        """Checks the key store, if there is one, and acts on its erasures. It blocks."""
        if (guard := self._resources.guard) is None:
            return None
        guard.open()
        guard.catch_up()
        return guard.keyring

    def with_keys(self, work: Callable[["Keyring"], T]) -> asyncio.Future[T]:
        """Runs work that needs only the key store, once that has been checked."""
        resources = self._resources

        def run() -> T:
            if resources.guard is None:
                raise pairing.no_keys()
            resources.guard.open()
            return work(resources.guard.keyring)

        return asyncio.get_running_loop().run_in_executor(resources.readers, run)

    async def catch_up(self, destroying: Sequence[bytes] = ()) -> None:
        """Destroys these keys, and erases what any that were destroyed elsewhere encrypted."""

        def work() -> None:
            if (keyring := self.open_keys()) and destroying:
                keyring.store.destroy(destroying)
                self.open_keys()

        await asyncio.get_running_loop().run_in_executor(self._resources.writers, work)

    def rebuild_file(self) -> asyncio.Future[None]:
        """Leaves no byte of a deleted row in SQLite's file. Takes as long as copying it."""
        resources = self._resources
        return asyncio.get_running_loop().run_in_executor(
            resources.writers, resources.driver.rebuild_file, resources.writer
        )

    def empty_log(self) -> asyncio.Future[bool]:
        """Empties SQLite's write-ahead log. False if a reader in another process needs it."""
        resources = self._resources
        return asyncio.get_running_loop().run_in_executor(resources.writers, resources.empty_log)

    @contextmanager
    def own_connection(self) -> Iterator[Callable[[Callable[[Transaction], T]], T]]:
        """A blocking `write` that queues behind nothing in this process."""
        resources = self._resources
        pool = Pool(resources.driver.connect)
        try:
            yield partial(resources.commit, pool)
        finally:
            pool.close_idle()

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """Closes the pooled connections, and keeps their users waiting meanwhile. It blocks."""
        resources = self._resources
        with ExitStack() as stack:
            for pool in (resources.shared, resources.writer):
                pool.pause()
                stack.callback(pool.resume)
                pool.close_idle()
            yield

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Calls the listener on the running loop. Signals can be lost, so listeners also poll."""
        resources = self._resources
        with resources.listeners_lock:
            resources.listeners[listener] = asyncio.get_running_loop()
            if not resources.watching:
                with suppress(RuntimeError):  # the process can start no more threads
                    threading.Thread(
                        target=_watch, args=[resources], name="casework-watcher", daemon=True
                    ).start()
                    resources.watching = True
        try:
            yield
        finally:
            del resources.listeners[listener]

    async def close(self) -> None:
        """Waits for queued writes. The database opens again if it is used again."""
        resources, self._open = self._open, None
        if resources is not None and resources.pid == os.getpid():
            await asyncio.to_thread(resources.close)


def _watch(resources: _Resources) -> None:
    wanted = True

    def pause(seconds: float) -> bool:
        """Whether to go on watching: only while somebody listens."""
        nonlocal wanted
        if wanted:
            closing = resources.closing.wait(seconds)
            with resources.listeners_lock:
                wanted = resources.watching = bool(resources.listeners) and not closing
        return wanted

    resources.driver.watch(resources.writer, resources.announce, pause)
    if resources.closing.is_set():
        resources.writer.close_idle()


def _fixed(url: str) -> str:
    """A relative path is fixed at once, so that a later chdir cannot open a second store."""
    path = re.sub(r"(?i)^sqlite:///", "", url)
    if "://" in path or path in ("", ":memory:"):
        return path
    if path == url and ADDRESS.search(path):
        raise Invalid("the database's address is neither a path nor a URL such as postgresql://...")
    return os.path.abspath(os.path.expanduser(path))
