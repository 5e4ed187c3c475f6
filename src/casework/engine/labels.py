"""Names for the part of a workflow that makes a call, such as a graph's node."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from casework.names import check_name

current: ContextVar[str | None] = ContextVar("label", default=None)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Calls made inside are recorded, and matched, with the label. It is never erased."""
    outer = current.get()
    current.set(check_name(label, "the label"))
    try:
        yield
    finally:
        current.set(outer)
