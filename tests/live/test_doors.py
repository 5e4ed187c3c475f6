"""Updates and progress on the command line and over HTTP, and what the doctor says."""

import asyncio

import pytest

from casework import TimedOut
from casework.cli import main

from support import reaches, sql
from support.api import answer, as_alice, keyed, problem
from support.scenes import Gate, scripted, start_calling


@pytest.fixture
async def run(app):
    @app.workflow
    async def tally(ctx):
        numbers = []

        @ctx.on_update
        def add(number: int) -> int:
            numbers.append(number)
            ctx.progress({"added": len(numbers)})
            return sum(numbers)

        await ctx.wait_for("close")

    return await app.start(tally)


async def test_the_command_gives_the_reply_or_the_id_to_ask_again_with(app, db, run, capsys):
    async def cli(*arguments):
        return await asyncio.to_thread(main, ["runs", *arguments, "--db", db]), *capsys.readouterr()

    add = ("update", run.id, "add", "--argument", "7")
    status, _, error = await cli(*add, "--timeout", "0")
    assert status == 1
    async with app.worker():
        assert await cli(*add, *error.split()[-2:]) == (0, "7\n", "")
        status, _, error = await cli("update", run.id, "subtract")
        assert (status, "no handler" in error) == (1, True)
    assert '"added": 1' in (await cli("show", run.id))[1]


@pytest.mark.slow
async def test_the_route_says_what_became_of_an_update_and_a_key_sends_it_once(app, run):
    path, add = f"/v1/runs/{run.id}/updates", {"name": "add", "argument": 7}
    async with as_alice(app) as api:
        pending = answer(await api.post(f"{path}?wait=0", json=add, headers=keyed()), 202)
        assert pending["status"] == "pending"
        again = add | {"id": pending["id"]}
        replied = {"id": pending["id"], "status": "replied", "reply": 7}
        async with app.worker():
            assert answer(await api.post(path, json=add, headers=keyed())) == replied
            assert answer(await api.post(path, json=again)) == replied
            problem(await api.post(path, json=add | {"argument": 8}, headers=keyed()), 409)
            assert "Invalid" in problem(await api.post(path, json=add | {"argument": "x"}), 422)
            assert answer(await api.get(f"/v1/runs/{run.id}"))["progress"] == {"added": 1}
            await app.events.send("close")
            await reaches(app, run, "completed")
        problem(await api.post(path, json=add), 409)
        await app.runs.erase(run.id)
        problem(await api.post(path, json=add, headers=keyed()), 410)


async def test_the_doctor_finds_an_update_that_nothing_would_answer(app, db, run):
    with pytest.raises(TimedOut):
        await app.runs.update(run.id, "add", 7, id="1", timeout=0)
    assert "never_wakes" not in (await app.db.doctor()).counts
    sql(db, "DELETE FROM mailbox")
    problems = [each.problem for each in (await app.db.doctor()).findings]
    assert f"run {run.id} would never answer the update '1'" in problems


@pytest.mark.parametrize("table", ["watches", "once_names"])
async def test_the_doctor_finds_a_call_that_would_wait_for_a_name_for_ever(app, db, table):
    pay = scripted(app.effect, "pay", gate := Gate("paid"), once=lambda invoice: invoice)
    async with app.worker():
        await start_calling(app, pay)
        await gate.entered()
        second = await reaches(app, await app.start("settle"), "waiting", "another call")
        sql(db, f"DELETE FROM {table}")
        [finding] = (await app.db.doctor()).findings
        gate.open()
    assert finding.problem.startswith(f"run {second.id} waits on once pay")
