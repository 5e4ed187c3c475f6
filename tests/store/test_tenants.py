import pytest

from casework import App, NotFound, current_call

from support.scenes import register_echo, register_waiter, rests, start_waiting


@pytest.fixture
def acme(app):
    return app.for_tenant("acme")


@pytest.fixture
def other(app):
    return app.for_tenant("Acme")


async def test_tenants_use_one_key_apart_and_one_worker_serves_both(app, worker, acme, other):
    echo = register_echo(app)
    ours, theirs = await acme.start(echo, 1, key="K"), await other.start(echo, 2, key="K")
    assert [await ours.result(), await theirs.result()] == [1, 2]
    assert (await other.runs.find(key="K")).id == theirs.id
    assert await app.runs.find(key="K") is None


async def test_another_tenants_run_is_neither_found_nor_listed(app, acme, other):
    @app.workflow
    async def parent(ctx):
        await ctx.child("echo")

    register_echo(app)
    async with app.worker():
        run = await acme.start(parent)
        await run.result()
    await acme.start(parent)

    runs = other.runs
    for use in [
        *(runs.get, runs.result, runs.history, runs.interventions, runs.verify),
        *(runs.pause, runs.resume, runs.cancel),
        lambda id: runs.repair(id, "cancel", reason="mine"),
        lambda id: other.events.send("paid", to=id),
    ]:
        with pytest.raises(NotFound):
            await use(run.id)
    for filters in [
        {},
        {"status": "active"},
        {"status": "needs_attention"},
        {"search": run.id},
        {"parent": run.id},
        {"ancestor": run.id},
    ]:
        assert await acme.runs.list(**filters)
        assert not await runs.list(**filters)


@pytest.mark.parametrize("broadcast", [False, True])
async def test_events_stay_in_their_tenant(app, worker, clock, acme, other, broadcast):
    register_waiter(app)
    before = await start_waiting(acme)
    assert await other.events.send("paid", id="7", broadcast=broadcast) == "buffered"
    await start_waiting(acme)
    clock.advance(days=30)
    assert (await rests(acme, before)).status == "waiting"
    assert not await acme.events.dead()
    with pytest.raises(NotFound):
        await acme.events.resend("7")
    assert await acme.events.send("paid", id="7") == "delivered"


async def test_inside_a_call_the_app_acts_for_the_runs_tenant(app, worker, acme):
    echo = register_echo(app)

    @app.step
    async def spawn():
        await app.start(echo, key="implied")
        await app.for_tenant("named").start(echo, key="named")
        return current_call().tenant

    @app.step
    def in_a_thread():
        return app.tenant

    @app.workflow
    async def settle(ctx):
        return ctx.tenant, await spawn(), await in_a_thread()

    assert await (await acme.start(settle)).result() == ("acme",) * 3
    assert await acme.runs.find(key="implied")
    assert await app.for_tenant("named").runs.find(key="named")
    assert not await app.runs.list()


async def test_an_app_can_be_made_for_a_tenant(app, db, acme):
    run = await acme.start(register_echo(app))
    async with App(db, tenant="acme") as direct:
        assert (await direct.runs.get(run.id)).id == run.id
