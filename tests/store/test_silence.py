import asyncio

import pytest

from casework import App, Unavailable
from casework.db import silence

from support import PATIENCE, pgbouncer, sql, until
from support.silent import switchboard

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def impatience(monkeypatch):
    monkeypatch.setattr(silence, "QUIET_SECONDS", 0.3)
    monkeypatch.setattr(silence, "GRACE_SECONDS", 0.2)


@pytest.fixture
async def board(postgres_db):
    async with switchboard(postgres_db) as board:
        yield board


def register(app):
    paid = []

    @app.effect
    async def pay(number: int) -> int:
        paid.append(number)
        return number

    @app.workflow
    async def payments(ctx):
        return [await pay(number) for number in range(10)]

    return payments, paid


@pytest.mark.parametrize(
    "words",
    [b"append_to_runs(", b"INSERT INTO journal", b"READ ONLY", b"UPDATE workers", b"LISTEN"],
    ids=["the loop's own", "a writer's", "a reader's", "the lease's", "the listener's"],
)
async def test_a_worker_gets_over_a_silent_connection(board, postgres_db, words):
    async with App(board.url) as app, App(postgres_db) as client:
        _, paid = register(app)
        register(client)
        await app.runs.list()
        if words == b"LISTEN":
            board.silence_once(words)
        async with app.worker(lease=4):
            if words != b"LISTEN":
                board.silence_once(words)
            while not board.silenced:
                paid.clear()
                run = await client.start("payments")
                assert await run.result(timeout=PATIENCE) == paid == list(range(10))
            await until(lambda: not any(link.is_silent for link in board.links))
            assert await (await client.start("payments")).result(timeout=PATIENCE)


async def test_a_listener_that_goes_silent_while_idle_listens_anew(board):
    async with App(board.url) as app, app.worker():
        [first] = await until(lambda: [link for link in board.links if link.has_listened])
        board.silence(first)
        await until(lambda: any(link.has_listened for link in board.links - {first}))


async def test_a_silent_commit_may_have_happened_and_its_locks_are_freed(board, postgres_db):
    def write(tx):
        tx.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        tx.all("SELECT pg_advisory_xact_lock(7)")
        tx.execute("SELECT 'the end'")

    async with App(board.url) as app:
        board.silence_once(b"the end")
        with pytest.raises(Unavailable) as caught:
            await app._database.write(write)
    assert caught.value.may_have_committed
    await until(lambda: sql(postgres_db, "SELECT pg_try_advisory_lock(7)")[0][0])


@pytest.mark.parametrize("pooled", [False, True])
async def test_a_long_statement_is_no_silence(postgres_server, postgres_db, pooled, caplog):
    async def sleep_through(url):
        async with App(url) as app:
            await app._database.write(lambda tx: tx.execute("SELECT pg_sleep(1.5)"))

    if not pooled:
        await sleep_through(postgres_db)
    elif pgbouncer.program():
        with pgbouncer.pooling(postgres_server) as url:
            await sleep_through(url)
    else:
        pytest.skip("PgBouncer is not installed")
    assert "silent" not in caplog.text


async def test_a_statement_that_goes_on_and_on_is_trouble_until_it_ends(postgres_db, monkeypatch):
    monkeypatch.setattr(silence, "TROUBLE_SECONDS", 0.5)
    async with App(postgres_db) as app:
        database = app._database
        waiting = database.read(lambda tx: tx.all("SELECT pg_sleep(20)"))
        assert "has not answered" in await until(database.trouble)
        sleeper = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        await asyncio.to_thread(sql, postgres_db, f"SELECT pg_cancel_backend(pid) {sleeper}")
        with pytest.raises(Unavailable):
            await waiting
        assert database.trouble() is None


async def test_silence_is_trouble_only_if_a_new_connection_does_not_help(board):
    async with App(board.url) as app:
        database = app._database
        await app.runs.list()
        board.silence_once(b"'large'")
        await database.read(lambda tx: tx.all("SELECT 'large'"))
        assert database.trouble() is None
        board.silences = lambda data: b"'large'" in data
        with pytest.raises(Unavailable, match="silent"):
            await database.read(lambda tx: tx.all("SELECT 'large'"))
        assert "keep going silent" in database.trouble()
