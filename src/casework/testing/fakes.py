"""A `current_call()` for a unit test, with no run, worker or store behind it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from casework import codec
from casework.engine.worker.current import CurrentCall, current
from casework.errors import Conflict
from casework.names import check_amount, check_count, check_name
from casework.runs.outputs import Origin


class FakeCall(CurrentCall):
    """What `fake_call` yields. It remembers what the code has told it.

    Attributes:
        emitted: The values given to `emit`, as a reader of the stream would get them.
        linked: The id given to `link`.
        spent: The sum given to `spend`.
    """

    _is_fake = True
    emitted: list[Any]
    linked: str | None
    spent: Decimal

    def __init__(self, key: str, origin: Origin, state: Any) -> None:
        services: Any = SimpleNamespace(registry=None, state=state)
        super().__init__(key, origin, services)
        self.emitted, self.linked, self.spent = [], None, Decimal(0)

    def spend(self, amount: Decimal | float) -> None:
        """Adds to `spent`.

        Args:
            amount: What the attempt has cost.
        """
        self.spent += check_amount(amount, "the amount")

    def emit(self, value: Any) -> None:
        """Adds to `emitted`.

        Args:
            value: Any storable value.
        """
        self.emitted.append(codec.load(codec.store(value, None, "the emitted value"), "a chunk"))

    def link(self, external_id: str) -> None:
        """Sets `linked`.

        Args:
            external_id: The id in the outside system.

        Raises:
            Conflict: This attempt already has another.
        """
        if self.linked not in (None, check_name(external_id, "the external id")):
            raise Conflict("this attempt is already linked to another external id")
        self.linked = external_id


@contextmanager
def fake_call(
    *, key: str | None = None, attempt: int = 1, tenant: str = "default", state: Any = None
) -> Iterator[FakeCall]:
    """Stands for one call of a run, for `with`: an effect that is awaited inside runs its body.

    Nothing is recorded, retried, checked or approved, and the body does all that it really does.

    Args:
        key: The idempotency key, by default a random one.
        attempt: The attempt's number.
        tenant: The run's tenant.
        state: What the app's lifespan would have yielded.

    Yields:
        What `current_call()` gives inside the block.
    """
    attempt = check_count(attempt, "attempt", 1, 10**9)
    origin = Origin(check_name(tenant, "the tenant"), "fake", 1, attempt)
    call = FakeCall(os.urandom(16).hex() if key is None else check_name(key, "key"), origin, state)
    token = current.set(call)
    try:
        yield call
    finally:
        current.reset(token)
