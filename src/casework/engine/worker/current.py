"""`current_call()`: what a step or an effect can learn of its call, and tell it."""

import asyncio
import contextvars
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from casework import codec
from casework.engine.worker.services import WorkerServices, retry_until_available
from casework.errors import CaseworkError, Conflict, Invalid, Unavailable
from casework.journal.calls import AttemptState
from casework.names import check_amount, check_name
from casework.runs import outputs
from casework.runs.outputs import Delivery, Origin

_MAX_UNSTORED_BYTES = 64 * 1024 * 1024


class OutputBuffer:
    """Takes what an attempt emits, from any thread, and stores it in order in the background."""

    _external_id: str | None = None
    _link_due = False
    _sending = False
    _bytes_in = _bytes_out = 0

    def __init__(self, services: WorkerServices, origin: Origin) -> None:
        self._services, self._origin = services, origin
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._when_empty: list[Callable[[], object]] = []

    def emit(self, body: bytes) -> None:
        if self._bytes_in - self._bytes_out > _MAX_UNSTORED_BYTES:
            raise Unavailable("the database is 64 MiB behind with what this call has emitted")
        self._bytes_in += len(body)
        self._chunks.append((self._services.clock(), body))
        self._wake()

    def link(self, external_id: str) -> None:
        if self._external_id not in (None, external_id):
            raise Conflict("this attempt is already linked to another external id")
        self._external_id, self._link_due = external_id, True
        self._wake()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # a thread has outlived its worker
            self._services.loop.call_soon_threadsafe(self._start)

    @property
    def is_busy(self) -> bool:
        return self._sending or self._link_due or bool(self._chunks)

    def when_empty(self, callback: Callable[[], object]) -> None:
        self._when_empty.append(callback)
        self._start()

    def _start(self) -> None:
        if self.is_busy and not self._sending:
            self._sending = True
            self._services.spawn(self._send_all())

    async def _send_all(self) -> None:
        while self._link_due or self._chunks:
            self._link_due = False
            chunks = [self._chunks.popleft() for _ in range(len(self._chunks))]
            with suppress(CaseworkError):  # the run is gone, or damaged
                now = self._services.clock()
                await self._send(Delivery(os.urandom(8).hex(), chunks, self._external_id, now))
            self._bytes_out += sum(len(body) for _, body in chunks)
        self._sending = False
        callbacks, self._when_empty = self._when_empty, []
        for callback in callbacks:
            callback()

    async def _send(self, delivery: Delivery) -> None:
        tries = 0

        def attempt() -> asyncio.Future[None]:
            nonlocal tries
            tries += 1
            return self._services.database.write(
                partial(outputs.deliver, origin=self._origin, delivery=delivery, again=tries > 1)
            )

        await retry_until_available(attempt, f"run {self._origin.run_id}")


class CurrentCall:
    """The call that is running."""

    _buffer: OutputBuffer | None = None
    #: In all, and as far as the run's driver has been told.
    _spent = _reported = Decimal(0)
    _attempt_state: AttemptState | None = None
    _on_spend: Callable[..., None] | None = None
    _is_report_due = False

    def __init__(self, key: str, origin: Origin, services: WorkerServices) -> None:
        self._key, self._origin, self._services = key, origin, services

    @property
    def key(self) -> str:
        """The same in every attempt, and in the effect's check."""
        return self._key

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return self._origin.attempt

    @property
    def run_id(self) -> str:
        """The id of the run that made the call."""
        return self._origin.run_id

    @property
    def tenant(self) -> str:
        """That run's tenant."""
        return self._origin.tenant

    @property
    def state(self) -> Any:
        """What the app's `lifespan` has yielded on this worker, or `None`."""
        return self._services.state

    def spend(self, amount: Decimal | float) -> None:
        """Adds to the run's `spent`. An attempt's is stored within a second, and survives a crash.

        Args:
            amount: What the attempt has cost, in a unit of your own.

        Raises:
            Invalid: The amount is negative, or is no number.
        """
        self._adjust(check_amount(amount, "the amount"), at_once=False)

    def _adjust(self, amount: Decimal, *, at_once: bool | None = None) -> None:
        """For an estimate, which is reported at once, and for its correction."""
        at_once = amount > 0 if at_once is None else at_once
        with _among_threads:
            self._spent += amount
            was_due, self._is_report_due = self._is_report_due, True
        if self._on_spend and (at_once or not was_due):
            self._on_spend(at_once=at_once)

    @property
    def _unrecorded(self) -> Decimal:
        """What it has spent that the run's ledger does not have yet."""
        return self._spent - (self._attempt_state.spent if self._attempt_state else 0)

    def emit(self, value: Any) -> None:
        """Gives a value to whoever reads `app.runs.stream`. It is stored before the result.

        Args:
            value: Any storable value, such as a piece of a model's answer.

        Raises:
            Invalid: The value cannot be stored.
            Unavailable: The database has fallen too far behind.
        """
        self._open_buffer().emit(codec.store(value, None, "the emitted value"))

    def link(self, external_id: str) -> None:
        """Ties this attempt to its id in the outside system, for `app.runs.linked`.

        Args:
            external_id: That id, such as a payment's.

        Raises:
            Conflict: This attempt already has another.
        """
        self._open_buffer().link(check_name(external_id, "the external id"))

    def _open_buffer(self) -> OutputBuffer:
        with _among_threads:
            self._buffer = self._buffer or OutputBuffer(self._services, self._origin)
            return self._buffer

    def _once_stored(self, callback: Callable[..., object], *arguments: Any) -> None:
        if self._buffer and self._buffer.is_busy:
            self._buffer.when_empty(partial(callback, *arguments))
        else:
            callback(*arguments)


_among_threads = threading.Lock()
current: contextvars.ContextVar[CurrentCall | None] = contextvars.ContextVar("call", default=None)
#: Set by an agent's adapter. Given an effect's definition and arguments, it makes the call.
intercept: contextvars.ContextVar[Callable[..., Awaitable[Any]] | None] = contextvars.ContextVar(
    "intercept", default=None
)


def current_call() -> CurrentCall:
    """Tells a step, an effect or a check which call it is serving.

    Returns:
        That call, whose `key` is the idempotency key to send.

    Raises:
        Invalid: No call of a run is at work here.
    """
    call = current.get()
    if call is None:
        raise Invalid("current_call() works only inside a step, an effect or a check of a run")
    return call
