"""Making sure that a commit which PostgreSQL acknowledges is durable."""

from functools import partial
from typing import Any, Self

import psycopg
from psycopg.errors import Diagnostic

from casework.db.transaction import Row
from casework.errors import Unavailable

#: Columns for every write to select. A reload can change either setting at any time, so both are
#: fixed for the transaction. The second lets the warning of a cancelled wait through.
DURABLY = (
    "set_config('synchronous_commit', CASE WHEN current_setting('synchronous_commit')"
    " IN ('off', 'local') THEN 'on' ELSE current_setting('synchronous_commit') END, true),"
    " set_config('client_min_messages', 'warning', true)"
)


class Connection(psycopg.Connection[Row]):
    """When its wait for a synchronous standby is cancelled, a commit succeeds, with a warning."""

    _doubts: list[Unavailable]

    @classmethod
    def watched(cls, **options: Any) -> Self:
        connection = cls.connect(**options)
        connection._doubts = []
        connection.add_notice_handler(partial(_hear, connection._doubts))
        return connection

    def take_doubt(self) -> Unavailable | None:
        """After a commit: the error to raise, if a failover could still undo it."""
        return self._doubts.pop() if self._doubts else None


def _hear(doubts: list[Unavailable], notice: Diagnostic) -> None:
    # By its source, since its words are translated and its state is that of any warning.
    if notice.severity_nonlocalized == "WARNING" and notice.source_function == "SyncRepWaitForLSN":
        problem = "PostgreSQL stopped waiting for its synchronous standby during a commit"
        doubts[:] = [Unavailable(problem, may_have_committed=True)]
