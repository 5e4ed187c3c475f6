"""One bad run harms no other."""

import asyncio
import os
import sys
import threading
import time
from decimal import Decimal
from functools import partial

import pytest

from casework import App, Landed, NeedsRepair, Observation, current_call
from casework.engine.core import planner
from casework.engine.worker import driver, watchdog, worker
from casework.journal import chain
from casework.runs import ownership

from support import PATIENCE, poisoned, reaches, sql, until
from support.processes import Processes
from support.scenes import Gate, only_call, start_calling


@pytest.mark.slow
@pytest.mark.parametrize("poison", ["bad code", "bad step"])
async def test_a_run_that_kills_workers_is_singled_out(db, tmp_path, poison):
    async def has_ended():
        statuses = sorted(run.status for run in await app.runs.list())
        return statuses == ["completed"] * 5 + ["needs_repair"]

    async def died_or_ended():
        return not process.alive or await has_ended()

    async with App(db) as app:
        app.workflow(poisoned.scan)
        bad = await app.start("scan", poison)
        for _ in range(5):
            await app.start("scan", "good")
        with Processes(tmp_path, db) as processes:
            while not await has_ended():
                assert len(processes.started) <= 10
                process = processes.casework("worker", "support.poisoned:app")
                await until(died_or_ended)
                if not process.alive:
                    process.expire_lease()
        assert "their only run" in (await app.runs.get(bad.id)).reason


async def test_deaths_between_which_a_run_makes_progress_condemn_nobody(app, monkeypatch):
    monkeypatch.setattr(worker, "_QUARANTINE_SECONDS", 0.02)
    gates = [Gate() for _ in range(3)]
    entered = []

    @app.step
    async def work(number):
        entered.append(number)
        await gates[number].passed()

    @app.workflow
    async def long(ctx):
        for number in range(3):
            await work(number)

    async with app.worker() as running:
        run = await app.start(long)
        for number, gate in enumerate(gates):
            for death in range(4):
                await until(lambda: entered.count(number) > death)  # noqa: B023
                await kill(app, running)
            await until(lambda: entered.count(number) > 4)  # noqa: B023
            gate.open()
        await run.result(PATIENCE)


async def kill(app, running):
    """As far as the store can tell."""
    dismiss = partial(
        ownership.dismiss, worker=running._lease.worker, now=0, died=True, if_expired=False
    )
    await app._database.write(partial(dismiss, blame=True))
    running._lease.dismissed = True


@pytest.mark.slow
async def test_a_culprit_is_singled_out_although_its_neighbours_calls_are_long(
    db, monkeypatch, caplog
):
    monkeypatch.setattr(worker, "_QUARANTINE_SECONDS", 0.02)
    monkeypatch.setattr(worker, "_TRIAL_SECONDS", 0.05)
    app, gate, entered = App(db), Gate(), []

    @app.step
    async def work(name):
        entered.append(name)
        await gate.passed()

    @app.workflow
    async def job(ctx, name):
        await work(name)

    async with app:
        innocent, culprit = await app.start(job, "innocent"), await app.start(job, "culprit")
        async with app.worker() as running:
            for death in range(1, 10):
                await until(lambda: entered.count("culprit") == death)  # noqa: B023
                await until(lambda: entered.count("innocent") == min(death, 4))  # noqa: B023
                if death == 5:
                    await reaches(app, innocent, "queued", "waits to be tried alone")
                    assert f"{culprit.id} was on 4 workers that died" in await doctor_says(app)
                await kill(app, running)
            assert f"run {culprit.id} needs repair: 5 workers" in caplog.text
            gate.open()
            await innocent.result(PATIENCE)


async def doctor_says(app):
    return "\n".join(f"{each.problem}: {each.advice}" for each in (await app.db.doctor()).findings)


def count_instalments(debt, instalment):
    while debt > 0:
        debt -= instalment


@pytest.mark.slow
async def test_workflow_code_that_never_returns_is_stopped_and_shown(app, monkeypatch):
    monkeypatch.setattr(watchdog, "BLOCKED_SECONDS", 1)

    @app.workflow
    async def plan(ctx, instalment):
        count_instalments(1000, instalment)

    async with app.worker():
        endless, sound = await app.start(plan, 0), await app.start(plan, 100)
        with pytest.raises(NeedsRepair, match=r"without an `await`.* in count_instalments"):
            await endless.result(PATIENCE)
        await sound.result(PATIENCE)


