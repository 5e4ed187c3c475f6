import asyncio
from dataclasses import replace
from decimal import Decimal

import pytest

from casework import (
    Case,
    CaseworkError,
    Conflict,
    Invalid,
    NeedsRepair,
    NotFound,
    Outstanding,
    current_call,
)

from support import PATIENCE, reaches, sql
from support.matters import ALICE, BOB, DAY, new_case
from support.replay import Witness, finish, force_rebuilds


def by_number(number):
    return "invoice", {"invoice": number}


async def use_every_part(parts, saw):
    """Works on `ctx` and on `app` alike."""

    async def do(operation):
        try:
            return saw(await operation)
        except CaseworkError as refusal:
            return saw((type(refusal), str(refusal), vars(refusal)))

    cases, deadlines, tasks = parts.cases, parts.deadlines, parts.tasks
    case = (await do(cases.open("claim"))).case.id
    await do(cases.find({"invoice": "none"}))
    for _ in "12":
        await do(cases.put_state(case, {"sum": Decimal("1.50")}, version=0))
    digest = await do(cases.attach(case, b"\xff"))
    await do(cases.attachments(case))
    await do(cases.attachment(case, digest))
    await do(cases.history(case))
    await do(deadlines.add(case, "late", (await cases.get(case)).opened_at - DAY))
    await do(deadlines.add(case, "soon", DAY, warn_at=3600))
    await do(cases.close(case))
    await do(deadlines.meet(case, "late"))
    await do(deadlines.breached())
    await do(deadlines.acknowledge(case, "late", by="alice"))
    await do(deadlines.cancel(case, "soon"))
    await do(deadlines.meet(case, "soon"))
    await do(deadlines.sweep())
    await do(deadlines.due())
    await do(deadlines.list(case))
    task = (await do(tasks.open("Pay?", proposal={"sum": 1}, cost=2, case=case))).id
    await do(tasks.claim(task, ALICE))
    await do(tasks.claim(task, BOB))
    await do(tasks.list(actor=ALICE))
    await do(tasks.take_over(task, BOB, holder="alice"))
    await do(tasks.release(task, BOB))
    await do(tasks.backlog())
    await do(tasks.decide(task, BOB, approved=True, amendment={"sum": 2}))
    await do(tasks.cancel(task))
    await do(tasks.history(task))
    await do(tasks.sweep())
    await do(cases.restore(await do(cases.export(case))))
    await do(cases.erase_attachment(case, digest))
    await do(cases.census())
    await do(cases.list())
    await do(cases.close(case))


def outline(value):
    return value[0] if type(value) is tuple else type(value)


async def test_each_operation_happens_once_and_replays_as_it_first_answered(app, monkeypatch):
    force_rebuilds(monkeypatch)
    witness, direct = Witness(), []

    @app.workflow
    async def everything(ctx):
        await use_every_part(ctx, witness.saw)

    async with app.worker():
        run = await app.start(everything)
        await run.result(PATIENCE)
    await use_every_part(app.for_tenant("direct"), lambda value: direct.append(value) or value)
    story = witness.story(run)
    assert len(witness.lives(run)) > 30
    assert [*map(outline, story)] == [*map(outline, direct)]
    [case] = await app.cases.list()
    assert (replace(case, runs=None), case.version) == (story[-1], 1)
    [task] = await app.tasks.list(run=run.id)
    actions = [change.action for change in await app.tasks.history(task.id)]
    assert actions == ["opened", "claimed", "taken_over", "released", "approved"]
    await app.runs.verify(run.id)


async def test_a_replay_sees_the_read_and_the_refusal_of_then(app, monkeypatch):
    force_rebuilds(monkeypatch)
    case = await new_case(app)
    await app.deadlines.add(case, "pay", DAY)

    @app.workflow
    async def look(ctx):
        version, count = (await ctx.cases.get(case)).version, 0
        try:
            await ctx.cases.close(case)
        except Outstanding as refusal:
            count = refusal.count
        await ctx.wait_for("go")
        return version, count, (await ctx.cases.get(case)).version

    async with app.worker():
        run = await app.start(look)
        await reaches(app, run, "waiting")
        await app.cases.put_state(case, "new", version=0)
        await app.deadlines.meet(case, "pay")
        await app.events.send("go")
        assert await run.result(PATIENCE) == (0, 1, 1)
    assert (await app.cases.get(case)).status == "open"


