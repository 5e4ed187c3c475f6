"""Tells async code that it was called from an open `atomic` block.

Django keeps a connection for each thread, and a coroutine runs in another. Only a context variable
follows `app.sync`, `async_to_sync` and `asyncio.run` alike.
"""

from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from django.db import transaction

_connections: ContextVar[tuple[Any, ...]] = ContextVar("atomic", default=())


@cache
def install() -> None:
    enter, leave = transaction.Atomic.__enter__, transaction.Atomic.__exit__

    @wraps(enter)
    def entered(block: Any) -> None:
        enter(block)
        _note(block)

    @wraps(leave)
    def left(block: Any, *error: Any) -> Any:
        try:
            return leave(block, *error)
        finally:
            _note(block)

    transaction.Atomic.__enter__ = entered  # type: ignore[method-assign]
    transaction.Atomic.__exit__ = left  # type: ignore[method-assign]


def _note(block: transaction.Atomic) -> None:
    known = dict.fromkeys([*_connections.get(), transaction.get_connection(block.using)])
    _connections.set(tuple(each for each in known if each.in_atomic_block))


def is_open(alias: str) -> bool:
    """The blocks in which `TestCase` wraps a test do not count."""
    return any(
        not block._from_testcase
        for connection in _connections.get()
        if connection.alias == alias
        for block in list(connection.atomic_blocks)
    )
