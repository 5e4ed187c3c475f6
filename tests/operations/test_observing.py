"""An operation is submitted once, and then only observed."""

from dataclasses import dataclass

import pytest

from casework import (
    App,
    CallFailed,
    Conflict,
    Invalid,
    Landed,
    Link,
    NotLanded,
    Observation,
    RunFailed,
    current_call,
)
from casework.testing import harness

from support import sql, until
from support.flow import calls, farm, status
from support.scenes import Gate, only_call, start_calling


async def test_a_job_is_looked_at_on_time_without_a_worker_held_until_it_succeeds(app, db, t):
    world = farm(app)
    run = await start_calling(app, world.render)
    await t.advance(150)
    assert world.looks == ["job-1"] * 3
    found, call = await app.runs.get(run.id), await only_call(app, run)
    assert (found.status, found.reason) == (
        "waiting",
        "waiting for operation render (call 1) to end",
    )
    assert (call.kind, call.status, call.receipt) == ("operation", "running", "job-1")

    world.seen["job-1"] = Observation.paused(after=3600)
    await t.advance(3000)
    assert len(world.looks) == 4
    assert "its job is paused" in (await app.runs.get(run.id)).reason

    world.seen["job-1"] = Observation.succeeded(240)
    await t.advance(7200)
    assert await run.result(0) == (await only_call(app, run)).result == 240
    assert (list(world.jobs), len(world.looks)) == (["job-1"], 5)
    assert sql(db, "SELECT count(*) FROM operations") == [(0,)]
    await app.runs.verify(run.id)


async def test_receipts_and_results_keep_their_types_with_plain_methods(app, t):
    @dataclass
    class Ticket:
        number: int

    @dataclass
    class Film:
        frames: int

    @app.operation
    class Render:
        def submit(self, frames: int) -> Ticket:
            return Ticket(frames)

        def observe(self, ticket: Ticket) -> Observation[Film]:
            return Observation.succeeded(Film(ticket.number))

        def cancel(self, ticket: Ticket) -> None: ...

    @app.workflow
    async def film(ctx) -> bool:
        made = await Render(24)
        await ctx.sleep(1)
        return made == Film(24)

    run = await app.start(film)
    await t.advance(1)
    assert await run.result(0) is True
    with pytest.raises(Invalid, match="outside a workflow"):
        await Render(24)


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (Observation.failed("out of memory"), "out of memory"),
        (Observation.cancelled(), "its job was cancelled"),
    ],
)
async def test_a_job_that_fails_or_is_cancelled_elsewhere_raises(app, t, verdict, reason):
    world = farm(app)

    @app.workflow
    async def film(ctx):
        try:
            await world.render()
        except CallFailed as failure:
            await ctx.sleep(1)
            return failure.reason

    run = await app.start(film)
    await t.idle()
    world.seen["job-1"] = verdict
    await t.advance(120)
    assert (await run.result(0), list(world.jobs)) == (reason, ["job-1"])


async def test_a_retryable_job_is_replaced_within_retries_and_each_is_linked(app, t):
    world = farm(app, retries=1, backoff=30)
    run = await start_calling(app, world.render)
    await t.idle()
    world.seen["job-1"] = Observation.retryable("the node was drained")
    await t.advance(89)
    assert list(world.jobs) == ["job-1"]
    await t.advance(1)
    world.seen["job-2"] = Observation.retryable("drained again")
    await t.advance(3600)
    with pytest.raises(RunFailed, match="drained again"):
        await run.result(0)
    attempts = (await only_call(app, run)).attempts
    assert [each.external_id for each in attempts] == list(world.jobs) == ["job-1", "job-2"]
    assert await app.runs.linked("job-2") == Link("job-2", run.id, 1, 2)
    assert await app.for_tenant("other").runs.linked("job-2") is None
    await app.runs.erase(run.id)
    assert await app.runs.linked("job-2") is None


async def test_a_check_never_takes_a_dead_job_for_its_replacement(app, t):
    async def find(scene):
        key = current_call().key
        return next((Landed(job) for job, its in world.jobs.items() if its == key), NotLanded())

    world = farm(app, None, ConnectionResetError(), check=find)
    run = await start_calling(app, world.render)
    await t.idle()
    world.seen["job-1"] = Observation.retryable("the node was drained")
    await t.advance(180)
    assert list(world.jobs) == ["job-1", "job-2"]
    call = await only_call(app, run)
    assert (call.receipt, call.key) == ("job-2", world.jobs["job-2"])


async def test_errors_of_observe_are_outlasted_and_shown(app, t):
    world = farm(app)
    run = await start_calling(app, world.render)
    await t.idle()
    for trouble in (OSError("no route"), "no observation", Observation.succeeded("no number")):
        world.seen["job-1"] = trouble
        await t.advance(120)
        assert "its job cannot be observed" in (await app.runs.get(run.id)).reason
    world.seen["job-1"] = Observation.succeeded(1)
    await t.advance(60)
    assert (await run.result(0), list(world.jobs)) == (1, ["job-1"])


async def test_an_operator_can_rule_on_a_job_that_cannot_be_observed(app, t):
    world = farm(app)
    run = await start_calling(app, world.render)
    await t.idle()
    world.seen["job-1"] = LookupError("no such job")
    await t.advance(60)
    assert "no such job" in (await only_call(app, run)).error
    await app.runs.repair(run.id, "succeeded", result=7, reason="the film is there")
    looks = len(world.looks)
    await t.advance(120)
    assert (await run.result(0), len(world.looks)) == (7, looks)


