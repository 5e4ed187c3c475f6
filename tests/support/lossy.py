"""Ways to a database that lose a chosen write commit, or only the answer to it.

`fate` is asked at each write commit. It returns `None` to let it be, or what to lose.
"""

import sqlite3
from contextlib import asynccontextmanager

from casework import App

from support import is_postgres
from support.silent import ANSWER, COMMIT, switchboard

__all__ = ["ANSWER", "COMMIT", "Losses", "lossy_app", "proxy"]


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
    async with switchboard(db, fate) as board:
        yield board.url
