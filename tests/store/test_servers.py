"""PostgreSQL with standbys, poolers and publications, and releases that are too old."""

import asyncio
import sqlite3

import psycopg
import pytest

from casework import App, Invalid, Unavailable
from casework.db import postgres as driver

from support import PATIENCE, connect, pgbouncer, postgres, sql, until
from support.scenes import register_echo
from support.silent import switchboard


@pytest.fixture(scope="module")
def pair(postgres_installed):
    async def set_up(url):
        async with App(url) as app:
            await app.runs.list()

    with postgres.Server() as primary:
        asyncio.run(set_up(primary.url()))
        with postgres.Server(standby_of=primary) as standby:
            yield primary, standby


async def works(app):
    run = await app.start("echo", "hello")
    return await run.result(timeout=PATIENCE) == "hello"


@pytest.mark.slow
async def test_of_several_hosts_the_primary_is_taken(pair):
    primary, standby = pair
    url = f"postgresql://casework@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
    async with App(url) as app:
        register_echo(app)
        async with app.worker():
            assert await works(app)


@pytest.mark.slow
async def test_no_connection_stays_on_a_standby_that_the_address_led_to(pair):
    primary, standby = pair
    async with switchboard(primary.url()) as board, App(board.url) as app:
        echo = register_echo(app)
        async with app.worker():
            assert await works(app)
            board.target = standby.url()
            board.hang_up()
            await app.runs.list()  # a standby still serves reads
            with pytest.raises(Unavailable):
                await app.start(echo)
            board.target = primary.url()
            assert await works(app)
            ours = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'casework'"
            await until(lambda: not sql(standby.url(), ours))


@pytest.mark.slow
@pytest.mark.skipif(not pgbouncer.program(), reason="PgBouncer is not installed")
async def test_behind_a_pooler_nothing_listens_and_no_notification_is_kept(
    postgres_server, postgres_db
):
    with pgbouncer.pooling(postgres_server) as pooled:
        async with switchboard(pooled) as board, App(board.url) as app:
            sent = []
            board.silences = sent.append
            register_echo(app)
            async with app.worker():
                assert await works(app)
                with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as other:
                    for _ in range(20):  # as another program may, on each of the pool's sessions
                        other.execute("LISTEN casework")
                for _ in range(10):
                    assert await works(app)
            assert not any(b"LISTEN" in data for data in sent)
            resources = app._database._resources
            kept = [*resources.shared._idle, *resources.writer._idle]
            assert kept
            assert not any(connection._notifies_backlog for connection in kept)


@pytest.mark.no_tables
async def test_a_database_that_publishes_all_its_tables_is_set_up_and_erases(postgres_db):
    with connect(postgres_db) as connection:
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        try:
            async with App(postgres_db) as app:
                await app.memory.remember("lives in Porto", subject="ann", purpose="support")
                await app.erase_subject("ann")
        finally:
            connection.execute("DROP PUBLICATION everything")
    assert sql(postgres_db, "SELECT count(*) FROM memory_words") == [(0,)]
    without_identity = (
        "SELECT relname FROM pg_class c WHERE relnamespace = 'casework'::regnamespace"
        " AND relkind = 'r' AND relreplident <> 'f'"
        " AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"
    )
    assert sql(postgres_db, without_identity) == []


async def test_an_older_postgresql_is_refused(postgres_db, monkeypatch):
    monkeypatch.setattr(driver, "OLDEST", 99)
    async with App(postgres_db) as app:
        with pytest.raises(Invalid, match=r"is PostgreSQL \d+; casework needs 99 or later"):
            await app.runs.list()


async def test_an_older_sqlite_is_refused_before_a_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    async with App(tmp_path / "store.db") as app:
        with pytest.raises(Invalid, match=r"needs 3\.35 or later"):
            await app.runs.list()
    assert not list(tmp_path.iterdir())
