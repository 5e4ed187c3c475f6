"""An erasure follows what one run has taken from another that is not its child."""

import pytest

from casework import OnHold
from casework.testing import harness

from support import PATIENCE, reaches
from support.memories import WHY, finished, note, traces

pytestmark = pytest.mark.slow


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
        if wait:
            await ctx.wait_for("go")
        return None if wait else result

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


async def test_a_step_that_reads_another_run_holds_a_copy(app, db):
    @app.workflow
    async def order(ctx, word):
        @ctx.on_update
        def tell():
            return word

        ctx.emit(word)
        await ctx.record("why", word)
        await ctx.wait_for("go")
        return tell()

    ways = {
        "update": lambda id: app.runs.update(id, "tell", timeout=PATIENCE),
        "input": app.runs.input,
        "history": app.runs.history,
        "decisions": app.runs.decisions,
        "chunks": app.runs.chunks,
        "verify": app.runs.verify,
        "result": app.runs.result,
    }

    @app.step
    async def look(way, id):
        return repr(await ways[way](id))

    @app.workflow
    async def report(ctx, of):
        return await look(*of)

    async with app.worker():
        run = await app.start(order, "tulip4417", subject="ada")
        await reaches(app, run, "waiting", "go")
        reports = {}
        for way in ways:
            if way == "result":
                await app.events.send("go")
            reports[way] = (await finished(app, report, [way, run.id])).id
    assert (await app.runs.preview_erasure(run.id)).runs == (run.id,)
    del reports["verify"]  # which gives nothing of the payloads
    receipt = await app.erase_subject("ada")
    assert receipt.reasons == {run.id: "subject", **dict.fromkeys(reports.values(), "run")}
    assert traces(db, ["tulip4417"]) == set()


async def test_what_a_step_makes_through_the_app_is_the_subjects_only_if_it_says_so(app, db):
    @app.workflow
    async def echo(ctx, word):
        return word

    @app.step
    async def hand_on(word):
        hers = await app.start(echo, word, subject="ada")
        shared = await app.start(echo, "maple3861", key="today's report")
        await app.events.send("told", None, word, subject="ada")
        await app.events.send("told", None, "birch2290")
        return [hers.id, shared.id]

    @app.workflow
    async def order(ctx, word):
        return await hand_on(word)

    async with app.worker():
        for id in await (await app.start(order, "tulip4417", subject="ada")).result(PATIENCE):
            await app.runs.result(id, timeout=PATIENCE)
    await app.erase_subject("ada")
    assert traces(db, ["tulip4417", "maple3861", "birch2290"]) == {"maple3861", "birch2290"}


def register_chat(app):
    @app.workflow
    async def chat(ctx, history):
        said = (await ctx.wait_for("message")).payload
        if said != "bye":
            await ctx.restart([*history, said] if isinstance(history, list) else history + 1)


async def say(app, t, *messages):
    for subject, said in messages:
        await app.events.send("message", None, said, subject=subject)
        await t.idle()


async def test_a_chat_that_restarts_with_its_history_keeps_the_erasure_open(app, db, t, ran):
    register_chat(app)
    await ran("chat", [])
    await say(app, t, ("ada", "tulip4417"), (None, "more"))
    receipt = await app.erase_subject("ada")
    assert [receipt.reasons[id] for id in receipt.pending] == ["restart"]
    for said in ("and", "so", "on", "bye"):  # with no look at the erasure in between
        await app.events.send("message", None, said)
    await t.idle()
    await t.advance(1)
    assert not (await app.erasures.get(receipt.id)).open
    await app.memory.forget("none")
    assert traces(db, ["tulip4417"]) == set()


@pytest.mark.parametrize(("given", "subjects"), [(0, ["ada"]), ([], ["ada", "bob"])])
async def test_a_loop_that_counts_or_serves_many_keeps_no_erasure_open(
    app, t, ran, given, subjects
):
    register_chat(app)
    await ran("chat", given)
    await say(app, t, *((subject, "hello") for subject in subjects))
    assert not (await app.erase_subject("ada")).open
