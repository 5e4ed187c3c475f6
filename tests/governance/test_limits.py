import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest

from casework import (
    AlreadyFinal,
    Conflict,
    Denied,
    Invalid,
    Landed,
    Limits,
    RunFailed,
    current_call,
)

from support import reaches, until
from support.governed import outcome, register_spender
from support.replay import force_rebuilds
from support.scenes import Busy, Gate, register_echo, rests, scripted, start_calling

pytestmark = pytest.mark.usefixtures("worker")


async def test_a_run_has_the_default_limits_and_bad_ones_are_refused(app):
    run = await app.start(register_echo(app))
    assert await app.runs.limits(run.id) == Limits(
        attempts=1_000_000, concurrency=100, depth=8, descendants=100_000, ceiling="mutating"
    )
    for name, value in [
        ("attempts", -1),
        ("attempts", True),
        ("concurrency", 0),
        ("spend", float("nan")),
        ("spend", "10"),
        ("ceiling", "all"),
        ("deadline", "tomorrow"),
    ]:
        with pytest.raises(Invalid, match=name):
            Limits(**{name: value})
    with pytest.raises(Invalid, match="Limits"):
        await app.start("echo", limits={"spend": 1})


@pytest.mark.parametrize("limit", ["attempts", "tree_attempts"])
async def test_failed_attempts_count_and_only_a_raised_limit_lets_the_run_go_on(app, limit):
    flaky = scripted(app.step, "flaky", Busy(), Busy(), "read", retries=5, backoff=0)

    @app.workflow
    async def reader(ctx):
        return await flaky()

    run = await app.start(reader, limits=Limits(**{limit: 2}))
    await reaches(app, run, "paused", f"limit on {limit}")
    assert [each.id for each in await app.runs.list(status="needs_attention")] == [run.id]
    await app.runs.resume(run.id)
    await reaches(app, run, "paused", f"limit on {limit}")
    with pytest.raises(Conflict) as stale:
        await app.runs.raise_limit(run.id, limit, old=1, new=9)
    with pytest.raises(Invalid, match="only be raised"):
        await app.runs.raise_limit(run.id, limit, old=2, new=1)
    assert (stale.value.actual, len(flaky.calls)) == (2, 2)

    await app.runs.raise_limit(run.id, limit, old=2, new=3, by="dana", reason="one more")
    assert await outcome(run) == "read"
    [raised] = [each for each in await app.runs.interventions(run.id) if each.detail]
    assert (raised.by, raised.detail) == ("dana", f"{limit} from 2 to 3")
    with pytest.raises(AlreadyFinal):
        await app.runs.raise_limit(run.id, limit, old=3, new=4)


@pytest.mark.parametrize("limit", ["spend", "tree_spend"])
async def test_spend_is_exact_over_replays_and_stops_the_next_attempt(app, monkeypatch, limit):
    force_rebuilds(monkeypatch)
    think = register_spender(app)
    run = await app.start("thinker", [0.1] * 5, limits=Limits(**{limit: 0.3}))
    assert (await reaches(app, run, "paused", "spend")).spent == Decimal("0.3")
    assert len(think.calls) == 3
    await app.runs.pause(run.id, by="dana")
    for _ in range(2):
        raised = await app.runs.raise_limit(run.id, limit, old=0.3, new=Decimal("0.50"))
        assert raised.reason == "paused by dana"
    await app.runs.resume(run.id)
    assert await outcome(run) == Decimal("0.5")


async def test_calls_made_together_stop_at_the_limit_on_attempts(app):
    think = register_spender(app)

    @app.workflow
    async def burst(ctx):
        await asyncio.gather(*map(think, range(10)))

    run = await app.start(burst, limits=Limits(attempts=3))
    await reaches(app, run, "paused")
    await until(lambda: len(think.calls) >= 3)
    await rests(app, run)
    assert sorted(think.calls) == [0, 1, 2]


async def test_what_a_step_spent_counts_when_the_workflow_gives_it_up(app, clock):
    gate = Gate()

    @app.step
    async def slow():
        current_call().spend(5)
        await gate.passed()

    @app.workflow
    async def impatient(ctx):
        try:
            await asyncio.wait_for(slow(), 60)
        except TimeoutError:
            return await ctx.spent()

    run = await app.start(impatient)
    await gate.entered()
    clock.advance(seconds=61)
    assert await outcome(run) == 5


