"""For tests of upkeep: filled stores, a made-up next release, and crashes at a chosen step."""

import asyncio
import itertools
import lzma
import multiprocessing
import os
import shutil
import signal
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from casework import App, Invalid
from casework.db import schema
from casework.upkeep.tables import TABLES

from support import PATIENCE, ROOT, connect, is_postgres, sql, until

#: For tests that fill a whole store, which costs several times as much there.
slow_on_postgres = pytest.mark.parametrize(
    "db", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)

FORMATS = ROOT / "tests" / "upkeep" / "formats"
NEXT_FORMAT = {
    "regions.sql": """
        ALTER TABLE cases ADD COLUMN region TEXT;
        UPDATE cases SET region = 'north';
        CREATE INDEX cases_by_region ON cases (tenant, region);
        CREATE TABLE regions (position SERIAL PRIMARY KEY, name TEXT NOT NULL, map BLOB);
        INSERT INTO regions (name) SELECT DISTINCT region FROM cases;
    """,
    "tuning.postgres.sql": "ALTER TABLE regions ALTER map SET STATISTICS 0;",
    "tuning.sqlite.sql": "UPDATE regions SET map = zeroblob(0) WHERE 0;",
}


@contextmanager
def next_release(**more_files):
    """Until the block ends, casework is a release with one more format."""
    with tempfile.TemporaryDirectory() as folder:
        migrations = Path(shutil.copytree(schema.MIGRATIONS, Path(folder, "migrations")))
        (newest := migrations / f"{schema.FORMAT + 1:04}").mkdir()
        for name, script in (NEXT_FORMAT | {f"{k}.sql": v for k, v in more_files.items()}).items():
            (newest / name).write_text(script)
        with mock.patch.multiple(schema, FORMAT=schema.FORMAT + 1, MIGRATIONS=migrations):
            yield


def duplicate(original, path):
    """A SQLite file with the same rows, which casework takes for an original."""
    path = str(shutil.copy(original, path))
    sql(path, "DELETE FROM casework_home")
    return path


async def stock(db, template):
    """Fills an empty database with the rows of a SQLite file, as if they were its own."""
    if not is_postgres(db):
        duplicate(template, db)
        return
    with tempfile.TemporaryDirectory() as folder:
        async with App(duplicate(template, folder)) as app:
            await app.db.move(db)


def tenant_rows(db):
    with connect(str(db)) as connection:
        tables = {name: connection.execute(f"SELECT * FROM {name}").fetchall() for name in TABLES}
    return {name: sorted(rows, key=repr) for name, rows in tables.items() if rows}


async def works(db):
    async with App(db) as app:
        try:
            return bool(await app.runs.list())
        except Invalid:
            return False


async def crashes(db, act, step, points):
    """Runs `act(app)` in a process that gets kill -9 at that step. False if it ended sooner.

    Entering or leaving any of `points`, each an object and its method's name, is a step.
    """

    def main():
        steps = itertools.count()

        def perhaps_die():
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        def watched(function):
            def call(*arguments, **options):
                perhaps_die()
                result = function(*arguments, **options)
                perhaps_die()
                return result

            return call

        for owner, name in points:
            setattr(owner, name, watched(getattr(owner, name)))
        asyncio.run(act(App(db)))
        os._exit(0)  # an orderly exit would wait for the parent's threads

    def fork():
        process = multiprocessing.get_context("fork").Process(target=main, daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            process.start()
        process.join(PATIENCE)
        return process.exitcode

    status = await asyncio.to_thread(fork)
    assert status in (0, -signal.SIGKILL)
    return status != 0


async def deserted(db):
    """Waits until PostgreSQL has noticed that casework's connections are gone."""
    ours = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'casework'"
    if is_postgres(db):
        await until(lambda: not sql(db, ours))


async def upgraded(stored, db, folder):
    """The address of an older release's packed store, migrated, on the same database as `db`."""
    path = folder / "stored.db"
    path.write_bytes(lzma.decompress(stored.read_bytes()))
    async with App(path) as app:
        await app.db.migrate()
        if is_postgres(db):
            await app.db.move(db)
    return db if is_postgres(db) else path
