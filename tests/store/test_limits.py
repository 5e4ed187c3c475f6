from datetime import datetime, timedelta, timezone

import pytest

from casework import App, Invalid, RunFailed

from support.scenes import (
    register_echo,
    scripted,
)

MIB = 2**20


def nested(levels):
    value = 0
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "blank"),
        (" \t\n", "blank"),
        ("a\0b", "NUL"),
        ("\ud800", "surrogate"),
        ("é" * 257, "514 bytes; the limit is 512"),
        (7, "must be text"),
    ],
    ids=["empty", "blank", "nul", "surrogate", "long", "number"],
)
async def test_a_bad_name_is_refused_wherever_it_is_given(app, name, message):
    echo = register_echo(app)
    for thing, use in [
        ("key", lambda: app.start(echo, key=name)),
        ("label", lambda: app.start(echo, label=name)),
        ("by", lambda: app.start(echo, by=name)),
        ("key", lambda: app.runs.find(key=name)),
        ("run id", lambda: app.runs.get(name)),
        ("run id", lambda: app.runs.result(name)),
        ("run id", lambda: app.runs.history(name)),
        ("by", lambda: app.runs.pause("run", by=name)),
        ("workflow", lambda: app.runs.list(workflow=name)),
        ("tenant", lambda: app.for_tenant(name)),
        ("kind", lambda: app.events.send(name)),
        ("id", lambda: app.events.send("paid", id=name)),
        ("source", lambda: app.events.send("paid", source=name)),
        ("namespace", lambda: app.events.send("paid", {name: "A"})),
        ("invoice", lambda: app.events.send("paid", {"invoice": name})),
    ]:
        with pytest.raises(Invalid, match=f"{thing}.*{message}"):
            await use()
    assert not await app.runs.list()


@pytest.mark.parametrize(
    "name",
    ["".join(chr(0x20000 + 331 * n) for n in range(128)), "'; DROP TABLE runs; -- %s ? \\x00 \"\n"],
    ids=["longest", "awkward"],
)
async def test_any_name_within_the_limit_works_everywhere_at_once(app, worker, name):
    pay = scripted(app.effect, name, "receipt")

    @app.workflow(name=name)
    async def settle(ctx):
        await pay()
        return (await ctx.wait_for(name, {name: name})).id

    tenant = app.for_tenant(name)
    run = await tenant.start(name, key=name, label=name, by=name)
    await tenant.runs.pause(run.id, by=name, reason=name)
    await tenant.runs.resume(run.id)
    await tenant.events.send(name, {name: name}, id=name, source=name)
    assert await run.result() == name
    (found,) = await tenant.runs.list(workflow=name, search=name)
    assert (found.key, found.label, found.started_by) == (name, name, name)


async def test_keys_are_compared_exactly(app):
    echo = register_echo(app)
    for key in ["é", "e\u0301", "É", "e", "e ", "1", "01", "1.0"]:
        assert (await app.start(echo, key=key)).created


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda: "x" * (16 * MIB + 1), r"16,777,2\d\d bytes.*16"), (lambda: nested(201), "200")],
    ids=["large", "deep"],
)
async def test_a_value_past_a_limit_is_refused_with_its_name(app, worker, make, message):
    value = make()
    with pytest.raises(Invalid, match=f"input of echo.*{message}"):
        await app.start(register_echo(app), value)
    with pytest.raises(Invalid, match=f"payload.*{message}"):
        await app.events.send("paid", payload=value)
    read, pay = scripted(app.step, "read", value), scripted(app.effect, "pay", "receipt")

    @app.workflow
    async def settle(ctx):
        with pytest.raises(Invalid, match=f"result of read.*{message}"):
            await read()
        with pytest.raises(Invalid, match=f"of pay.*{message}"):
            await pay(value)
        return value

    with pytest.raises(RunFailed, match=f"result of settle.*{message}"):
        await (await app.start(settle)).result()
    assert not pay.calls


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: "x" * (16 * MIB - 200), id="large", marks=pytest.mark.slow),
        pytest.param(lambda: nested(200), id="deep"),
    ],
)
async def test_a_value_at_a_limit_passes_through_every_kind_of_call(app, worker, make):
    echo = register_echo(app)

    @app.effect
    async def pay(value):
        return value

    @app.workflow
    async def relay(ctx, value):
        await ctx.events.send("paid", payload=await pay(value))
        return await ctx.child(echo, (await ctx.wait_for("paid")).payload)

    value = make()
    run = await app.start(relay, value)
    results = [await run.result(), (await app.runs.history(run.id))[0].result]
    assert results.count(value) == 2


async def test_times_are_kept_to_the_microsecond_whatever_the_clocks_zone(app, clock):
    clock.now = datetime(2030, 1, 7, 9, 0, 0, 999_999, timezone(timedelta(hours=5, minutes=45)))
    run = await app.start(register_echo(app))
    assert (await app.runs.get(run.id)).created_at == clock.now


async def test_a_clock_without_a_zone_is_refused(sqlite_db):
    async with App(sqlite_db, clock=datetime.now) as app:
        with pytest.raises(Invalid, match="no time zone"):
            await app.start(register_echo(app))
