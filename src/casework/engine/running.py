"""`current_call()`: what a step or an effect can learn of its call, and tell it."""

import contextvars
import threading
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from casework import codec
from casework.engine.outbox import Outbox, PostOffice
from casework.engine.registry import Registry
from casework.errors import Invalid
from casework.names import check_amount, check_name
from casework.runs.outputs import Origin


class CurrentCall:
    """The call that is running."""

    _outbox: Outbox | None = None
    _spent = Decimal(0)

    def __init__(self, key: str, origin: Origin, registry: Registry, office: PostOffice) -> None:
        self._key, self._origin, self._registry, self._office = key, origin, registry, office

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

    def spend(self, amount: Decimal | float) -> None:
        """Adds to the run's `spent` when the attempt ends, so a crash loses it.

        Args:
            amount: What the attempt has cost, in a unit of your own.

        Raises:
            Invalid: The amount is negative, or is no number.
        """
        exact = check_amount(amount, "the amount")
        with _among_threads:
            self._spent += exact

    def emit(self, value: Any) -> None:
        """Gives a value to whoever reads `app.runs.stream`. It is stored before the result.

        Args:
            value: Any storable value, such as a piece of a model's answer.

        Raises:
            Invalid: The value cannot be stored.
            Unavailable: The database has fallen too far behind.
        """
        self._open_outbox().emit(codec.store(value, None, "the emitted value"))

    def link(self, external_id: str) -> None:
        """Ties this attempt to its id in the outside system, for `app.runs.linked`.

        Args:
            external_id: That id, such as a payment's.

        Raises:
            Conflict: This attempt already has another.
        """
        self._open_outbox().link(check_name(external_id, "the external id"))

    def _open_outbox(self) -> Outbox:
        with _among_threads:
            self._outbox = self._outbox or Outbox(self._office, self._origin)
            return self._outbox

    def _once_stored(self, callback: Callable[..., object], *arguments: Any) -> None:
        if self._outbox and self._outbox.is_busy:
            self._outbox.when_empty(partial(callback, *arguments))
        else:
            callback(*arguments)


_among_threads = threading.Lock()
current: contextvars.ContextVar[CurrentCall | None] = contextvars.ContextVar("call", default=None)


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
