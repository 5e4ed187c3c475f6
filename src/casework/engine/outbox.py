"""Takes what an attempt emits, from any thread, and stores it in order behind its back."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from casework.clock import Clock
from casework.db import Database
from casework.engine.patience import persistently
from casework.errors import CaseworkError, Conflict, Unavailable
from casework.runs import outputs
from casework.runs.outputs import Delivery, Origin

_MAX_UNSTORED_BYTES = 64 * 1024 * 1024


class PostOffice(NamedTuple):
    database: Database
    clock: Clock
    loop: asyncio.AbstractEventLoop
    spawn: Callable[[Coroutine[Any, Any, None]], None]


class Outbox:
    _external_id: str | None = None
    _link_due = False
    _sending = False
    _bytes_in = _bytes_out = 0
    _when_empty: Callable[[], object] | None = None

    def __init__(self, office: PostOffice, origin: Origin) -> None:
        self._office, self._origin = office, origin
        self._chunks: deque[tuple[int, bytes]] = deque()

    def emit(self, body: bytes) -> None:
        if self._bytes_in - self._bytes_out > _MAX_UNSTORED_BYTES:
            raise Unavailable("the database is 64 MiB behind with what this call has emitted")
        self._bytes_in += len(body)
        self._chunks.append((self._office.clock(), body))
        self._ring()

    def link(self, external_id: str) -> None:
        if self._external_id not in (None, external_id):
            raise Conflict("this attempt is already linked to another external id")
        self._external_id, self._link_due = external_id, True
        self._ring()

    def _ring(self) -> None:
        with suppress(RuntimeError):  # a thread has outlived its worker
            self._office.loop.call_soon_threadsafe(self._start)

    @property
    def is_busy(self) -> bool:
        return self._sending or self._link_due or bool(self._chunks)

    def when_empty(self, callback: Callable[[], object]) -> None:
        self._when_empty = callback
        self._start()

    def _start(self) -> None:
        if self.is_busy and not self._sending:
            self._sending = True
            self._office.spawn(self._send_all())

    async def _send_all(self) -> None:
        while self._link_due or self._chunks:
            self._link_due = False
            chunks = [self._chunks.popleft() for _ in range(len(self._chunks))]
            with suppress(CaseworkError):  # the run is gone, or damaged
                now = self._office.clock()
                await self._send(Delivery(os.urandom(8).hex(), chunks, self._external_id, now))
            self._bytes_out += sum(len(body) for _, body in chunks)
        self._sending = False
        callback, self._when_empty = self._when_empty, None
        if callback:
            callback()

    async def _send(self, delivery: Delivery) -> None:
        tries = 0

        def attempt() -> asyncio.Future[None]:
            nonlocal tries
            tries += 1
            return self._office.database.write(
                partial(outputs.deliver, origin=self._origin, delivery=delivery, again=tries > 1)
            )

        await persistently(attempt, f"run {self._origin.run_id}")
