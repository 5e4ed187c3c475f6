import subprocess
import sys
from datetime import UTC, datetime

import pytest
from conftest import unavailable

from casework import App
from casework.testing import conformance

from support import pgbouncer, sql
from support.snapshots import every_row

PUBLIC = {name for name in dir(App) if not name.startswith("_")}


class OnlyPublic:
    def __init__(self, app):
        self._app = app

    def __getattr__(self, name):
        if name not in PUBLIC:
            raise AttributeError(name)
        return getattr(self._app, name)

    def for_tenant(self, name):
        return OnlyPublic(self._app.for_tenant(name))


async def occupy(db):
    """Leaves all that a careless worker would touch: overdue work, a run and a dead worker."""
    async with App(db) as app:

        @app.workflow
        async def listen(ctx): ...

        past = datetime(2001, 1, 1, tzinfo=UTC)
        case = (await app.cases.open("claim", {"claim": "1"})).case
        await app.deadlines.add(case.id, "answer", past)
        await app.tasks.open("Pay?", due=past)
        await app.events.send("goods", {"order": "a"}, id="1")
        await app.start(listen, key="1")
    sql(db, "INSERT INTO workers (id, expires_at) VALUES ('gone', 0)")


async def passes_and_changes_nothing(db, url, **options):
    await occupy(db)
    before = every_row(db)
    report = await conformance.run(url, **options)
    assert report, report
    assert [result.name for result in report.results] == conformance.names()
    assert every_row(db) == before


@pytest.mark.slow
async def test_any_object_with_the_public_methods_passes_on_sqlite(sqlite_db):
    await passes_and_changes_nothing(
        sqlite_db, sqlite_db, connect=lambda: OnlyPublic(App(sqlite_db))
    )


@pytest.mark.slow
async def test_postgres_passes_and_keeps_its_rows(postgres_db):
    await passes_and_changes_nothing(postgres_db, postgres_db)


@pytest.mark.slow
async def test_pgbouncer_in_transaction_mode_passes(postgres_db, postgres_server):
    if pgbouncer.program() is None:
        unavailable("pgbouncer is not installed")
    with pgbouncer.pooling(postgres_server) as url:
        await passes_and_changes_nothing(postgres_db, url)


@pytest.mark.slow
def test_the_command_ends_with_the_counts_of_at_least_fifty_checks(sqlite_db):
    command = [sys.executable, "-m", "casework", "conformance", sqlite_db]
    done = subprocess.run(command, capture_output=True, text=True)
    count = len(conformance.names())
    assert count >= 50
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.splitlines()[-1] == f"{count} checks: {count} passed, 0 failed"
