"""Dumps, recoveries, failovers and reloads, with servers of their own."""

import asyncio
import subprocess
from contextlib import AsyncExitStack

import pytest

from casework import Unavailable
from casework.db import home

from support import postgres, reaches, sql, until

pytestmark = pytest.mark.slow


@pytest.fixture
def primary(postgres_installed):
    with postgres.Server() as server:
        yield server


@pytest.fixture
def standby(primary):
    with postgres.Server(standby_of=primary) as server:
        yield server


def run_program(name, *arguments):
    subprocess.run([postgres.programs() / name, *arguments], check=True)


async def configure(server, **settings):
    for name, value in settings.items():
        sql(server.url(), f"ALTER SYSTEM SET {name} = '{value}'")
    sql(server.url(), "SELECT pg_reload_conf()")
    await until(lambda: sql(server.url(), f"SHOW {name}") == [(value,)])


async def replicate_synchronously(primary):
    await configure(primary, synchronous_standby_names="*")
    synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
    await until(lambda: sql(primary.url(), synchronous))


async def caught_up(primary, standby):
    [(end,)] = sql(primary.url(), "SELECT pg_current_wal_flush_lsn()")
    await until(lambda: sql(standby.url(), "SELECT pg_last_wal_replay_lsn() >= ?", end)[0][0])


def either(primary, standby):
    hosts = f"127.0.0.1:{primary.port},127.0.0.1:{standby.port}"
    return f"postgresql://casework@{hosts}/postgres?target_session_attrs=read-write"


@pytest.mark.parametrize("where", ["tables", "rows", "database", "cluster"])
async def test_a_restored_dump_does_not_pay_again(billing, primary, tmp_path, where):
    db, dump = primary.url(), tmp_path / "dump"
    run = await billing.start(db)
    run_program("pg_dump", "-Fc", "--schema=casework", "--file", dump, db)
    await billing.finish(db, run)
    async with AsyncExitStack() as stack:
        options = {"tables": ["--clean"], "rows": ["--data-only"]}.get(where, [])
        if where == "rows":
            tables = sql(db, "SELECT tablename FROM pg_tables WHERE schemaname = 'casework'")
            sql(db, f"TRUNCATE {', '.join(name for (name,) in tables)}")
        elif where == "database":
            sql(db, "CREATE DATABASE staging")
            db = primary.url("staging")
        elif where == "cluster":
            db = stack.enter_context(postgres.Server()).url()
        run_program("pg_restore", *options, "--dbname", db, dump)
        await billing.finds_a_copy(db, run, where)


async def test_a_crash_a_vacuum_and_a_rename_make_no_copy(billing, primary):
    sql(primary.url(), "CREATE DATABASE billing")
    sql(primary.url(), "CREATE ROLE clerk LOGIN")
    sql(primary.url(), "ALTER DATABASE billing OWNER TO clerk")
    run = await billing.start(primary.url("billing").replace("casework@", "clerk@"))
    primary.crash()
    primary.start()
    sql(primary.url("billing"), "VACUUM (FULL, FREEZE)")
    sql(primary.url(), "ALTER DATABASE billing RENAME TO books")
    await billing.finish(primary.url("books").replace("casework@", "clerk@"), run)


async def test_a_recovery_to_an_earlier_point_does_not_pay_again(billing, primary, standby):
    run = await billing.start(primary.url())
    await caught_up(primary, standby)
    standby.crash()
    sql(primary.url(), "SELECT pg_create_restore_point('night')")
    await billing.finish(primary.url(), run)
    primary.crash()
    data = standby.folder / "data"
    (data / "standby.signal").rename(data / "recovery.signal")
    with (data / "postgresql.auto.conf").open("a") as settings:
        settings.write(
            f"restore_command = 'cp {primary.folder}/data/pg_wal/%f %p'\n"
            "recovery_target_name = 'night'\nrecovery_target_action = 'promote'\n"
        )
    standby.start()
    await until(lambda: sql(standby.url(), "SELECT pg_is_in_recovery()") == [(False,)])
    await billing.finds_a_copy(standby.url(), run, "recovered or promoted")