@pytest.mark.parametrize(
    ("verdict", "result", "ending", "jobs"),
    [
        ("succeeded", 7, "completed", 1),
        ("failed", None, "failed", 1),
        ("retry", None, "waiting", 2),
        ("cancel", None, "cancelled", 1),
    ],
)
async def test_an_unknown_job_needs_repair(app, t, verdict, result, ending, jobs):
    world = farm(app)
    run = await start_calling(app, world.render)
    await t.idle()
    world.seen["job-1"] = Observation.unknown("the farm has forgotten it")
    await t.advance(120)
    assert (await status(app, run), len(world.looks)) == ("needs_repair", 2)
    with pytest.raises(Invalid):
        await app.runs.repair(run.id, "succeeded", result="job-1", reason="that is a receipt")
    await app.runs.repair(run.id, verdict, result=result, reason="asked the farm")
    await t.advance(120)
    assert (await status(app, run), len(world.jobs)) == (ending, jobs)
    assert (await only_call(app, run)).result == result


async def test_a_submit_in_doubt_is_repaired_with_a_receipt_and_then_observed(app, t):
    world = farm(app)
    t.crash(after=world.render)
    run = await start_calling(app, world.render)
    await t.advance(3600)
    assert (await calls(app, run), world.looks) == ([("render", "in_doubt")], [])
    for _ in range(2):
        await app.runs.repair(run.id, "succeeded", result="job-1", reason="it is in the queue")
        await t.idle()
    assert await status(app, run) == "waiting"
    world.seen["job-1"] = Observation.succeeded(3)
    await t.advance(60)
    assert (await run.result(0), list(world.jobs)) == (3, ["job-1"])


async def test_a_verdict_lands_in_a_paused_run_and_no_new_job_is_submitted(app, t):
    world = farm(app)
    run = await start_calling(app, world.render)
    await t.idle()
    for job, verdict in [
        ("job-1", Observation.retryable("drained")),
        ("job-2", Observation.succeeded(1)),
    ]:
        await app.runs.pause(run.id)
        world.seen[job] = verdict
        await t.advance(120)
        assert (await status(app, run), list(world.jobs)[-1]) == ("paused", job)
        await app.runs.resume(run.id)
        await t.idle()
    assert await run.result(0) == 1


async def test_the_first_verdict_stands_when_a_slow_look_returns_later(app, db, clock):
    slow, quick = farm(app), farm(other := App(db, clock=clock))
    quick.seen["job-1"] = Observation.succeeded(1)
    late = Gate(Observation.failed("too late"))

    @app.workflow
    async def film(ctx):
        frames = await slow.render()
        await ctx.wait_for("viewed")
        return frames

    async with app.worker():
        run = await app.start(film)
        await until(lambda: slow.looks)
        slow.seen["job-1"] = late
        await until(lambda: clock.advance(seconds=60) or len(slow.looks) > 1)
        await late.entered()
        async with other, other.worker():
            await until(lambda: clock.advance(seconds=60) or quick.looks)
            await until(lambda: not sql(db, "SELECT 1 FROM operations"))
        late.open()
        await app.events.send("viewed")
        assert await run.result(30) == 1
    assert (await calls(app, run))[0] == ("render", "succeeded")


async def test_the_harness_mocks_all_of_an_operation(app, t):
    world = farm(app)
    t.mock(world.render, lambda scene: "fake", observe=lambda job: Observation.succeeded(len(job)))
    run = await start_calling(app, world.render)
    await t.idle()
    assert (await run.result(0), world.jobs, world.looks) == (4, {}, [])


def test_a_class_that_lacks_a_method_is_refused():
    class Render:
        def submit(self): ...
        def observe(self, job): ...

    with pytest.raises(Invalid, match="a method cancel"):
        App().operation(Render)


async def test_in_a_copy_the_job_after_a_retryable_one_starts_in_doubt(app, t, tmp_path):
    run = await start_calling(app, farm(app).render)
    await t.idle()
    await app.db.backup(path := tmp_path / "copy.db")

    world = farm(copy := App())
    world.seen["job-1"] = Observation.retryable("drained, and the original has seen that too")

    @copy.workflow
    async def settle(ctx):
        await world.render("INV-7")

    async with harness(copy, db=str(path), at=t.now) as later:
        await copy.runs.resume(run.id)
        await later.advance(600)
        assert (await status(copy, run), world.jobs) == ("needs_repair", {})


async def test_a_verdict_on_a_submit_does_not_settle_its_job(app, t):
    world = farm(app)
    t.crash(after=world.render)
    run = await start_calling(app, world.render)
    await t.advance(3600)
    submit = await only_call(app, run)
    await app.runs.repair(run.id, "succeeded", result="job-1", attempt=1, reason="in the queue")
    world.seen["job-1"] = Observation.unknown("the farm has forgotten it")
    await t.advance(120)
    for about in [{}, {"attempt": 1}, {"attempt": 1, "doubt": submit.doubt}]:
        with pytest.raises(Conflict, match="Look at the run again"):
            await app.runs.repair(run.id, "retry", reason="not in the queue", **about)
    job = await only_call(app, run)
    await app.runs.repair(run.id, "retry", attempt=1, doubt=job.doubt, reason="the job is lost")
    await t.idle()
    world.seen["job-2"] = Observation.unknown("that one too")
    await t.advance(120)
    with pytest.raises(Conflict, match="about attempt 2"):
        await app.runs.repair(run.id, "retry", attempt=1, reason="the job is lost")
    await app.runs.repair(run.id, "succeeded", result=7, attempt=2, reason="the film is there")
    await t.idle()
    assert (await run.result(0), len(world.jobs)) == (7, 2)
