"""Telling a silent connection to PostgreSQL from a long statement.

TCP notices only a peer that is gone, and a proxy answers for one that is. So whoever has heard
nothing for a while asks the server, over a new connection, whether it is still at work.
"""

import logging
import os
import threading
import time
from contextlib import closing, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

from casework.db.pool import open_between_forks

logger = logging.getLogger("casework.upkeep")

T = TypeVar("T")

#: How long a connection may be quiet before the server is asked about it.
QUIET_SECONDS = 6.0
#: How long an answer may still be on its way, once the server says that it has none to give.
GRACE_SECONDS = 1.0
#: A statement that takes this long is trouble, and a repeated silence stays so for as long.
TROUBLE_SECONDS = 30.0
_ASKING_SECONDS = 5

# Behind a pooler the process id is made up, and only the tag finds the statement.
_BACKEND = "FROM pg_stat_activity WHERE (pid = %s OR starts_with(query, %s))"
_AT_WORK = f"SELECT {_BACKEND} AND coalesce(wait_event, '') NOT IN ('ClientRead', 'ClientWrite')"
_END = f"SELECT pg_terminate_backend(pid) {_BACKEND} AND state <> 'idle' AND usename = user"


class Troubles:
    """What the connections of one process have met with."""

    def __init__(self) -> None:
        #: For each connection that is quiet, since when.
        self.quiet: dict[str, float] = {}
        self._silent_at = self._silent_again_at = float("-inf")

    def note_silence(self, opened_at: float) -> None:
        now = time.monotonic()
        if self._silent_at < opened_at and now < self._silent_at + 2 * TROUBLE_SECONDS:
            self._silent_again_at = now
        self._silent_at = now

    def describe(self) -> str | None:
        now = time.monotonic()
        if now < self._silent_again_at + TROUBLE_SECONDS:
            return "connections to PostgreSQL keep going silent"
        if (waited := now - min(self.quiet.copy().values(), default=now)) > TROUBLE_SECONDS:
            return f"PostgreSQL has not answered a statement for {waited:.0f} seconds"
        return None


class Line:
    """Watches one connection for silence."""

    def __init__(
        self, info: psycopg.ConnectionInfo, options: dict[str, Any], troubles: Troubles
    ) -> None:
        #: A comment to put before each statement that may take long.
        self.tag = f"/* {os.urandom(6).hex()} */"
        self._backend = (info.backend_pid, self.tag)
        self._troubles, self._opened_at = troubles, time.monotonic()
        self._same_server: dict[str, Any] = options | {
            "host": info.host,
            "hostaddr": info.hostaddr or None,
            "port": info.port,
            "target_session_attrs": "any",
            "connect_timeout": _ASKING_SECONDS,
        }

    def watching(self, exchange: PQGen[T]) -> PQGen[T]:
        """Passes one of psycopg's exchanges on, which is woken ten times a second."""
        quiet_since, next_look, is_last_look = None, 0.0, False
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                if ready:
                    quiet_since = None
                elif quiet_since is None:
                    quiet_since, is_last_look = time.monotonic(), False
                    next_look = quiet_since + QUIET_SECONDS
                elif time.monotonic() >= next_look:
                    if is_last_look:
                        self.give_up()
                        raise Silent("the connection has gone silent")
                    is_last_look = not self.is_at_work(quiet_since)
                    next_look = time.monotonic() + (
                        GRACE_SECONDS if is_last_look else QUIET_SECONDS
                    )
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            self.rest()

    def is_at_work(self, quiet_since: float) -> bool:
        """Asks the server, and blocks for that. Call `rest` when the wait is over."""
        self._troubles.quiet[self.tag] = quiet_since
        try:
            return self._ask(_AT_WORK)
        except psycopg.Error as error:
            # A server that is merely full says nothing of ours. Such a refusal has no code.
            return any(words in str(error) for words in ("too many", "slots", "max_client_conn"))

    def rest(self) -> None:
        self._troubles.quiet.pop(self.tag, None)

    def give_up(self) -> None:
        """Notes the silence, and has the server drop the locks that it holds for the connection."""

        def end() -> None:
            with suppress(psycopg.Error):
                open_between_forks(lambda: self._ask(_END))

        logger.warning("a connection to PostgreSQL has gone silent, and is closed")
        self._troubles.note_silence(self._opened_at)
        with suppress(RuntimeError):  # the process can start no more threads
            threading.Thread(target=end, name="casework-silence", daemon=True).start()

    def _ask(self, sql: str) -> bool:
        with closing(_Impatient.connect(**self._same_server)) as connection:
            return connection.execute(sql.encode(), self._backend).rowcount > 0


class Silent(psycopg.OperationalError):
    """The connection is of no more use."""


class _Impatient(psycopg.Connection[Any]):
    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        return super().wait(_within(gen, time.monotonic() + _ASKING_SECONDS), *args, **options)


def _within(exchange: PQGen[T], deadline: float) -> PQGen[T]:
    try:
        wanted = next(exchange)
        while (ready := (yield wanted)) or time.monotonic() < deadline:
            wanted = exchange.send(ready)
    except StopIteration as end:
        result: T = end.value
        return result
    raise Silent("the server does not answer")
