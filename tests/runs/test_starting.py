from dataclasses import dataclass

import pytest

from casework import App, Conflict, Invalid, NotFound, RunFailed, TimedOut

from support import reaches
from support.races import ROUNDS, as_a_race
from support.scenes import Gate, register_echo, rests, scripted, start_calling


@dataclass
class Invoice:
    number: str
    cents: int


async def test_a_key_gives_the_same_run_while_it_is_live_and_after_it_has_ended(app):
    echo = register_echo(app)
    first = await app.start(echo, {"a": 1, "b": 2}, key="K")
    live = await app.start("echo", {"b": 2, "a": 1}, key="K")
    async with app.worker():
        await first.result()
    ended = await app.start(echo, {"a": 1, "b": 2}, key="K")

    assert [run.created for run in (first, live, ended)] == [True, False, False]
    assert first.id == live.id == ended.id == (await app.runs.find(key="K")).id
    assert await ended.result(timeout=0) == {"a": 1, "b": 2}
    assert await app.runs.find(key="k") is None


async def test_starts_without_a_key_are_separate_runs(app):
    echo = register_echo(app)
    assert (await app.start(echo, 1)).id != (await app.start(echo, 1)).id


async def test_a_key_with_another_input_or_workflow_conflicts_and_leaves_the_run_alone(app):
    register_echo(app)

    @app.workflow
    async def other(ctx, value):
        pass

    first = await app.start("echo", 1, key="K", label="first")
    before = await app.runs.get(first.id), await app.runs.verify(first.id)
    for workflow, value in [("echo", 2), ("echo", "1"), ("echo", True), ("other", 1)]:
        with pytest.raises(Conflict) as refusal:
            await app.start(workflow, value, key="K", label="second")
        assert refusal.value.run_id == first.id

    assert (await app.runs.get(first.id), await app.runs.verify(first.id)) == before
    assert len(await app.runs.list()) == 1


@as_a_race
async def test_racers_on_one_key_get_one_run_and_one_of_them_created_it(app, db, race):
    async def start(app, racer, round_):
        run = await app.start("echo", "input", key=f"K{round_}")
        return run.id, run.created

    for outcomes in await race(db, start, register=register_echo):
        assert len({run_id for run_id, _ in outcomes}) == 1
        assert sum(created for _, created in outcomes) == 1
    assert len(await app.runs.list()) == ROUNDS


@as_a_race
async def test_of_racers_with_different_inputs_on_one_key_all_but_one_conflict(app, db, race):
    async def start(app, racer, round_):
        return (await app.start("echo", racer, key=f"K{round_}")).id

    rounds = await race(db, start, register=register_echo)
    register_echo(app)
    async with app.worker():
        for outcomes in rounds:
            (winner,) = [run_id for run_id in outcomes if not isinstance(run_id, Conflict)]
            assert await app.runs.result(winner) == outcomes.index(winner)


async def test_a_workflow_that_is_not_registered_is_not_found(app):
    register_echo(app)

    async def echo(ctx):
        pass

    for unknown in ["Echo", echo]:
        with pytest.raises(NotFound, match="it has: echo"):
            await app.start(unknown)
    assert not await app.runs.list()


async def test_input_is_checked_against_the_annotation_before_anything_is_stored(app, worker):
    @app.workflow
    async def settle(ctx, invoice: Invoice) -> Invoice:
        return invoice

    for misfit in [{"number": "7"}, {"number": "7", "cents": "many"}, "7", None]:
        with pytest.raises(Invalid, match="the input of settle"):
            await app.start(settle, misfit, key="K")

    run = await app.start("settle", {"number": "7", "cents": 5}, key="K")
    assert run.created
    assert await run.result() == Invoice("7", 5)
    assert (await app.start(settle, Invoice("7", 5), key="K")).id == run.id


async def test_a_workflow_without_an_input_refuses_one(app):
    @app.workflow
    async def nightly(ctx):
        pass

    with pytest.raises(Invalid, match="takes no input"):
        await app.start(nightly, 1)


async def test_a_run_keeps_its_key_label_starter_and_time(app, clock):
    run = await app.start(register_echo(app), key="K", label="Invoice 7", by="alice")
    found = await app.runs.get(run.id)
    assert (found.workflow, found.key, found.label) == ("echo", "K", "Invoice 7")
    assert (found.started_by, found.created_at, found.updated_at) == ("alice", clock.now, clock.now)


async def test_a_queued_run_says_that_no_worker_has_its_workflow(app, db):
    run = await app.start(register_echo(app))
    await reaches(app, run, "queued", "no worker has this workflow")
    async with App(db) as stranger, stranger.worker():
        await reaches(app, run, "queued", "no worker has this workflow")


async def test_a_run_behind_a_full_worker_says_so_and_goes_next(app):
    gate = Gate("read")
    first = await start_calling(app, scripted(app.step, "read", gate))
    async with app.worker(concurrency=1):
        await gate.entered()
        second = await app.start("settle")
        await reaches(app, first, "running")
        await reaches(app, second, "queued", "waiting for a worker")
        gate.open()
        assert await second.result() == "read"


async def test_a_sleeper_says_until_when_and_once_due_that_it_lacks_a_worker(app, clock):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep(3600)

    run = await app.start(nap)
    async with app.worker():
        assert "sleeping until 2030-01-07 10:00:00" in (await rests(app, run)).reason
    clock.advance(hours=1)
    await reaches(app, run, "waiting", "no worker has this workflow")


async def test_a_failed_run_names_its_error(app, worker):
    @app.workflow
    async def buggy(ctx):
        raise KeyError("vendor")

    run = await app.start(buggy)
    with pytest.raises(RunFailed) as failure:
        await run.result()
    assert (failure.value.run_id, failure.value.error) == (run.id, "KeyError")
    assert "in buggy" in failure.value.traceback
    await reaches(app, run, "failed", "KeyError")


async def test_giving_up_on_a_result_leaves_the_run_going(app):
    run = await app.start(register_echo(app), 5)
    with pytest.raises(TimedOut):
        await run.result(timeout=0.01)
    async with app.worker():
        assert await run.result() == 5
