import asyncio
from contextlib import suppress

import pytest

from casework import AlreadyFinal, Denied, Invalid, Limits

from support import reaches, until
from support.governed import children, outcome, register_spender
from support.races import RACERS, as_a_race
from support.scenes import register_echo


def register_family(app):
    think = register_spender(app)

    @app.workflow
    async def family(ctx, costs):
        await asyncio.gather(*(ctx.child("thinker", each) for each in costs))
        return await ctx.spent()

    return think


async def test_a_child_inherits_each_limit_and_can_only_tighten_it(app, worker):
    @app.workflow
    async def idle(ctx):
        await ctx.wait_for("never")

    @app.workflow
    async def parent(ctx):
        wish = Limits(deadline=9999, attempts=5, spend=99, depth=50, tree_spend=99, concurrency=99)
        await ctx.child(idle, limits=wish)

    given = Limits(deadline=60, attempts=9, spend=1, depth=3, tree_spend=2, ceiling="read_only")
    run = await app.start(parent, limits=given)
    [child] = await children(app, run)
    above, below = await app.runs.limits(run.id), await app.runs.limits(child.id)
    assert vars(below) == vars(above) | {"attempts": 5, "depth": 2, "concurrency": 99}
    for name, old, new in [("ceiling", "read_only", "mutating"), ("tree_spend", 2, 3)]:
        with pytest.raises(Invalid, match="raise"):
            await app.runs.raise_limit(child.id, name, old=old, new=new)


async def test_depth_and_descendants_deny_the_child_that_would_pass_them(app, worker):
    echo = register_echo(app)

    @app.workflow
    async def deeper(ctx, level=0):
        try:
            return await ctx.child(deeper, level + 1)
        except Denied as denial:
            return [level, denial.limit]

    @app.workflow
    async def wide(ctx):
        found = await asyncio.gather(
            *(ctx.child(echo, n) for n in range(4)), return_exceptions=True
        )
        return [getattr(each, "limit", each) for each in found]

    for workflow, limits, result in [
        (deeper, Limits(depth=2), [2, "depth"]),
        (deeper, Limits(descendants=3), [3, "descendants"]),
        (wide, Limits(descendants=2), [0, 1, "descendants", "descendants"]),
    ]:
        assert await outcome(await app.start(workflow, limits=limits)) == result


async def test_a_tree_shares_its_spend_and_raising_it_at_the_top_lets_all_go_on(app, worker):
    think = register_spender(app)

    @app.workflow
    async def relay(ctx):
        await think(1)
        await ctx.child("thinker", [1, 1])
        await ctx.child("thinker", [1, 1])
        return await ctx.spent()

    run = await app.start(relay, limits=Limits(tree_spend=4))
    [stopped] = await until(lambda: app.runs.list(status="paused"))
    assert (stopped.parent_id, len(think.calls)) == (run.id, 4)
    await app.runs.raise_limit(run.id, "tree_spend", old=4, new=5)
    assert await outcome(run) == 5


async def test_a_deadline_ends_the_whole_tree(app, worker, clock):
    @app.workflow
    async def nest(ctx, levels):
        await (ctx.child(nest, levels - 1) if levels else ctx.wait_for("never"))

    run = await app.start(nest, 2, limits=Limits(deadline=60))
    [leaf] = await children(app, *await children(app, run))
    await reaches(app, leaf, "waiting")
    clock.advance(seconds=60)
    await reaches(app, run, "failed", "deadline")
    assert not await app.runs.list(status="active")


@pytest.mark.slow
@as_a_race
async def test_children_on_racing_workers_never_pass_the_attempts_of_their_tree(app, db, race):
    register_family(app)
    run = await app.start(
        "family", [[n] * 6 for n in range(RACERS)], limits=Limits(tree_attempts=5)
    )

    async def act(app, racer, round_):
        if round_:
            with suppress(AlreadyFinal):  # the others were quicker
                await app.runs.raise_limit(run.id, "tree_attempts", old=5, new=6 * RACERS)
            return await app.runs.result(run.id, timeout=30)
        kids = await children(app, run, RACERS)
        for child in kids:
            await reaches(app, child, "paused", "tree_attempts")
        calls = [call for child in kids for call in await app.runs.history(child.id)]
        return sum(len(call.attempts) for call in calls)

    attempts, spent = await race(db, act, register=register_family, workers=True, rounds=2)
    assert (set(attempts), set(spent)) == ({5}, {6 * sum(range(RACERS))})
