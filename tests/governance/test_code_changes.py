"""A call is recorded by one release, and its attempt is made by the next."""

from dataclasses import dataclass
from functools import partial

import pytest

from casework import Approval, RunFailed, current_call

from support import reaches, until
from support.governed import FINANCE, decide, locked_out, outcome, pending, release
from support.scenes import Busy, Gate, only_call, rests, scripted


def register(function, app, **options):
    pay = app.effect(name="pay", **options)(function)

    @app.workflow
    async def settle(ctx):
        return await pay()


def taking(default):
    async def pay(amount=default):
        return repr(amount)

    return pay


async def renamed(total=900):
    return repr(total)


def order(default):
    @dataclass(frozen=True)
    class Order:
        amount: int = default

    async def pay(order: Order = Order()):
        return repr(order.amount)

    return pay


CHANGES = {
    "value": (taking(10), taking(900)),
    "name": (taking(10), renamed),
    "other keys": (taking({"ann": 10}), taking({"bob": 900})),
    "more keys": (taking({"ann": 10}), taking({"ann": 10, "bob": 900})),
    "field": (order(10), order(900)),
}


async def approved_under(db, clock, old, new):
    async with release(db, clock, partial(register, old, approval=FINANCE)) as app:
        run = await app.start("settle", by="sam")
        await pending(app, run)
    async with release(db, clock, partial(register, new, approval=FINANCE)) as app:
        await decide(app, run)
        return await app.runs.result(run.id, timeout=30)


@pytest.mark.parametrize("change", CHANGES)
async def test_a_changed_default_never_pays_what_was_not_approved(db, clock, change):
    with pytest.raises(RunFailed, match="Denied"):
        await approved_under(db, clock, *CHANGES[change])


async def test_a_new_parameter_with_a_default_keeps_an_approval(db, clock):
    async def with_a_memo(amount=10, memo=None):
        return repr(amount)

    assert await approved_under(db, clock, taking(10), with_a_memo) == "10"


async def test_a_changed_default_cannot_slip_past_a_condition_that_it_once_passed(db, clock):
    async def busy(amount=10):
        raise Busy

    options = {"approval": Approval(when=lambda amount: amount > 100), "retry_on": Busy}
    async with release(db, clock, partial(register, busy, retries=1, **options)) as app:
        run = await app.start("settle", by="sam")
        await reaches(app, run, "waiting", "again")
    clock.advance(hours=1)
    async with release(db, clock, partial(register, taking(900), retries=1, **options)) as app:
        with pytest.raises(RunFailed, match="Denied"):
            await app.runs.result(run.id, timeout=30)


async def test_adding_and_removing_locks_and_approvals_strands_nothing(db, clock):
    paid = []

    def version(app, **options):
        @app.effect(**options)
        async def pay(amount):
            paid.append(amount)

        @app.workflow
        async def settle(ctx):
            await pay(1)
            await ctx.wait_for("go")
            await pay(2)
            await pay(3)

    async with release(db, clock, version) as app:
        run = await app.start("settle", by="sam")
        await reaches(app, run, "waiting", "go")
    async with release(db, clock, partial(version, approval=FINANCE, locks=["till"])) as app:
        await app.events.send("go")
        await pending(app, run)
    async with release(db, clock, version) as app:
        assert ((await rests(app, run)).status, paid) == ("waiting", [1])
        await decide(app, run)
        await reaches(app, run, "completed")
    assert paid == [1, 2, 3]


@pytest.mark.parametrize("held", [[], ["own"]], ids=["none", "another"])
async def test_a_call_in_doubt_waits_quietly_for_a_lock_that_was_added(db, clock, held):
    gate, attempts = Gate(), []

    async def pay():
        attempts.append(current_call().attempt)
        if len(attempts) == 1:
            raise ConnectionResetError

    def version(app, locks):
        register(pay, app, idempotent=True, retries=1, backoff=60, locks=locks)
        hold = scripted(app.step, "hold", gate, locks=["till"])

        @app.workflow
        async def holder(ctx):
            await hold()

    async with release(db, clock, partial(version, locks=held)) as app:
        run = await app.start("settle")
        await reaches(app, run, "waiting", "again")
    async with release(db, clock, partial(version, locks=[*held, "till"])) as app:
        holder = await app.start("holder")
        await gate.entered()
        clock.advance(seconds=61)
        await locked_out(app, run)
        assert attempts == [1]
        gate.open()
        await outcome(holder)
        await until(lambda: attempts == [1, 2])
        await reaches(app, run, "completed")
        assert len((await only_call(app, run)).attempts) == 2
