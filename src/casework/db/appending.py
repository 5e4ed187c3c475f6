"""The usual commit: a run's owner adds records to its journal, without reading anything."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from casework.db.transaction import Row, Table

RECORDS = Table.of("journal", "tenant run_id seq kind at call facts digest hash salt body")


class AppendRequest(Struct, gc=False, array_like=True):
    """Stored only if the run's row still has the first five values, and no unread mail."""

    tenant: str
    id: str
    owner: str
    generation: int
    old_length: int
    updated_at: int
    length: int
    head: bytes
    records: Sequence[Row]


#: Hears whether it was stored, or why nobody knows. It must not raise.
Answer = Callable[[bool | Exception], None]


class Appender(Protocol):
    """Serves one event loop. It may pass over anything, which then takes the long way."""

    def add(self, request: AppendRequest, answer: Answer) -> None: ...

    def flush(self) -> None:
        """No more are coming for now. An answer may be given before this returns."""

    def close(self) -> None: ...
