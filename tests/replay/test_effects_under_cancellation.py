"""No cancellation interrupts an effect or hides its outcome, so no fallback pays a second time."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from itertools import product

import pytest

from casework import current_call

from support import reaches, sql, until
from support.replay import has_call, outcome
from support.replay_nesting import BESIDE, BY_NAME, LIMIT, LIMITS, NEVER, nest


class Declined(Exception):
    pass


class Bank:
    """Holds each payment until the test lets it go."""

    def __init__(self, app, clock):
        self.app, self.clock = app, clock
        self.paid = defaultdict(list)
        self.open = asyncio.Event()

        @app.effect(fails_on=Declined, timeout=NEVER)
        async def pay(what: str) -> str:
            self.paid[current_call().run_id].append(what)
            await self.open.wait()
            if what == "too much":
                raise Declined
            return f"receipt for {what}"

        self.pay = pay

    async def outlast_the_limit(self, workflow, cases):
        """Each case's result and payments, when its first payment is still out at the limit."""
        async with self.app.worker(concurrency=1000, grace=0):
            runs = [await self.app.start(workflow, case) for case in cases]
            await until(lambda: len(self.paid) == len(runs))
            self.clock.advance(seconds=LIMIT)
            for run in runs:
                await has_call(self.app, run, "timer", "succeeded")
            self.open.set()
            return [(await outcome(run), self.paid[run.id]) for run in runs]

    async def deviations(self, workflow, cases, wanted):
        ends = await self.outlast_the_limit(workflow, cases)
        return {case: end for case, end in zip(cases, ends, strict=True) if end != wanted}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request):
    """These are hundreds of runs, and what they test lies above the database."""
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
def bank(app, clock, either_way):
    return Bank(app, clock)


