import pytest

from casework import Conflict, OnHold, Outstanding, RunFailed

from support.memories import WHY, finished
from support.races import ROUNDS, as_a_race
from support.scenes import register_echo


@pytest.fixture
async def case(app):
    return (await app.cases.open("claim", {"policy": "P-7"})).case.id


async def test_erasing_a_case_takes_its_state_keys_attachments_tasks_and_runs(app, case, worker):
    await app.cases.put_state(case, "state", version=0)
    await app.cases.attach(case, b"scan")
    task = await app.tasks.open("Pay?", case=case)
    run = await finished(app, register_echo(app), case=case)
    receipt = await app.cases.erase(case)
    assert (receipt.cases, receipt.runs, receipt.tasks) == ((case,), (run.id,), (task.id,))
    found = await app.cases.get(case)
    assert (found.state, found.keys, await app.cases.attachments(case)) == (None, (), [])
    assert (await app.tasks.get(task.id)).state == "cancelled"
    assert (await app.cases.open("claim", {"policy": "P-7"})).opened
    with pytest.raises(Conflict):
        await app.cases.put_state(case, "state", version=1)


async def test_a_case_with_a_live_run_is_not_erased(app, case):
    await app.start(register_echo(app), case=case)
    with pytest.raises(Outstanding):
        await app.cases.erase(case)
    assert (await app.cases.find({"policy": "P-7"})).id == case


async def test_a_hold_on_a_case_covers_its_runs_tasks_and_attachments(app, case, worker):
    run = await finished(app, register_echo(app), case=case)
    await app.tasks.open("Pay?", case=case, subject="ada")
    digest = await app.cases.attach(case, b"scan")
    await app.cases.hold(case, **WHY)
    for erasure in (
        app.cases.erase(case),
        app.runs.erase(run.id),
        app.erase_subject("ada"),
        app.cases.erase_attachment(case, digest),
    ):
        with pytest.raises(OnHold, match=case):
            await erasure
    await app.cases.release_hold(case)
    await app.runs.hold(run.id, **WHY)
    with pytest.raises(OnHold, match=run.id):
        await app.cases.erase(case)
    assert await app.cases.attachment(case, digest) == b"scan"


async def test_a_run_cannot_erase_an_attachment_of_a_held_case(app, case, worker):
    @app.workflow
    async def shred(ctx, digest):
        return await ctx.cases.erase_attachment(case, digest)

    digest = await app.cases.attach(case, b"scan")
    await app.cases.hold(case, **WHY)
    with pytest.raises(RunFailed, match="legal hold"):
        await finished(app, shred, digest)
    await app.cases.release_hold(case)
    assert await (await finished(app, shred, digest)).result() is True
    assert [receipt.attachments for receipt in await app.erasures.list()] == [(case,)]


@as_a_race
async def test_a_hold_that_races_an_erasure_comes_wholly_before_or_after_it(app, db, race):
    echo, pairs = register_echo(app), []
    async with app.worker():
        for _ in range(ROUNDS):
            case = (await app.cases.open("claim")).case.id
            await app.cases.put_state(case, "state", version=0)
            pairs.append((case, (await finished(app, echo, case=case)).id))

    async def act(app, racer, round_):
        case, run = pairs[round_]
        if racer > 1:
            return await app.cases.erase(case)
        await (app.cases.hold(case, **WHY) if racer else app.runs.hold(run, **WHY))
        return (await app.runs.get(run)).erased

    for (case, run), outcomes in zip(pairs, await race(db, act), strict=True):
        erased = (await app.runs.get(run)).erased
        assert outcomes[:2] == [erased, erased]
        assert (await app.cases.get(case)).state == (None if erased else "state")