@pytest.mark.slow
async def test_a_blocked_worker_says_so_and_its_other_runs_move_on(db, monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "BLOCKED_SECONDS", 1)
    begun, finished, health, workers = threading.Event(), threading.Event(), [], []

    def define(app, blocks):
        @app.step
        async def work(name):
            if name == "hog":
                await until(begun.is_set)
                assert finished.wait(PATIENCE)
            elif blocks:
                begun.set()
                await asyncio.Event().wait()

        @app.workflow
        async def job(ctx, name):
            await work(name)

        return app

    async def other_worker(run_id):
        await until(begun.is_set)
        async with define(App(db), blocks=False) as app, app.worker():
            await app.runs.result(run_id, timeout=PATIENCE)
            health.append(workers[0].health())
            health.append("has stopped answering" in await doctor_says(app))
            finished.set()

    async with define(App(db), blocks=True) as app:
        hog, neighbour = await app.start("job", "hog"), await app.start("job", "neighbour")
        other = asyncio.create_task(asyncio.to_thread(asyncio.run, other_worker(neighbour.id)))
        async with app.worker() as blocked:
            workers.append(blocked)
            await hog.result(PATIENCE)
            await until(lambda: blocked.health() is None)
            await other
            await (await app.start("job", "hog")).result(PATIENCE)
        assert len((await only_call(app, hog)).attempts) == 1
    assert health == ["its event loop is blocked", True]
    assert f"run {hog.id} has blocked" in caplog.text
    assert "in work" in caplog.text


@pytest.mark.slow
async def test_a_blocked_loop_doubts_no_effect_whose_answer_has_come(app):
    answer, sent = asyncio.get_running_loop().create_future(), asyncio.Event()

    @app.effect(timeout=0.3)
    async def pay(invoice):
        sent.set()
        await answer
        for _ in range(5):  # as a client reads a response
            await asyncio.sleep(0)
        return "paid"

    async with app.worker():
        run = await start_calling(app, pay)
        await sent.wait()
        time.sleep(1)
        answer.set_result(None)
        assert await run.result(PATIENCE) == "paid"


async def test_a_journal_too_large_to_load_stops_only_its_own_run(app, monkeypatch):
    @app.workflow
    async def read(ctx):
        await ctx.wait_for("go", {"run": ctx.run_id})

    async with app.worker():
        large, small = runs = [await app.start(read) for _ in range(2)]
        for run in runs:
            await reaches(app, run, "waiting")
    load, load_together = chain.read, chain.fetch_whole

    def exhausting_together(tx, rows):
        if any(row.id == large.id for row in rows):
            raise MemoryError
        return load_together(tx, rows)

    def exhausting(tx, row, *args, payloads=True):
        if row.id == large.id and payloads:
            raise MemoryError
        return load(tx, row, *args, payloads=payloads)

    monkeypatch.setattr(chain, "read", exhausting)
    monkeypatch.setattr(chain, "fetch_whole", exhausting_together)
    for run in runs:
        await app.events.send("go", {"run": run.id})
    async with app.worker():
        await small.result(PATIENCE)
        await reaches(app, large, "needs_repair", "too little memory")


async def test_a_passing_lack_of_memory_loses_no_result(app, monkeypatch):
    urandom, paid = os.urandom, []

    def fail_once(size):
        monkeypatch.setattr(os, "urandom", urandom)
        raise MemoryError

    @app.effect
    async def pay(number):
        paid.append(number)
        if number == 0:
            monkeypatch.setattr(os, "urandom", fail_once)

    @app.workflow
    async def payroll(ctx):
        for number in range(40):
            await pay(number)

    async with app.worker():
        await (await app.start(payroll)).result(PATIENCE)
    assert (paid, os.urandom) == (list(range(40)), urandom)


