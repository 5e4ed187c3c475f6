"""The fast path of a commit on PostgreSQL: one statement, sent by the event loop itself.

A thread would have to wait for the GIL to send it, and so until the loop had nothing left to do.
This way the server commits some runs while the worker advances the others.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from copy import copy
from functools import partial

import msgspec
from psycopg import pq

from casework.db import silence
from casework.db.appending import Answer, AppendRequest
from casework.db.connection_postgres import Connection
from casework.db.pool import open_between_forks
from casework.db.threads import Threads
from casework.errors import Unavailable

# Enough to be worth a commit of their own while a round is still going on.
_PORTION = 24
# These bound how long sending holds up the loop. Anything larger is left to a thread.
_MOST_AT_ONCE, _MOST_BYTES_EACH = 128, 65_536

_Entry = tuple[bytes, Answer, AppendRequest]


class PostgresAppender:
    def __init__(
        self,
        connect: Callable[[], Connection],
        statement: Callable[[bytes], bytes],
        committed: Callable[[AppendRequest], None],
    ) -> None:
        """`statement` takes the appendages as a literal. `committed` hears one of each commit."""
        self._connect, self._statement, self._committed = connect, statement, committed
        self._loop = asyncio.get_running_loop()
        self._connection: Connection | None = None
        self._socket = -1
        self._opener = Threads(1, "casework-connecting")
        self._connecting = self._closed = False
        self._can_watch_sockets = True
        self._waiting: list[_Entry] = []
        self._sent: list[_Entry] = []
        #: The places of those sent that the server says it has stored.
        self._stored: list[int] = []
        #: When the connection last moved, and what looks after it while an answer is due.
        self._moved_at = 0.0
        self._watcher: asyncio.TimerHandle | asyncio.Future[bool] | None = None

    def add(self, request: AppendRequest, answer: Answer) -> None:
        encoded = msgspec.json.encode(request)
        if len(encoded) > _MOST_BYTES_EACH:
            self._loop.call_soon(answer, False)
            return
        self._waiting.append((encoded, answer, request))
        if len(self._waiting) % _PORTION == 0:
            if self._sent:
                self._receive()
            self.flush()

    def flush(self) -> None:
        if self._sent or self._connecting or self._closed or not self._waiting:
            return
        if self._connection:
            self._sent, self._waiting = self._waiting[:_MOST_AT_ONCE], self._waiting[_MOST_AT_ONCE:]
            self._talk(self._send)
            if self._watcher is None:
                self._watch()
        elif self._can_watch_sockets:
            self._connecting = True
            attempt = self._loop.run_in_executor(self._opener, self._connect)
            attempt.add_done_callback(self._connected)
        else:
            self._pass_over()

    def _pass_over(self) -> None:
        self._loop.call_soon(_answer, self._waiting, set())
        self._waiting = []

    def close(self) -> None:
        self._closed = True
        self._opener.shutdown(wait=False)
        if self._watcher:
            self._watcher.cancel()
        self._hang_up()

    def _connected(self, attempt: asyncio.Future[Connection]) -> None:
        self._connecting = False
        if attempt.exception():  # the full transaction reports the cause
            self._pass_over()
            return
        connection = attempt.result()
        # A duplicate, because libpq closes its own on an error, while the loop still watches it.
        self._socket = socket.dup(connection.fileno())
        try:
            if not self._closed:
                self._loop.add_reader(self._socket, self._receive)
                self._connection = connection
        except NotImplementedError:  # the default loop on Windows
            self._can_watch_sockets = False
        if self._connection is None:
            socket.close(self._socket)
            connection.close()
        self.flush()

    def _watch(self) -> None:
        """One timer serves many commits: one for each would slow them."""
        self._watcher = None
        if not (self._sent and self._connection):
            return
        if (left := self._moved_at + silence.QUIET_SECONDS - time.monotonic()) > 0:
            self._watcher = self._loop.call_later(left, self._watch)
            return
        line, since = self._connection.line, self._moved_at
        ask = partial(open_between_forks, partial(line.is_at_work, since))
        self._watcher = self._loop.run_in_executor(self._opener, ask)
        self._watcher.add_done_callback(partial(self._asked, line, since))

    def _asked(self, line: silence.Line, since: float, answer: asyncio.Future[bool]) -> None:
        def give_up(_: object) -> None:
            line.give_up()
            raise ConnectionError

        def look_again() -> None:
            if self._moved_at != since:
                line.rest()
            elif not at_work:
                self._talk(give_up)
            self._watch()

        if not self._closed:
            at_work = answer.exception() is not None or answer.result()
            seconds = silence.QUIET_SECONDS if at_work else silence.GRACE_SECONDS
            self._watcher = self._loop.call_later(seconds, look_again)

    def _talk(self, exchange: Callable[[pq.abc.PGconn], None]) -> None:
        try:
            if self._connection:
                self._moved_at = time.monotonic()
                exchange(self._connection.pgconn)
        except BaseException as error:  # after Ctrl-C too, nobody knows how far it got
            self._hang_up()
            sent, self._sent = self._sent, []
            for _, answer, _ in sent:
                problem = "the connection to PostgreSQL broke during a commit"
                self._loop.call_soon(answer, Unavailable(problem, may_have_committed=True))
            self._loop.call_soon(self.flush)
            if not isinstance(error, Exception):
                raise

    def _send(self, server: pq.abc.PGconn) -> None:
        given = b"[%b]" % b",".join([encoded for encoded, _, _ in self._sent])
        self._stored = []
        tag = self._connection.line.tag.encode() if self._connection else b""
        server.send_query(tag + self._statement(pq.Escaping(server).escape_literal(given)))
        if server.flush():
            self._loop.add_writer(self._socket, self._talk, self._send_more)

    def _send_more(self, server: pq.abc.PGconn) -> None:
        if not server.flush():
            self._loop.remove_writer(self._socket)

    def _receive(self) -> None:
        self._talk(self._take_results)

    def _take_results(self, server: pq.abc.PGconn) -> None:
        server.consume_input()
        while server.notifies():  # others' notifications, behind a pooler
            pass
        while self._sent and not server.is_busy():
            if (result := server.get_result()) is None:
                self._finish(server)
                return
            # A later result overrules the rows, as when the commit itself fails.
            places = result.get_value(0, result.nfields - 1) if result.ntuples else None
            self._stored = msgspec.json.decode(places) if places else []

    def _finish(self, server: pq.abc.PGconn) -> None:
        if server.transaction_status != pq.TransactionStatus.IDLE:
            raise ConnectionError
        if self._connection and (doubt := self._connection.take_doubt()):
            for _, answer, _ in self._sent:
                self._loop.call_soon(answer, copy(doubt))
        else:
            if self._stored:
                self._committed(self._sent[self._stored[0] - 1][2])
            self._loop.call_soon(_answer, self._sent, set(self._stored))
        self._sent = []
        if self._connection and self._connection.is_read_only:
            self._hang_up()
        self.flush()

    def _hang_up(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.line.rest()
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            socket.close(self._socket)
            connection.close()


def _answer(sent: list[_Entry], stored: set[int]) -> None:
    for place, (_, answer, _) in enumerate(sent, 1):
        answer(place in stored)
