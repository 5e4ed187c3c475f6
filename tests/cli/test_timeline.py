import asyncio

import pytest

from casework import Observation, current_call
from casework.engine.core.requests import labelled

from support import reaches
from support.governed import ANN, decide, locked_out, outcome, pending, register_payments
from support.scenes import register_echo


@pytest.fixture
async def app(app):
    async with app.worker():
        yield app


async def shown(cli, run, **options):
    return " ".join((await cli("runs", "show", run.id, **options)).text.split())


async def test_it_shows_who_approved_each_call_and_what_still_waits(cli, app):
    register_payments(app)
    run = await app.start("in_turn", [1, 2, 3, 4], by="sam")
    denied = await decide(app, run, approved=False, reason="no order")
    await pending(app, run)
    await app.runs.grant(run.id, "pay", ANN, reason="month end")
    approved = await decide(app, run)
    [waiting] = await pending(app, run)
    text = await shown(cli, run)
    for part in [
        f"asked for approval in task {denied.id} Denied: ann denied pay: no order",
        f"approved by ann in task {approved.id}",
        "grant by ann grant 1, for pay month end",
        "approved by ann with a grant",
        f"waiting for approval in task {waiting.id}",
    ]:
        assert part in text


async def test_it_shows_a_job_its_label_and_a_call_that_waits_for_its_lock(cli, app):
    @app.operation(locks=["press"], every=0.01)
    class Print:
        async def submit(self) -> str:
            current_call().link("job-7")
            current_call().spend(2)
            return "ticket-1"

        async def observe(self, receipt: str) -> Observation[None]:
            return Observation.unknown("the printer has forgotten it")

        async def cancel(self, receipt: str) -> None: ...

    @app.workflow(version=3)
    async def publish(ctx):
        with labelled("cover"):
            await Print()

    run = await app.start(publish, exclusive="book", priority=5)
    await reaches(app, run, "needs_repair")
    waiter = await locked_out(app, await app.start(publish))
    await app.runs.detach(run.id, by="dana")
    plain, for_people = await shown(cli, run), await shown(cli, run, terminal=True)
    for part in [
        "version 3",
        "priority 5",
        "operation Print (cover)",
        "external id job-7 spent 2",
        'receipt "ticket-1" external id job-7',
        "the printer has forgotten it",
        "how its job ended",
        "detach by dana",
    ]:
        assert part in plain
        assert part in for_people
    assert "operation Print (cover) waiting for a lock" in await shown(cli, waiter)


async def test_it_names_a_successor_without_waiting_for_it(cli, app):
    @app.workflow
    async def again(ctx, first=True):
        await (ctx.restart(False) if first else ctx.wait_for("never"))

    run = await reaches(app, await app.start(again), "completed")
    text = await asyncio.wait_for(shown(cli, run), 30)
    assert f"successor {run.successor_id}" in text
    assert f"restarted as run {run.successor_id}" in text


async def test_it_shows_what_is_left_of_an_erased_run(cli, app):
    run = await app.start(register_echo(app), "private")
    await outcome(run)
    await app.runs.erase(run.id, by="dana", reason="asked")
    text = await shown(cli, run)
    assert "payloads erased" in text
    assert "private" not in text