async def test_what_a_check_spends_counts(app):
    async def find(invoice):
        current_call().spend(2)
        return Landed("receipt")

    run = await start_calling(app, scripted(app.effect, "pay", ConnectionResetError(), check=find))
    assert (await reaches(app, run, "completed")).spent == 2


async def test_a_restart_does_not_reset_the_spend(app):
    think = register_spender(app)

    @app.workflow
    async def endless(ctx):
        await think(1)
        await ctx.restart()

    for limit in ("spend", "tree_spend"):
        think.calls.clear()
        await app.start(endless, limits=Limits(**{limit: 3}))
        [last] = await until(lambda: app.runs.list(status="paused"))
        assert (last.spent, len(think.calls)) == (3, 3)
        await app.runs.cancel(last.id)


async def test_no_more_calls_run_at_once_than_the_limit_which_can_be_raised(app):
    gate = Gate()
    slow = scripted(app.step, "slow", gate)

    @app.workflow
    async def burst(ctx):
        await asyncio.gather(*(slow(str(number)) for number in range(6)))

    run = await app.start(burst, limits=Limits(concurrency=2))
    await gate.entered()
    assert len(await app.runs.history(run.id)) == 2
    await app.runs.raise_limit(run.id, "concurrency", old=2, new=3)
    await until(lambda: len(slow.calls) >= 3)
    assert len(await app.runs.history(run.id)) == 3
    gate.open()
    await outcome(run)


async def test_a_deadline_cancels_the_work_and_then_fails_the_run_even_if_paused(app, clock):
    undo = scripted(app.effect, "undo", "undone")

    @app.workflow
    async def trip(ctx):
        try:
            await ctx.wait_for("never")
        finally:
            await undo()

    waiting, paused, extended = runs = [
        await app.start(trip, limits=Limits(deadline=60)) for _ in range(3)
    ]
    for run in runs:
        await reaches(app, run, "waiting")
    await app.runs.pause(paused.id)
    old = (await app.runs.limits(extended.id)).deadline
    assert old == clock() + timedelta(seconds=60)
    await app.runs.raise_limit(extended.id, "deadline", old=old, new=3600)
    clock.advance(seconds=60)
    for run in (waiting, paused):
        with pytest.raises(RunFailed, match="deadline"):
            await outcome(run)
    assert ((await rests(app, extended)).status, len(undo.calls)) == ("waiting", 2)
    clock.advance(hours=1)
    await reaches(app, extended, "failed", "deadline")


async def test_a_deadline_neither_interrupts_an_effect_nor_lets_the_next_one_start(app, clock):
    gate = Gate("receipt")
    pay, ship = scripted(app.effect, "pay", gate), scripted(app.effect, "ship", "shipped")

    @app.workflow
    async def settle(ctx):
        await pay()
        await ship()

    run = await app.start(settle, limits=Limits(deadline=60))
    await gate.entered()
    clock.advance(seconds=61)
    gate.open()
    await reaches(app, run, "failed", "deadline")
    late = await app.start(settle, limits=Limits(deadline=clock() - timedelta(seconds=1)))
    await reaches(app, late, "failed", "deadline")
    assert (await app.runs.history(run.id))[0].result == "receipt"
    assert (len(pay.calls), ship.calls) == (1, [])


async def test_a_call_above_the_ceiling_is_denied_in_the_run_and_below_it(app, monkeypatch):
    force_rebuilds(monkeypatch)
    read, pay = scripted(app.step, "read", "read"), scripted(app.effect, "pay", "paid")

    async def attempt(call):
        try:
            return await call()
        except Denied as denial:
            return denial.limit

    @app.workflow
    async def both(ctx):
        return [await attempt(read), await attempt(pay)]

    @app.workflow
    async def sneaky(ctx):
        return await ctx.child(both, limits=Limits(ceiling="mutating"))

    for ceiling, got in {"none": ["ceiling"] * 2, "read_only": ["read", "ceiling"]}.items():
        for workflow in (both, sneaky):
            assert await outcome(await app.start(workflow, limits=Limits(ceiling=ceiling))) == got
    assert not pay.calls
