"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from casework.errors import Invalid


@contextmanager
def needs(extra: str, what: str) -> Iterator[None]:
    """Around an import that works only with the extra installed."""
    try:
        yield
    except ImportError as error:
        raise Invalid(f"{what} needs an extra: pip install 'casework[{extra}]'") from error