async def test_a_turn_is_bounded_in_bytes(app, monkeypatch):
    monkeypatch.setattr(planner, "MAX_BYTES_A_TURN", 1500)
    sizes, committed = [], planner.Planner.committed

    def measuring(self, plan, receipt):
        sizes.append(
            sum(len(each.body or b"") for each in [*plan.turn.records, *plan.turn.intents])
        )
        return committed(self, plan, receipt)

    monkeypatch.setattr(planner.Planner, "committed", measuring)

    @app.effect
    async def echo(text):
        return text

    @app.workflow
    async def many(ctx):
        await asyncio.gather(*(echo(letter * 1000) for letter in "abcdefgh"))

    async with app.worker():
        await (await app.start(many)).result(PATIENCE)
    assert max(sizes) < 4000


@pytest.mark.parametrize("is_async", [True, False])
async def test_exiting_in_observe_ends_no_worker(app, clock, is_async):
    looks = []

    def look(self, job):
        looks.append(job)
        clock.advance(seconds=10)
        return Observation.succeeded("film") if len(looks) > 1 else sys.exit(2)

    async def look_async(self, job):
        return look(self, job)

    @app.operation
    class Render:
        observe = look_async if is_async else look

        async def submit(self, invoice):
            return "job"

        async def cancel(self, job): ...

    async with app.worker():
        assert await (await start_calling(app, Render)).result(PATIENCE) == "film"


async def test_busy_runs_make_room_for_a_newcomer(app, monkeypatch):
    monkeypatch.setattr(driver, "_SLICE_SECONDS", 0.05)
    pages, is_over = [], False

    @app.step
    async def copy(page):
        pages.append((current_call().run_id, page))
        await asyncio.sleep(0.01)
        return is_over

    @app.workflow
    async def busy(ctx):
        page = 0
        while not await copy(page):
            page += 1

    @app.workflow
    async def greet(ctx): ...

    async with app.worker(concurrency=2):
        runs = [await app.start(busy) for _ in range(2)]
        await until(lambda: len({run for run, _ in pages}) == 2)
        await (await app.for_tenant("quiet").start(greet)).result(PATIENCE)
        is_over = True
        for run in runs:
            await run.result(PATIENCE)
    assert len(pages) == len(set(pages))


async def test_a_call_that_waits_for_a_thread_has_not_begun(app):
    inside, go = [], threading.Event()

    @app.effect
    def pay(number):
        inside.append(number)
        assert go.wait(PATIENCE)

    @app.step
    async def other(): ...

    @app.workflow
    async def payroll(ctx):
        await asyncio.gather(*map(pay, range(5)), other())

    async with app.worker(threads=2):
        run = await app.start(payroll)
        await until(lambda: len(inside) == 2)
        assert [call.name for call in await app.runs.history(run.id)] == ["pay", "pay", "other"]
        go.set()
        await run.result(PATIENCE)
    assert sorted(inside) == list(range(5))


async def test_effects_that_hang_in_every_thread_can_still_be_checked(app):
    go = threading.Event()

    @app.effect(check=lambda invoice: Landed("found"), timeout=0.05)
    def pay(invoice):
        assert go.wait(PATIENCE)

    async with app.worker(threads=1) as running:
        assert await (await start_calling(app, pay)).result(PATIENCE) == "found"
        assert "all its threads" in running.health()
        go.set()
        await until(lambda: running.health() is None)


async def test_spend_is_stored_while_its_attempt_runs(app, db):
    gate = Gate()

    @app.step
    async def ask(invoice):
        current_call().spend(Decimal("0.25"))
        await gate.passed()
        current_call().spend(1)

    async with app.worker():
        run = await start_calling(app, ask)
        await until(lambda: sql(db, "SELECT spent FROM runs") == [("0.25",)])
        gate.open()
        await run.result(PATIENCE)
    [attempt] = (await only_call(app, run)).attempts
    assert (await app.runs.get(run.id)).spent == attempt.spent == Decimal("1.25")


async def test_the_doctor_blames_no_deaths_on_a_run_that_has_come_to_rest(app, db):
    @app.effect
    async def pay():
        raise TimeoutError

    @app.workflow
    async def payer(ctx):
        await pay()

    async with app.worker():
        await reaches(app, await app.start(payer), "needs_repair")
        sql(db, "UPDATE runs SET deaths = '1 3 0 0 0'")  # three, all since it reached its call
        assert [each.kind for each in (await app.db.doctor()).findings] == ["in_doubt"]
