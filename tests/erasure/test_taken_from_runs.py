"""An erasure follows what one run has taken from another that is not its child."""

import pytest

from casework import OnHold
from casework.testing import harness

from support.memories import WHY, note, traces


@pytest.fixture
async def t(app, db):
    async with harness(app, db=db) as running:
        yield running


@pytest.fixture
def ran(app, t):
    @app.effect(once=lambda order: order)
    async def refund(order):
        return "tulip4417"

    @app.workflow
    async def letter(ctx, word):
        return word

    @app.workflow
    async def ticket(ctx, wait=False):
        result = await refund("A-1")
        await ctx.child(letter, "maple3861")
        if not wait:
            return result
        await ctx.wait_for("go")

    @app.workflow
    async def desk(ctx, recall=False):
        if recall:
            await ctx.memory.recall("ada")
        await ctx.child(ticket, not recall)

    async def ran(workflow, given=None, **options):
        run = await app.start(workflow, given, **options)
        await t.idle()
        return run

    return ran


async def test_a_run_that_got_a_once_result_holds_a_copy_and_is_not_the_subjects(app, db, t, ran):
    await ran("ticket", subject="ada")
    later = await ran("ticket", True, subject="bob")
    preview = await app.erasures.preview("ada")
    assert (preview.reasons[later.id], preview.others) == ("once", {later.id: ("bob",)})
    receipt = await app.erase_subject("ada", cancel_live=True)
    assert (receipt.pending, receipt.blocking) == ((later.id,), ())
    await app.events.send("go")
    await t.idle()
    await t.advance(1)
    assert (await app.runs.get(later.id)).status == "completed"
    await app.memory.forget("none")  # which clears the files, as a worker soon would
    assert traces(db, ["tulip4417", "maple3861"]) == {"maple3861"}


@pytest.mark.parametrize("how", ["subject", "memory", "pruned"])
async def test_a_once_result_is_followed_however_its_run_is_reached(app, db, t, ran, how):
    await note(app, id="m")
    await (ran("ticket", subject="ada") if how == "pruned" else ran("desk", True))
    await t.advance(2 * 86_400)
    await ran("ticket")
    if how == "pruned":
        assert (await app.db.prune(86_400)).runs == 2
    await (app.memory.forget("m", runs=True) if how == "memory" else app.erase_subject("ada"))
    assert traces(db, ["tulip4417", "maple3861"]) == {"maple3861"}


async def test_erasing_a_run_takes_its_once_result_from_others_and_no_more(app, db, t, ran):
    first, ended, desk = await ran("ticket"), await ran("ticket"), await ran("desk")
    await app.runs.hold(ended.id, **WHY)
    with pytest.raises(OnHold):
        await app.runs.erase(first.id)
    await app.runs.release_hold(ended.id)
    receipt = await app.runs.erase(first.id)
    assert (ended.id in receipt.runs, len(receipt.pending)) == (True, 1)
    await app.events.send("go")
    await t.idle()
    await t.advance(1)
    assert not (await app.erasures.get(receipt.id)).open
    assert not (await app.runs.get(desk.id)).erased
    await app.memory.forget("none")
    assert traces(db, ["tulip4417", "maple3861"]) == {"maple3861"}
    assert (await app.db.doctor()).healthy
