"""The fast path of a commit: a run's owner appends to its journal, without reading anything."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from casework.db.transaction import Row, Table

RECORDS = Table.of("journal", "tenant run_id seq kind at call facts digest hash salt body")


class AppendRequest(Struct, gc=False, array_like=True):
    """Succeeds only if the run's row still matches the first five fields, with no unread mail."""

    tenant: str
    id: str
    owner: str
    generation: int
    old_length: int
    updated_at: int
    length: int
    head: bytes
    records: Sequence[Row]


#: Called with whether it was stored, or with an error if that is unknown. Must not raise.
Answer = Callable[[bool | Exception], None]


class Appender(Protocol):
    """Serves one event loop. It may decline any request, which then gets a full transaction."""

    def add(self, request: AppendRequest, answer: Answer) -> None: ...

    def flush(self) -> None:
        """Sends what has been added. A callback may be called before this returns."""

    def close(self) -> None: ...
