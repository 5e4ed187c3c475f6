"""Connections that threads borrow, and that are never open across a fork."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Pool:
    """Opens connections on demand. Its users' threads bound their number, or `exclusive` does."""

    def __init__(self, connect: Callable[[], Any], *, exclusive: bool = False) -> None:
        self._connect = connect
        self._exclusive = exclusive
        self._idle: list[Any] = []
        self._borrowed = 0
        self._pauses = 0
        self._lock = threading.Lock()  # entered directly, which is far quicker than a condition
        self._changed = threading.Condition(self._lock)
        weakref.finalize(self, _close_all, self._idle).atexit = False
        with _pools_lock:
            _pools.add(self)

    def take(self) -> Any:
        with self._lock:
            while self._pauses or (self._exclusive and self._borrowed):
                self._changed.wait()
            self._borrowed += 1
            if self._idle:
                return self._idle.pop()
        try:
            return self._connect()
        except BaseException:
            self.give_back(None)
            raise

    def take_if_idle(self) -> Any:
        with self._lock:
            if self._pauses or not self._idle:
                return None
            self._borrowed += 1
            return self._idle.pop()

    def give_back(self, connection: Any) -> None:
        """`None` stands for a connection that broke; the idle ones are then suspect too."""
        with self._lock:
            self._borrowed -= 1
            if connection is None:
                _close_all(self._idle)
            else:
                self._idle.append(connection)
            self._changed.notify_all()

    def close_idle(self) -> None:
        with self._lock:
            _close_all(self._idle)

    def pause(self) -> None:
        """Waits for every connection to come back, and lends none until `resume`."""
        with self._lock:
            self._pauses += 1
            self._changed.wait_for(lambda: not self._borrowed)

    def resume(self) -> None:
        with self._lock:
            self._pauses -= 1
            self._changed.notify_all()


def open_between_forks(connect: Callable[[], T]) -> T:
    """Opens an unpooled connection while no fork can happen, or a child could inherit a lock."""
    pool = Pool(connect)
    connection: T = pool.take()
    pool.give_back(None)
    return connection


def _close_all(connections: list[Any]) -> None:
    while connections:
        connections.pop().close()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_pools_lock = threading.Lock()
_paused: list[Pool] = []


def _before_fork() -> None:
    _pools_lock.acquire()
    # A child that inherits an open SQLite file believes it holds the parent's locks.
    _paused[:] = _pools
    for pool in _paused:
        pool.pause()
        pool.close_idle()


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop().resume()
    _pools_lock.release()


def _after_fork_in_child() -> None:
    _paused.clear()
    _pools.clear()  # the child makes pools of its own
    _pools_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
