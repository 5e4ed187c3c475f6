"""`app.check()` tries new code on the live runs, and changes nothing."""

import asyncio
from dataclasses import make_dataclass

import pytest

from casework import App

from support import reaches, sql
from support.scenes import register_echo, scripted


@pytest.fixture
async def new(db, clock):
    async with App(db, clock=clock) as app:
        yield app


def first_release(app):
    pay = scripted(app.effect, "pay", "paid")

    @app.workflow
    async def order(ctx, number: str):
        await pay(number)
        await ctx.wait_for("goods")

    return order


async def test_harmless_edits_pass_with_no_call_made_and_nothing_written(app, db, t, new):
    order = first_release(app)
    await app.start(order, "INV-1")
    await t.idle()
    made = []

    @new.effect
    async def pay(invoice: str = "INV-7", currency: str = "EUR") -> str:
        made.append(invoice)

    @new.workflow(name="order")
    async def edited(ctx, number: str):
        try:
            if ctx.patched("deposit"):
                await pay("deposit")
            await pay(invoice=number)
            await asyncio.gather(ctx.wait_for("goods", timeout=5), pay("rest"))
        finally:
            await pay("fee")

    before = [sql(db, f"SELECT * FROM {table}") for table in ("runs", "journal", "mailbox")]
    report = await new.check()
    assert (bool(report), report.checked, report.foreign, made) == (True, 1, {}, [])
    assert [sql(db, f"SELECT * FROM {table}") for table in ("runs", "journal", "mailbox")] == before


async def test_it_names_what_strands_each_live_run_of_every_tenant(app, db, new):
    order, echo = first_release(app), register_echo(app)
    acme = app.for_tenant("acme")

    @app.workflow(version=1)
    async def refund(ctx): ...

    async with app.worker():
        diverging, damaged = await acme.start(order, "1"), await app.start(order, "2")
        await reaches(acme, diverging, "waiting")
        await reaches(app, damaged, "waiting")
        await (await app.start(echo)).result()
    sql(db, "UPDATE journal SET at = at + 1 WHERE run_id = ? AND seq = 2", damaged.id)
    orphan = await app.start(refund)
    await app.start(order, "not begun")
    await app.start(echo)

    pay = scripted(new.effect, "pay", "")

    @new.workflow(name="order")
    async def edited(ctx, number: str):
        await pay(f"INV-{number}")

    @new.workflow(name="refund", version=2)
    async def second(ctx): ...

    report = await new.check()
    assert (bool(report), report.checked, report.foreign) == (False, 4, {"echo": 1})
    reasons = {(each.tenant, each.run_id): each.reason for each in report.stranded}
    assert "was changed" in reasons.pop(("default", damaged.id))
    assert "needs version 1" in reasons.pop(("default", orphan.id))
    assert "diverged from the journal at effect pay" in reasons.pop(("acme", diverging.id))
    assert reasons == {}


async def test_an_input_or_result_that_no_longer_fits_strands_a_run(app, new):
    def release(app, *fields):
        receipt = make_dataclass("Receipt", [(field, str) for field in fields])

        @app.effect
        async def pay() -> receipt:
            return receipt("TX-1")

        @app.workflow
        async def order(ctx):
            await pay()
            await ctx.wait_for("goods")

        @app.workflow
        async def book(ctx, given: receipt): ...

    release(app, "reference")
    release(new, "reference", "bank")
    async with app.worker():
        await reaches(app, await app.start("order"), "waiting")
    await app.start("book", {"reference": "TX-1"})
    reasons = {each.workflow: each.reason for each in (await new.check()).stranded}
    assert "the outcome of effect pay" in reasons["order"]
    assert "input no longer fits" in reasons["book"]


async def test_a_run_that_was_cancelled_by_force_needs_no_code(app, new):
    pay = scripted(app.effect, "pay", ConnectionResetError())

    @app.workflow
    async def order(ctx):
        await pay()

    @new.workflow(name="order")
    async def edited(ctx): ...

    async with app.worker():
        run = await app.start(order)
        await reaches(app, run, "needs_repair")
    assert not await new.check()
    await app.runs.cancel(run.id, force=True)
    assert await new.check()