async def test_a_refusal_spoils_nothing_else_in_its_commit(app):
    case = await new_case(app)

    @app.workflow
    async def several(ctx):
        writes = [ctx.cases.put_state(case, n, version=n // 2) for n in range(3)]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        return ["stale" if isinstance(each, Conflict) else each for each in outcomes]

    assert await finish(app, several) == [1, "stale", 2]


async def test_the_state_written_is_the_state_at_the_time_of_the_call(app):
    case = await new_case(app)

    @app.workflow
    async def change(ctx):
        state = {"lines": [1]}
        write = asyncio.ensure_future(ctx.cases.put_state(case, state, version=0))
        await asyncio.sleep(0)
        state["lines"].append(2)
        await write

    await finish(app, change)
    assert (await app.cases.get(case)).state == {"lines": [1]}


async def test_a_workflow_cannot_backdate_a_write(app):
    @app.workflow
    async def backdate(ctx):
        at = ctx.now() - DAY
        for write in [
            lambda: ctx.cases.open("claim", at=at),
            lambda: ctx.deadlines.meet("c", "d", at=at),
            lambda: ctx.deadlines.cancel("c", "d", at=at),
            lambda: ctx.deadlines.acknowledge("c", "d", by="alice", at=at),
            lambda: ctx.deadlines.sweep(at=at),
            lambda: ctx.tasks.open("Pay?", at=at),
            lambda: ctx.tasks.claim("t", ALICE, at=at),
            lambda: ctx.tasks.decide("t", ALICE, approved=True, at=at),
            lambda: ctx.tasks.sweep(at=at),
        ]:
            with pytest.raises(Invalid, match="no at="):
                await write()
        return (await ctx.cases.census(at=at)).open

    assert await finish(app, backdate) == 0


async def test_workflow_code_that_uses_the_app_is_pointed_to_ctx(app):
    @app.workflow
    async def mistaken(ctx):
        await app.cases.open("claim")

    with pytest.raises(NeedsRepair, match="use ctx"):
        await finish(app, mistaken)


async def test_a_workflows_case_is_shared_by_its_runs_and_their_children(app):
    @app.workflow(case=by_number)
    async def part(ctx, number: str):
        return ctx.case_id

    @app.workflow(case=by_number)
    async def whole(ctx, number: str):
        return ctx.case_id, await ctx.child(part, "another")

    first, second = await app.start(whole, "7"), await app.start(part, "7")
    case = await app.cases.find({"invoice": "7"})
    assert case.runs == (first.id, second.id)
    async with app.worker():
        assert await first.result(PATIENCE) == (case.id, case.id)
    [case] = await app.cases.list()
    assert len(case.runs) == len(await app.runs.list(case=case.id)) == 3


async def test_only_a_new_run_opens_a_case(app):
    @app.workflow(case=by_number)
    async def settle(ctx, number: str): ...

    run = await app.start(settle, "7", key="K")
    await app.cases.close((await app.runs.get(run.id)).case_id)
    assert not (await app.start(settle, "7", key="K")).created
    with pytest.raises(Conflict):
        await app.start(settle, "8", key="K")
    with pytest.raises(NotFound):
        await app.start(settle, "9", key="free", case="none")
    with pytest.raises(Invalid, match="blank"):
        await app.start(settle, " ")
    assert len(await app.cases.list()) == 1
    assert await app.runs.find(key="free") is None


async def test_spend_adds_up_over_attempts_and_children_once(app, monkeypatch):
    force_rebuilds(monkeypatch)

    @app.step(retries=1, backoff=0)
    async def think():
        current_call().spend(0.1)
        current_call().spend(Decimal("0.2"))
        if current_call().attempt == 1:
            raise KeyError

    @app.effect
    def buy():
        current_call().spend(2)
        for amount in (-1, float("nan"), "1", True):
            with pytest.raises(Invalid):
                current_call().spend(amount)

    @app.workflow
    async def helper(ctx):
        await buy()

    @app.workflow
    async def lead(ctx):
        await think()
        await ctx.child(helper)

    await finish(app, lead)
    spent = {run.workflow: run.spent for run in await app.runs.list()}
    assert spent == {"lead": Decimal("2.6"), "helper": 2}


async def test_a_workflow_gets_a_cases_runs_only_by_asking_for_them(app):
    @app.workflow(case=by_number)
    async def look(ctx, number: str):
        cases, keys = ctx.cases, {"invoice": number}
        read = [await cases.get(ctx.case_id), await cases.find(keys), *await cases.list()]
        read += [(await cases.open("invoice", keys)).case, await cases.close(ctx.case_id)]
        asked = [await cases.get(ctx.case_id, runs=True), (await cases.export(ctx.case_id)).case]
        return [case.runs for case in read], [case.runs for case in asked]

    run = await app.start(look, "7")
    async with app.worker():
        assert await run.result(PATIENCE) == ([None] * 5, [(run.id,)] * 2)


async def test_each_run_of_a_case_stores_as_much_as_the_first(app, db):
    @app.workflow(case=lambda _: by_number("7"))
    async def look(ctx, number: str):
        await ctx.cases.get(ctx.case_id)

    async with app.worker():
        for number in "123":
            await (await app.start(look, number)).result(PATIENCE)
    sizes = sql(db, "SELECT sum(length(body)) FROM journal GROUP BY run_id")
    assert (len(sizes), len(set(sizes))) == (3, 1)


@pytest.mark.parametrize("asks_now", [False, True])
async def test_runs_recorded_with_a_case_replay_whether_or_not_the_code_asks(app, asks_now):
    asks = [True]  # which records what format 1 did for every read

    @app.step
    async def count(case: Case) -> int:
        return len(case.runs)

    @app.workflow(case=by_number)
    async def look(ctx, number: str):
        await count(await ctx.cases.get(ctx.case_id, runs=asks[0]))
        await ctx.wait_for("never", {"invoice": number})

    async with app.worker():
        await reaches(app, await app.start(look, "7"), "waiting")
    asks[0] = asks_now
    report = await app.check()
    assert report
    assert report.checked == 1
