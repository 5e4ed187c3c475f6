"""What the tests share."""

import asyncio
import inspect
import os
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE = 30
#: For a process that imports the tests' own modules, and the same casework as this one.
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))


class Clock:
    """Stands still until it is moved."""

    _is_simulated = True

    def __init__(self):
        self.now = datetime(2030, 1, 7, 9, 0, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **duration):
        self.now += timedelta(**duration)


async def until(condition, patience=PATIENCE):
    """Returns the first true value of a function, which may be async."""
    deadline = time.monotonic() + patience
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition)}"
        await asyncio.sleep(0.005)


async def reaches(app, run, status, reason=""):
    """Waits until the run has the status and its reason holds the text, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        found = await app.runs.get(run.id)
        if found.status == status and reason in (found.reason or ""):
            return found
        assert time.monotonic() < deadline, f"wanted {status}, but: {found.status}, {found.reason}"
        await asyncio.sleep(0.005)


def is_postgres(db):
    return db.startswith("postgresql://")


@contextmanager
def connect(db):
    """A raw connection in autocommit mode, to look behind the API or to damage the store."""
    if is_postgres(db):
        import psycopg

        with psycopg.connect(db, autocommit=True) as connection:
            connection.execute("SET search_path = casework")
            yield connection
    else:
        with closing(sqlite3.connect(db, isolation_level=None, timeout=PATIENCE)) as connection:
            yield connection


@contextmanager
def locked(db, mode="EXCLUSIVE"):
    """Keeps workers from writing, once those that are in a write transaction have left it."""
    with connect(db) as connection:
        if is_postgres(db):
            from psycopg.errors import LockNotAvailable

            # It gives way before PostgreSQL would find a deadlock, and pick either side as victim.
            connection.execute("SET lock_timeout = '200ms'")
            while True:
                try:
                    connection.execute(f"BEGIN; LOCK workers, runs IN {mode} MODE")
                    break
                except LockNotAvailable:
                    connection.execute("ROLLBACK")
        else:
            connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("ROLLBACK")


def sql(db, statement, *values):
    """Runs one statement, with ? for its values, and returns its rows."""
    with connect(db) as connection:
        if is_postgres(db):
            statement = statement.replace("%", "%%").replace("?", "%s")
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else []