async def test_runs_go_on_after_a_failover_if_the_workers_find_their_commits(
    billing, primary, standby
):
    await replicate_synchronously(primary)
    db = either(primary, standby)
    async with billing.app(db) as one, billing.app(db) as two, one.worker(), two.worker():

        @one.workflow
        async def later(ctx):
            await ctx.wait_for("go")
            return await ctx.child("settle")

        await (await two.start("settle")).result()
        run = await one.start(later)
        await reaches(one, run, "waiting")
        primary.crash()
        sql(standby.url(), "ALTER SYSTEM RESET synchronous_standby_names")
        standby.promote()
        async with billing.app(db) as newcomer:
            await newcomer.events.send("go")
            assert await newcomer.runs.result(run.id) == "paid"
            assert await newcomer.db.copy_status() is None
    assert len(billing.paid) == 2
    await billing.finish(db, await billing.start(db))


async def test_a_worker_whose_commits_a_failover_lost_does_not_pay_again(billing, primary, standby):
    async with billing.app(either(primary, standby)) as app:
        run = await app.start("settle")
        await app.runs.pause(run.id)
        async with app.worker():
            await caught_up(primary, standby)
            standby.crash()
            await app.runs.resume(run.id)
            assert await run.result() == "paid"
            primary.crash()
            standby.start()
            standby.promote()
            assert "lacks commits" in (await app.db.copy_status()).reason
            await until(lambda: sql(standby.url(), "SELECT 1 FROM copies"))
            await app.runs.resume(run.id)
            assert await app.runs.result(run.id) == "found"
    assert len(billing.paid) == 1


async def test_a_promoted_clone_is_a_copy_while_the_workers_stay_with_the_original(
    billing, primary, standby, monkeypatch
):
    monkeypatch.setattr(home, "VOUCH_TIMEOUT_SECONDS", 0.5)
    async with billing.app(primary.url()) as app, app.worker():
        await caught_up(primary, standby)
        standby.promote()
        async with billing.app(standby.url()) as clone:
            await clone.start("settle")
            assert (await clone.db.copy_status()).marked_at
        assert await (await app.start("settle")).result() == "paid"
        assert await app.db.copy_status() is None


async def test_a_reload_cannot_switch_synchronous_commit_off(billing, primary):
    async with billing.app(db := primary.url()) as app:
        run = await app.start("settle")
        await configure(primary, wal_writer_delay="10s", synchronous_commit="off")
        async with app.worker():
            await run.result()
    primary.crash()
    primary.start()
    async with billing.app(db) as app:
        assert (await app.runs.get(run.id)).status == "completed"


async def test_a_cancelled_wait_for_the_standby_is_no_commit(billing, primary, standby):
    await replicate_synchronously(primary)
    await configure(primary, client_min_messages="error")
    preparing, away = asyncio.Event(), asyncio.Event()

    def cancel_waits():
        waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        return sql(primary.url(), f"SELECT pg_cancel_backend(pid) {waiting}")

    async with billing.app(primary.url()) as app:
        sent = []

        @app.step
        async def prepare() -> None:
            preparing.set()
            await away.wait()

        @app.effect
        async def send() -> None:
            sent.append(1)

        @app.workflow
        async def order(ctx):
            await prepare()
            await send()

        async with app.worker():
            run = await app.start(order)
            await preparing.wait()
            standby.crash()
            away.set()
            try:
                for _ in range(2):  # the repeat finds the run, which is still not safe
                    start = asyncio.ensure_future(app.start("settle", key="7"))
                    await until(lambda: cancel_waits() is None or start.done())  # noqa: B023
                    with pytest.raises(Unavailable, match="standby") as raised:
                        start.result()
                    assert raised.value.may_have_committed
                for _ in range(5):
                    await until(cancel_waits)
                assert not sent
            finally:
                standby.start()
            await until(lambda: is_at_rest(app, run))
        assert len(sent) <= 1


async def is_at_rest(app, run):
    return (await app.runs.get(run.id)).status in ("completed", "needs_repair")
