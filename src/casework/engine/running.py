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
        return self._origin.attempt

    @property
    def run_id(self) -> str:
        return self._origin.run_id

    @property
    def tenant(self) -> str:
        return self._origin.tenant

    def spend(self, amount: Decimal | float) -> None:
        """Adds to the run's `spent`, in a unit of your own, when the attempt ends."""
        exact = check_amount(amount, "the amount")
        with _among_threads:
            self._spent += exact

    def emit(self, value: Any) -> None:
        """Gives a value to whoever reads `app.runs.stream`. It is stored before the result."""
        self._open_outbox().emit(codec.store(value, None, "the emitted value"))

    def link(self, external_id: str) -> None:
        """Ties this attempt to its id in the outside system, for `app.runs.linked`."""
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
    """Inside a step, an effect or a check of a run, that call."""
    call = current.get()
    if call is None:
        raise Invalid("current_call() works only inside a step, an effect or a check of a run")
    return call
