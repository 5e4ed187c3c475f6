import pytest

from casework import Actor, AlreadyFinal, App, Excluded, Invalid, NotFound, WrongRole

from support import reaches
from support.governed import ANN, children, decide, locked_out, outcome, pending, register_payments
from support.memories import traces
from support.races import RACERS, as_a_race
from support.replay import force_rebuilds
from support.scenes import Gate, scripted, start_calling


@pytest.mark.parametrize("workflow", ["at_once", "in_turn"])
async def test_a_grant_covers_its_uses_and_the_next_call_asks(app, monkeypatch, workflow):
    force_rebuilds(monkeypatch)
    paid = register_payments(app)
    run = await app.start(workflow, [1, 2, 3], by="sam")
    grant = await app.runs.grant(run.id, "pay", ANN, uses=2, reason="month end")
    async with app.worker():
        await decide(app, run, approved=False)
        assert await outcome(run) == ["paid 1", "paid 2", "ann denied pay"]
    assert sorted(paid) == [1, 2]
    [used] = await app.runs.grants(run.id)
    assert (used.id, used.by, used.uses, used.used) == (grant.id, "ann", 2, 2)
    calls = await app.runs.history(run.id)
    assert [call.approved_by for call in calls] == ["ann", "ann", None]


async def test_a_grant_covers_only_its_effect_arguments_time_role_and_run(app, db, clock):
    paid = register_payments(app)
    run = await app.start("at_once", [10, 900], by="sam")
    parent = await app.start("delegate", [5], by="sam")
    await app.runs.grant(run.id, "pay", ANN, uses=None, arguments={"amount": 10, "to": "acme"})
    await app.runs.grant(run.id, "ship", ANN)
    await app.runs.grant(run.id, "pay", ANN, expires_at=60)
    revoked = await app.runs.grant(run.id, "pay", ANN)
    for _ in range(2):
        await app.runs.revoke(run.id, revoked.id, by="dana")
    async with App(db, clock=clock) as without_the_code:
        await without_the_code.runs.grant(run.id, "pay", Actor("bob", roles=["sales"]))
    await app.runs.grant(parent.id, "pay", ANN)
    clock.advance(seconds=60)
    async with app.worker():
        await pending(app, *await children(app, parent))
        [task] = await pending(app, run)
        await reaches(app, run, "waiting")
    assert (task.proposal["amount"], paid) == (900, [10])
    assert [grant.used for grant in await app.runs.grants(run.id)] == [1, 0, 0, 0, 0]
    actions = [each.action for each in await app.runs.interventions(run.id)]
    assert actions == ["grant"] * 4 + ["revoke", "grant"]


async def test_a_grant_needs_a_second_person_with_the_role_and_a_live_run(app):
    register_payments(app)
    run, unnamed = await app.start("in_turn", [], by="sam"), await app.start("in_turn", [])
    for error, on, actor, options in [
        (Excluded, run, Actor("sam", roles=["finance"]), {}),
        (WrongRole, run, Actor("bob"), {}),
        (Invalid, unnamed, ANN, {}),
        (Invalid, run, ANN, {"uses": 0}),
        (Invalid, run, ANN, {"arguments": [10]}),
    ]:
        with pytest.raises(error):
            await app.runs.grant(on.id, "pay", actor, **options)
    with pytest.raises(NotFound):
        await app.runs.revoke(run.id, 1)
    await app.runs.cancel(run.id)
    with pytest.raises(AlreadyFinal):
        await app.runs.grant(run.id, "pay", ANN)
    assert await app.runs.grants(run.id) == []


async def test_erasure_takes_the_arguments_and_reason_of_a_grant(app, db):
    register_payments(app)
    run = await app.start("in_turn", [], by="sam")
    await app.runs.grant(run.id, "pay", ANN, arguments={"to": "zq-payee"}, reason="zq-reason")
    await app.runs.cancel(run.id)
    marks = ["zq-payee", "zq-reason"]
    assert traces(db, marks) == set(marks)
    await app.runs.erase(run.id, by="dana", reason="asked")
    assert not traces(db, marks)
    assert [(each.by, each.arguments) for each in await app.runs.grants(run.id)] == [("ann", {})]


@pytest.mark.slow
@as_a_race
async def test_racing_grants_and_calls_pay_exactly_what_was_granted(app, db, race):
    register_payments(app)
    run = await app.start("at_once", list(range(RACERS + 4)), by="sam")
    await app.runs.pause(run.id)

    async def act(app, racer, round_):
        if round_ == 0:
            return (await app.runs.grant(run.id, "pay", ANN)).id
        await app.runs.resume(run.id)
        await pending(app, run, 4)
        return (await reaches(app, run, "waiting")).id

    numbers, _ = await race(db, act, register=register_payments, workers=True, rounds=2)
    assert sorted(numbers) == list(range(1, RACERS + 1))
    assert sum(len(call.attempts) for call in await app.runs.history(run.id)) == RACERS
    assert {grant.used for grant in await app.runs.grants(run.id)} == {1}


@pytest.mark.parametrize("ending", ["revoked", "expired"])
async def test_a_grant_is_checked_again_when_its_call_gets_its_lock(app, clock, ending):
    paid, gate = register_payments(app, locks=["till"]), Gate()
    run = await app.start("in_turn", [10], by="sam")
    grant = await app.runs.grant(run.id, "pay", ANN, expires_at=60)
    await app.runs.pause(run.id)
    await start_calling(app, scripted(app.step, "count", gate, locks=["till"]))
    async with app.worker():
        await gate.entered()
        await app.runs.resume(run.id)
        await locked_out(app, run)
        if ending == "revoked":
            await app.runs.revoke(run.id, grant.id)
        else:
            clock.advance(seconds=60)
        gate.open()
        [denial] = await outcome(run)
    assert ("grant" in denial, paid) == (True, [])
