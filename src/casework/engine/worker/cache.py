"""Runs that a worker has parked and keeps in memory, so that waking one needs no replay."""

import asyncio
from collections import OrderedDict

from casework.engine.core.state import RunState
from casework.journal.rows import RunKey

MAX_RUNS = 1000
MAX_BYTES = 64 * 2**20
#: A run stays for longer the more it would cost to replay, but erased content must not linger.
MIN_SECONDS, _SECONDS_A_RECORD, _MAX_SECONDS = 1.0, 0.1, 600.0
# Beside its payload: a record's objects, and what the code has made of it.
_BYTES_A_RECORD = 1000


def _size(state: RunState) -> int:
    return 2 * state.payload_bytes + _BYTES_A_RECORD * state.end.length


class RunCache:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        #: Oldest first, each with the time at which it goes.
        self._runs: OrderedDict[RunKey, tuple[RunState, float]] = OrderedDict()
        self._bytes = 0

    def put(self, key: RunKey, state: RunState) -> None:
        self._drop(key)
        seconds = max(MIN_SECONDS, min(state.end.length * _SECONDS_A_RECORD, _MAX_SECONDS))
        self._runs[key] = state, self._loop.time() + seconds
        self._bytes += _size(state)
        if _size(state) > MAX_BYTES:
            self._drop(key)
        while self._runs and (len(self._runs) > MAX_RUNS or self._bytes > MAX_BYTES):
            # Of the two oldest, the cheaper, so that a crowd of short runs spares a long one.
            oldest = [each for each, _ in zip(self._runs, range(2), strict=False)]
            self._drop(min(oldest, key=lambda each: self._runs[each][0].end.length))

    def take(self, key: RunKey) -> RunState | None:
        state, _ = self._runs.pop(key, (None, 0))
        self._bytes -= _size(state) if state else 0
        return state

    def expire(self, *, everything: bool = False) -> None:
        now = self._loop.time()
        for key in [key for key, (_, until) in self._runs.items() if everything or until <= now]:
            self._drop(key)

    def _drop(self, key: RunKey) -> None:
        if state := self.take(key):
            self._loop.call_soon(state.instance.drop)
