import pytest

from casework import Forgotten, NotFound, OnHold, Outstanding

from support import PATIENCE, reaches
from support.memories import WHY, finished
from support.scenes import register_echo, register_waiter, start_waiting


@pytest.fixture
async def family(app, worker):
    """The ids of a finished run, its child and its grandchild."""

    @app.workflow
    async def nest(ctx, depth):
        return await ctx.child(nest, depth - 1) if depth else "text"

    ids = [(await finished(app, nest, 2)).id]
    for _ in range(2):
        (child,) = await app.runs.list(parent=ids[-1])
        ids.append(child.id)
    return ids


async def test_erasing_a_run_takes_its_descendants_and_keeps_their_chains(app, family):
    heads = [await app.runs.verify(run) for run in family]
    assert (await app.runs.erase(family[1])).runs == tuple(sorted(family[1:]))
    assert await app.runs.result(family[0]) == "text"
    assert (await app.runs.erase(family[0])).runs == (family[0],)
    assert [await app.runs.verify(run) for run in family] == heads
    for run in family:
        found = await app.runs.get(run)
        assert (found.status, found.erased) == ("completed", True)
        with pytest.raises(Forgotten):
            await app.runs.result(run)
    assert [call.status for call in await app.runs.history(family[0])] == ["succeeded"]


async def test_a_key_outlives_erasure_whatever_the_input(app, worker):
    echo = register_echo(app)
    run = await finished(app, echo, "first", key="K")
    await app.runs.erase(run.id)
    again = await app.start(echo, "other", key="K")
    assert (again.id, again.created) == (run.id, False)
    with pytest.raises(Forgotten):
        await again.result()


async def test_a_live_run_is_not_erased(app, worker):
    register_waiter(app)
    run = await start_waiting(app)
    with pytest.raises(Outstanding, match=run.id):
        await app.runs.erase(run.id)
    await app.events.send("paid", payload=7)
    assert await run.result(timeout=PATIENCE) == 7
    assert not await app.erasures.list()


async def test_a_hold_anywhere_in_a_family_blocks_erasing_its_middle(app, family):
    for held in family:
        assert await app.runs.hold(held, **WHY)
        with pytest.raises(OnHold, match=held):
            await app.runs.erase(family[1])
        assert await app.runs.release_hold(held)
    assert [await app.runs.result(run) for run in family] == ["text"] * 3


async def test_another_tenant_finds_nothing_to_erase_or_hold(app, family):
    case = (await app.cases.open("claim")).case
    await app.events.send("paid", id="E")
    other = app.for_tenant("other")
    for attempt in (
        other.runs.erase(family[0]),
        other.runs.hold(family[0], **WHY),
        other.cases.erase(case.id),
        other.cases.hold(case.id, **WHY),
        other.events.erase("E"),
    ):
        with pytest.raises(NotFound):
            await attempt


async def test_an_erased_event_reaches_nobody_and_is_still_a_duplicate(app, clock, worker):
    register_waiter(app)
    await app.events.send("paid", {"invoice": "7"}, "secret", id="E", source="bank", keep_for=9)
    assert (await app.events.erase("E", source="bank")).events == (("bank", "E"),)
    assert await app.events.send("paid", {"invoice": "7"}, id="E", source="bank") == "duplicate"
    runs = [await start_waiting(app, {"invoice": "7"}), await start_waiting(app)]
    clock.advance(seconds=9)
    assert not await app.events.dead()
    with pytest.raises(Forgotten):
        await app.events.resend("E", source="bank")
    for run in runs:
        await reaches(app, run, "waiting")
