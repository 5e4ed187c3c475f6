"""The usual commit reads nothing, so all that fences it is in the statement itself."""

import asyncio
import json
import socket
from contextlib import closing

import pytest

from casework import App
from casework.db.appending_postgres import PostgresAppender
from casework.db.transaction import draw_salts
from casework.engine.core import turns
from casework.engine.worker.committer import append_request
from casework.journal import rows
from casework.journal.records import Began
from casework.journal.rows import Claim

from support import PATIENCE, connect, sql, until
from support.scenes import register_echo

on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture
async def owned(app):
    """A run that the worker "new" owns in generation 2, and a way to append to it."""
    run = await app.start(register_echo(app))

    def take_over(tx):
        row = rows.lock(tx, app.tenant, run.id)
        row.owner, row.generation = "new", 2
        rows.save(tx, row)
        return turns.JournalEnd(row.updated_at, row.length, row.head)

    async def append(*tenures, body=None):
        answers = [asyncio.get_running_loop().create_future() for _ in tenures]
        for tenure, answer in zip(tenures, answers, strict=True):
            claim = Claim(app.tenant, run.id, None, *tenure)
            turn = turns.Turn(claim, 1, [Began(1, body=body)], end=end)
            appender.add(append_request(turn, draw_salts()), answer.set_result)
        appender.flush()
        return await asyncio.wait_for(asyncio.gather(*answers), PATIENCE)

    end = await app._database.write(take_over)
    with closing(app._database.appender()) as appender:
        yield run, append


async def length_of(app, db, run):
    await app.runs.verify(run.id)
    return sql(db, "SELECT count(*) FROM journal")[0][0]


@pytest.mark.parametrize("order", [1, -1])
async def test_a_stale_turn_beside_the_owners_leaves_the_journal_whole(app, db, owned, order):
    run, append = owned
    tenures = [("old", 1), ("new", 1), ("new", 2)]
    assert await append(*tenures[::order]) == [False, False, True][::order]
    assert await length_of(app, db, run) == 2


async def test_nothing_is_appended_past_an_unread_order(app, db, owned):
    run, append = owned
    await app.runs.pause(run.id, by="Ada")
    assert await append(("new", 2)) == [False]
    assert await length_of(app, db, run) == 1


# Together they outgrow a socket's buffer.
STALE, BULKY = [("old", 1)] * 127, b'"%b"' % (b"'\\\\%" * 11_000)


async def test_a_turn_is_stored_whole_and_only_once_however_much_goes_with_it(app, db, owned):
    run, append = owned
    assert await append(*STALE, ("new", 2), body=BULKY) == [False] * len(STALE) + [True]
    assert await append(("new", 2), body=b"1") == [False]
    assert await length_of(app, db, run) == 2


@on_postgres
async def test_a_large_turn_is_left_to_a_thread(app, db, owned):
    run, append = owned
    assert await append(("new", 2), body=BULKY * 2) == [False]
    assert await length_of(app, db, run) == 1


@on_postgres
async def test_a_connection_that_dies_while_sending_fails_those_turns_and_no_others(
    app, db, owned, monkeypatch
):
    run, append = owned
    send = PostgresAppender._send

    def send_and_cut(appender, server):
        with socket.socket(fileno=socket.dup(server.socket)) as line:
            line.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        send(appender, server)
        sql(db, "SELECT pg_terminate_backend(?, 30000)", server.backend_pid)

    with monkeypatch.context() as patch:
        patch.setattr(PostgresAppender, "_send", send_and_cut)
        answers = await append(*STALE, body=BULKY)
    assert all(each is False or each.may_have_committed for each in answers)
    await until(lambda: is_stored(append))
    assert await length_of(app, db, run) == 2


async def is_stored(append):
    return await append(("new", 2)) == [True]


@on_postgres
@pytest.mark.usefixtures("owned")
async def test_the_plan_that_a_new_store_keeps_goes_by_the_primary_key(app, db):
    [(run_id,)] = sql(db, "SELECT id FROM runs")
    given = json.dumps([[app.tenant, run_id, "old", 1, 1, 1, 2, "", []]])
    with connect(db) as connection, connection.transaction():
        connection.execute("SELECT append_to_runs(%s)", [given])
        used = connection.execute(
            "SELECT indexrelid::regclass::text FROM pg_index"
            " WHERE indrelid = 'runs'::regclass AND pg_stat_get_xact_numscans(indexrelid) > 0"
        )
        assert used.fetchall() == [("runs_pkey",)]


@on_postgres
async def test_a_locked_run_is_passed_over_without_waiting(app, db, owned):
    run, append = owned
    with connect(db) as connection, connection.transaction():
        connection.execute("SELECT 1 FROM runs FOR UPDATE")
        assert await append(("new", 2)) == [False]
    assert await append(("new", 2)) == [True]
    assert await length_of(app, db, run) == 2


@on_postgres
async def test_a_commit_that_fails_at_its_very_end_is_not_taken_for_stored(app, db, owned):
    run, append = owned
    sql(
        db, "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END'"
    )
    sql(
        db,
        "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON journal"
        " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()",
    )
    assert await append(("new", 2)) == [False]
    assert await length_of(app, db, run) == 1


@on_postgres
async def test_calls_go_on_under_a_loop_that_cannot_watch_sockets(app, db, monkeypatch):
    def refuse(*_):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.get_running_loop(), "add_reader", refuse)
    made, count = counting(app)
    async with app.worker():
        await (await app.start(count)).result()
    assert made == [0, 1, 2]


def counting(app, gate=None):
    made = []

    @app.effect
    async def note(number: int) -> None:
        made.append(number)
        if gate and number == 1:
            await gate.wait()

    @app.workflow
    async def count(ctx):
        for number in range(3):
            await note(number)

    return made, count


async def test_a_store_that_goes_back_under_a_worker_gets_no_gap(app, db):
    made, count = counting(app, gate := asyncio.Event())
    async with app.worker():
        run = await app.start(count)
        await until(lambda: made == [0, 1])
        # As a failover to a replica would, which had the first call and not its end.
        sql(db, "UPDATE runs SET length = 3, head = (SELECT hash FROM journal WHERE seq = 3)")
        sql(db, "DELETE FROM journal WHERE seq > 3")
        gate.set()
        await until(lambda: sql(db, "SELECT status FROM runs") == [("needs_repair",)])
    await app.runs.verify(run.id)
    assert [call.status for call in await app.runs.history(run.id)] == ["in_doubt"]
    assert made == [0, 1]


@on_postgres
async def test_every_commit_of_a_worker_is_synced_although_the_server_would_not(app, db):
    await app.runs.list()
    sql(db, "CREATE TABLE settings (synced text)")
    note = "INSERT INTO casework.settings VALUES (current_setting('synchronous_commit'))"
    body = f"$$BEGIN {note}; RETURN NEW; END$$"
    sql(db, f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS {body}")
    sql(db, "CREATE TRIGGER noted AFTER INSERT ON journal FOR EACH ROW EXECUTE FUNCTION note()")
    async with App(f"{db}?options=-csynchronous_commit%3Doff") as careless:
        _, count = counting(careless)
        async with careless.worker():
            await (await careless.start(count)).result()
    assert set(sql(db, "SELECT synced FROM settings")) == {("on",)}
