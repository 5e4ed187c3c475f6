import asyncio

import pytest

from casework import App, Corrupt

from support import reaches, sql, until
from support.scenes import register_echo, register_waiter, start_waiting

DAMAGED_RUNS = pytest.mark.parametrize(
    ("column", "value"), [("status", "finished"), ("head", b"short")]
)


@DAMAGED_RUNS
async def test_an_unreadable_run_is_named_and_never_becomes_a_default(app, db, column, value):
    run = await app.start(register_echo(app), key="K")
    sql(db, f"UPDATE runs SET {column} = ?", value)
    for look in [
        lambda: app.runs.get(run.id),
        lambda: app.runs.find(key="K"),
        lambda: app.runs.list(),
        lambda: app.runs.history(run.id),
        lambda: app.runs.cancel(run.id),
        lambda: app.start("echo", key="K"),
        lambda: run.result(timeout=0.05),
    ]:
        with pytest.raises(Corrupt) as damage:
            await look()
        assert run.id in damage.value.row


@DAMAGED_RUNS
async def test_a_worker_reports_an_unreadable_run_and_does_the_rest(app, db, caplog, column, value):
    echo = register_echo(app)
    damaged, whole = await app.start(echo, 1), await app.start(echo, 2)
    sql(db, f"UPDATE runs SET {column} = ? WHERE id = ?", value, damaged.id)
    async with app.worker(concurrency=1):
        assert await whole.result() == 2
        await until(lambda: damaged.id in caplog.text)


@pytest.mark.parametrize("value", ["yesterday", 2**63 - 1])
async def test_a_time_that_is_no_time_is_corrupt(sqlite_db, value):
    async with App(sqlite_db) as app:
        run = await app.start(register_echo(app))
        sql(sqlite_db, "UPDATE runs SET created_at = ?", value)
        with pytest.raises(Corrupt, match=run.id):
            await app.runs.get(run.id)


@pytest.mark.parametrize(
    ("column", "value"),
    [("payload", b"{broken"), ("keys", b"\xff"), ("keys", b"7"), ("keys", b"{}")],
)
async def test_an_unreadable_dead_letter_is_named(app, db, column, value):
    await app.events.send("paid", {"invoice": "A"}, id="e-7", keep_for=0)
    sql(db, f"UPDATE events SET {column} = ?", value)
    with pytest.raises(Corrupt, match="e-7"):
        await app.events.dead()


@pytest.mark.parametrize(
    ("column", "value"), [("facts", "{broken"), ("kind", "odd"), ("body", b"{")]
)
async def test_unreadable_mail_stops_its_own_run_only(app, db, column, value):
    register_waiter(app)
    async with app.worker():
        damaged, whole = await start_waiting(app), await start_waiting(app)
    for payload in [1, 2]:
        await app.events.send("paid", payload=payload)
    sql(db, f"UPDATE mailbox SET {column} = ? WHERE run_id = ?", value, damaged.id)
    async with app.worker():
        assert await whole.result() == 2
        await reaches(app, damaged, "needs_repair", "cannot be trusted")


async def test_a_start_that_fails_half_way_leaves_no_trace_and_spares_its_neighbours(app, db):
    echo = register_echo(app)
    await app.runs.list()
    sql(db, "CREATE UNIQUE INDEX one_label ON runs (label)")
    await app.start(echo, label="taken")

    starts = [app.start(echo, key=label, label=label) for label in ["a", "taken", "b"]]
    first, refused, last = await asyncio.gather(*starts, return_exceptions=True)
    assert isinstance(refused, Corrupt)
    assert first.created
    assert last.created
    assert sql(db, "SELECT count(*) FROM journal") == [(3,)]
    assert (await app.start(echo, key="taken")).created