@pytest.mark.parametrize("depth", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("limit", LIMITS)
async def test_a_fallback_never_pays_a_second_time(app, bank, limit, depth):
    @app.workflow
    async def settle(ctx, names):
        try:
            return await limit(nest(lambda: bank.pay("first"), names), LIMIT)
        except TimeoutError:
            return await bank.pay("fallback")

    cases = [(), *product(BY_NAME, repeat=depth)]
    assert await bank.deviations(settle, cases, ("receipt for first", ["first"])) == {}


@pytest.mark.parametrize("limit", LIMITS)
async def test_a_refusal_is_not_hidden_behind_the_timeout(app, bank, limit):
    @app.workflow
    async def settle(ctx, names):
        try:
            await limit(nest(lambda: bank.pay("too much"), names), LIMIT)
        except* Declined:
            seen = "declined"
        except* TimeoutError:
            seen = "timed out"
        await asyncio.sleep(0)  # no cancellation may be left over
        return seen

    cases = [(), *product(BY_NAME)]
    assert await bank.deviations(settle, cases, ("declined", ["too much"])) == {}


@pytest.mark.parametrize("limit", LIMITS)
async def test_the_task_gets_the_result_and_is_cancelled_at_its_next_await(app, bank, limit):
    @app.workflow
    async def settle(ctx, names):
        receipts = []

        async def pay_twice():
            receipts.append(await nest(lambda: bank.pay("first"), names)())
            receipts.append(await bank.pay("second"))

        try:
            await limit(pay_twice, LIMIT)
        except TimeoutError:
            receipts.append(await bank.pay("afterwards"))
        return receipts

    wanted = (["receipt for first", "receipt for afterwards"], ["first", "afterwards"])
    cases = [(), *product(BY_NAME)]
    assert await bank.deviations(settle, cases, wanted) == {}


async def test_retrying_wait_for_pays_once(app, bank):
    @app.workflow
    async def settle(ctx):
        for _ in range(3):
            try:
                return await asyncio.wait_for(bank.pay("first"), LIMIT)
            except TimeoutError:
                continue
        return None

    assert await bank.outlast_the_limit(settle, [None]) == [("receipt for first", ["first"])]


async def test_a_failing_sibling_leaves_a_group_member_its_receipt(app, bank):
    @app.workflow
    async def settle(ctx, names):
        receipts = []

        async def pay():
            receipts.append(await nest(lambda: bank.pay("first"), names)())
            await bank.pay("second")

        async def fail():
            await asyncio.sleep(LIMIT)
            raise LookupError

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(pay())
                group.create_task(fail())
        except* LookupError:
            receipts.append("caught")
        await asyncio.sleep(0)
        return receipts

    wanted = (["receipt for first", "caught"], ["first"])
    cases = [(), *product(BY_NAME)]
    assert await bank.deviations(settle, cases, wanted) == {}


async def test_a_failing_member_leaves_the_body_of_its_group_its_receipt(app, bank):
    @app.workflow
    async def settle(ctx):
        async def fail():
            await asyncio.sleep(LIMIT)
            raise LookupError

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
                receipt = await bank.pay("first")
        except* LookupError:
            pass
        return [receipt, await bank.pay("afterwards")]

    assert await bank.outlast_the_limit(settle, [None]) == [
        (["receipt for first", "receipt for afterwards"], ["first", "afterwards"])
    ]


async def test_a_timeout_gets_all_the_receipts_of_a_gather(app, bank):
    @app.workflow
    async def settle(ctx):
        async with asyncio.timeout(LIMIT):
            return await asyncio.gather(bank.pay("a"), bank.pay("b"))

    assert await bank.outlast_the_limit(settle, [None]) == [
        (["receipt for a", "receipt for b"], ["a", "b"])
    ]


@pytest.mark.parametrize("depth", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("limit", LIMITS)
async def test_a_timeout_that_cuts_off_a_sibling_raises_only_once_the_effect_is_over(
    app, bank, limit, depth
):
    @app.workflow
    async def settle(ctx, case):
        receipts = []

        async def pay():
            receipts.append(await bank.pay("first"))

        async def both():
            await BESIDE[case[0]](pay, lambda: ctx.wait_for("never"))

        with suppress(TimeoutError):
            await limit(nest(both, case[1:]), LIMIT)
        return receipts or [await bank.pay("fallback")]

    cases = list(product(BESIDE, *[BY_NAME] * depth))
    assert await bank.deviations(settle, cases, (["receipt for first"], ["first"])) == {}


async def test_a_run_that_returns_waits_for_the_effect_of_a_task_it_left_behind(app, bank):
    @app.workflow
    async def settle(ctx):
        async def pay_twice():
            await bank.pay("first")
            await bank.pay("second")

        left = asyncio.create_task(pay_twice())
        await asyncio.sleep(LIMIT)
        return left.done()

    assert await bank.outlast_the_limit(settle, [None]) == [(False, ["first"])]
    (run,) = await app.runs.list()
    calls = await app.runs.history(run.id)
    assert [call.status for call in calls if call.name == "pay"] == ["succeeded"]


async def test_an_effect_cancelled_before_its_intent_is_never_made_or_matched(app, bank):
    bank.open.set()

    @app.workflow
    async def settle(ctx):
        early = asyncio.create_task(bank.pay("same"))
        await asyncio.sleep(0)
        early.cancel()
        return [await bank.pay("same"), await bank.pay("last"), early.cancelled()]

    async with app.worker():
        run = await app.start(settle)
        assert await run.result() == ["receipt for same", "receipt for last", True]
    assert bank.paid[run.id] == ["same", "last"]


async def test_a_timeout_does_interrupt_a_step(app, bank):
    interrupted = asyncio.Event()

    @app.step
    async def think():
        bank.paid[current_call().run_id].append("thought")
        try:
            await asyncio.Event().wait()
        finally:
            interrupted.set()

    @app.workflow
    async def settle(ctx):
        try:
            await asyncio.wait_for(think(), LIMIT)
        except TimeoutError:
            return await bank.pay("fallback")

    assert await bank.outlast_the_limit(settle, [None]) == [
        ("receipt for fallback", ["thought", "fallback"])
    ]
    assert interrupted.is_set()


async def test_a_cancelled_run_that_returns_its_receipt_is_completed(db, app, bank):
    @app.workflow
    async def settle(ctx, names):
        return await nest(lambda: bank.pay("first"), names)()

    async with app.worker(grace=0):
        runs = {names: await app.start(settle, names) for names in [(), *product(BY_NAME)]}
        await until(lambda: len(bank.paid) == len(runs))
        for run in runs.values():
            await app.runs.cancel(run.id, by="ann")
        await until(lambda: not sql(db, "SELECT 1 FROM mailbox"))
        bank.open.set()
        found = {names: await outcome(run) for names, run in runs.items()}
    assert found == dict.fromkeys(runs, "receipt for first")


@pytest.mark.parametrize("limit", LIMITS)
async def test_a_timeout_waits_for_an_effect_in_doubt(app, clock, either_way, limit):
    paid = []

    @app.effect
    async def pay(what):
        paid.append(what)
        raise ConnectionError

    @app.workflow
    async def settle(ctx):
        try:
            return await limit(lambda: pay("first"), LIMIT)
        except TimeoutError:
            return await pay("fallback")

    async with app.worker():
        run = await app.start(settle)
        await reaches(app, run, "needs_repair")
        clock.advance(days=1)
        await app.runs.repair(run.id, "succeeded", by="ann", reason="statement", result="receipt")
        assert await outcome(run) == "receipt"
    assert paid == ["first"]
