"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from casework.errors import Invalid


@contextmanager
def needs(extra: str, what: str) -> Iterator[None]:
    """Turns an `ImportError` in the block into advice on which extra to install."""
    try:
        yield
    except ImportError as error:
        raise Invalid(f"{what} needs an extra: pip install 'casework[{extra}]'") from error
