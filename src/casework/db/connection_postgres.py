"""A connection to PostgreSQL, which notices silence, and a commit that is not durable."""

from functools import partial
from typing import Any, Self, TypeVar

import psycopg
from psycopg import pq
from psycopg.abc import PQGen
from psycopg.errors import Diagnostic
from psycopg.waiting import Wait

from casework.db.silence import Line, Silent, Troubles
from casework.db.transaction import Row
from casework.errors import Unavailable

T = TypeVar("T")

#: Columns for every write to select. A reload can change either setting at any time, so both are
#: fixed for the transaction. The second lets the warning of a cancelled wait through.
DURABLY = (
    "set_config('synchronous_commit', CASE WHEN current_setting('synchronous_commit')"
    " IN ('off', 'local') THEN 'on' ELSE current_setting('synchronous_commit') END, true),"
    " set_config('client_min_messages', 'warning', true)"
)


class Connection(psycopg.Connection[Row]):
    line: Line
    #: Whether the server took no writes when this was opened, as a standby does.
    is_read_only: bool
    #: Whether a pooler lies between, which may give each transaction to another session.
    is_pooled: bool
    _doubts: list[Unavailable]

    @classmethod
    def watched(cls, troubles: Troubles, **options: Any) -> Self:
        connection = cls.connect(**options)
        connection._doubts = []
        connection.add_notice_handler(partial(_hear, connection._doubts))
        connection.line = Line(connection.info, options, troubles)
        # Behind a pooler, others' notifications can arrive. With no handler they would pile up.
        connection.add_notify_handler(_ignore)
        try:
            [(pid, read_only)] = connection.execute(
                "SELECT pg_backend_pid(), current_setting('transaction_read_only')"
            ).fetchall()
        except BaseException:
            connection.close()
            raise
        connection.is_read_only = read_only == "on"
        connection.is_pooled = pid != connection.info.backend_pid
        return connection

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        try:
            return super().wait(self.line.watching(gen), *args, **options)
        except Silent:
            self.pgconn.finish()
            raise

    def listen(self) -> None:
        """From here on, `notifies` gives casework's notifications."""
        self.remove_notify_handler(_ignore)
        self.execute("LISTEN casework")

    def finish_last_read(self) -> None:
        """A read does not wait for the answer to its COMMIT, which has nearly always come."""
        if self.pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
            self.wait(_skip_results(self.pgconn))

    def take_doubt(self) -> Unavailable | None:
        """After a commit: the error to raise, if a failover could still undo it."""
        return self._doubts.pop() if self._doubts else None


def _skip_results(server: pq.abc.PGconn) -> PQGen[None]:
    while server.transaction_status == pq.TransactionStatus.ACTIVE:
        server.consume_input()
        if server.is_busy():
            yield Wait.R
        else:
            server.get_result()


def _ignore(_: object) -> None: ...


def _hear(doubts: list[Unavailable], notice: Diagnostic) -> None:
    """When its wait for a synchronous standby is cancelled, a commit succeeds, with a warning."""
    # By its source, since its words are translated and its state is that of any warning.
    if notice.severity_nonlocalized == "WARNING" and notice.source_function == "SyncRepWaitForLSN":
        problem = "PostgreSQL stopped waiting for its synchronous standby during a commit"
        doubts[:] = [Unavailable(problem, may_have_committed=True)]
