"""Ways to a database that lose a chosen write commit, or only the answer to it.

`fate` is asked at each write commit. It returns `None` to let it be, or what to lose.
"""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from casework import App

from support import is_postgres

ANSWER, COMMIT = "the answer", "the commit"


class Losses:
    """A fate that is planned by counting commits."""

    def __init__(self):
        self.planned = []

    def plan(self, loss, *, commit=1):
        self.planned = [None] * (commit - 1) + [loss]

    def __call__(self):
        return self.planned.pop(0) if self.planned else None


@asynccontextmanager
async def lossy_app(db, fate, **options):
    if is_postgres(db):
        async with proxy(db, fate) as url, App(url, **options) as app:
            yield app
    else:
        async with App(db, **options) as app:
            _spoil_commits(app._database._resources.driver, fate)
            yield app


class _FailingDisk:
    """Stands for a connection whose commit ends in an I/O error, written or not."""

    def __init__(self, connection, loss):
        self._connection, self._loss = connection, loss

    def execute(self, statement):
        if self._loss == ANSWER:
            self._connection.execute(statement)
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorcode = sqlite3.SQLITE_IOERR_FSYNC
        raise error


def _spoil_commits(driver, fate):
    real_commit = driver._commit

    def commit(connection, *, write):
        loss = write and fate()
        real_commit(_FailingDisk(connection, loss) if loss else connection, write=write)

    driver._commit = commit


@asynccontextmanager
async def proxy(db, fate):
    address, links = urlsplit(db), []

    async def link(from_client, to_client):
        try:
            from_server, to_server = await asyncio.open_connection(address.hostname, address.port)
        except ConnectionError:
            to_client.close()
            return
        loss = None

        async def answers():
            with suppress(ConnectionError):
                while (data := await from_server.read(1 << 16)) and loss is None:
                    to_client.write(data)
            to_client.close()

        answering, writing = asyncio.create_task(answers()), False
        with suppress(ConnectionError):
            while data := await from_client.read(1 << 16):
                if b"BEGIN ISOLATION" in data:
                    writing = b"READ ONLY" not in data
                if (writing and data.endswith(b"COMMIT\0")) or b"casework.append_to_runs(" in data:
                    loss = fate()
                if loss == COMMIT:
                    break
                to_server.write(data)
        to_server.close()
        await answering

    def accept(*streams):
        links.append(asyncio.create_task(link(*streams)))

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        try:
            yield db.replace(f":{address.port}/", f":{port}/")
        finally:
            await asyncio.gather(*links)
