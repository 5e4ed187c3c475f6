"""Talking to a live run."""

import asyncio
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest

from casework import (
    AlreadyFinal,
    App,
    Conflict,
    Forgotten,
    Invalid,
    Rejected,
    TimedOut,
    Unavailable,
)

from support import PATIENCE, reaches, until
from support.scenes import Gate, register_waiter, scripted


@pytest.fixture
def payout(app):
    gate = Gate()

    @app.effect
    async def pay(account: str) -> str:
        await gate.passed()
        return account

    @app.workflow
    async def payout(ctx, account: str) -> str:
        paying = False

        @ctx.on_update
        def change_account(iban: str) -> str:
            nonlocal account
            if paying:
                raise ValueError("too late")
            account = iban
            return "changed"

        ctx.progress({"stage": "approval"})
        await ctx.wait_for("approved", {"run": ctx.run_id})
        paying = True
        ctx.progress({"stage": "payment"})
        return await pay(account)

    payout.gate = gate
    return payout


async def test_an_update_changes_the_run_or_says_why_not(app, payout, either_way):
    async with app.worker():
        run = await app.start(payout, "DE11")
        assert await app.runs.update(run.id, "change_account", "DE89") == "changed"
        assert (await app.runs.get(run.id)).progress == {"stage": "approval"}
        for name, argument, error in [
            ("change_account", 7, "Invalid"),
            ("hurry", None, "NotFound"),
        ]:
            with pytest.raises(Rejected) as rejected:
                await app.runs.update(run.id, name, argument)
            assert rejected.value.error == error
        await app.events.send("approved", {"run": run.id})
        with pytest.raises(Rejected, match="ValueError: too late"):
            await app.runs.update(run.id, "change_account", "DE22")
        payout.gate.open()
        assert await run.result(PATIENCE) == "DE89"
        with pytest.raises(AlreadyFinal):
            await app.runs.update(run.id, "change_account", "DE33")
    assert (await app.runs.get(run.id)).progress == {"stage": "payment"}


async def test_it_needs_no_worker_and_its_id_gets_its_outcome_for_good(app, payout):
    run = await app.start(payout, "DE11")
    with pytest.raises(TimedOut) as stored:
        await app.runs.update(run.id, "change_account", "DE89", timeout=0)
    with pytest.raises(Conflict):
        await app.runs.update(run.id, "change_account", "DE22", id=stored.value.id)
    await app.events.send("approved", {"run": run.id})
    payout.gate.open()
    async with app.worker():
        assert await run.result(PATIENCE) == "DE89"
    again = (run.id, "change_account", "DE89")
    assert await app.runs.update(*again, id=stored.value.id) == "changed"
    await app.runs.erase(run.id)
    assert (await app.runs.get(run.id)).progress is None
    with pytest.raises(Forgotten):
        await app.runs.update(*again, id=stored.value.id)


async def send(app, run, name, argument, id):
    with pytest.raises(TimedOut):
        await app.runs.update(run.id, name, argument, id=id, timeout=0)
    return lambda: app.runs.update(run.id, name, argument, id=id)


@pytest.mark.parametrize("then", ["return", "raise", "restart"])
async def test_a_run_waits_for_its_handler_and_no_later_update_is_lost(app, either_way, then):
    slow = scripted(app.step, "slow", gate := Gate("done"))

    @app.workflow
    async def chat(ctx, is_successor: bool = False):
        @ctx.on_update
        async def say(text: str):
            return f"{text} {await slow()}"

        await ctx.wait_for("never" if is_successor else "close")
        if then == "restart":
            await ctx.restart(True)
        assert then == "return"

    async with app.worker():
        run = await app.start(chat)
        first, second = await send(app, run, "say", "a", "1"), await send(app, run, "say", "b", "2")
        await gate.entered()
        await app.events.send("close")

        async def has_closed():
            return (await app.runs.history(run.id))[0].status == "succeeded"

        await until(has_closed)
        assert (await app.runs.get(run.id)).status == "running"
        gate.open()
        assert await first() == "a done"
        if then == "restart":
            assert await second() == "b done"
        else:
            with pytest.raises(AlreadyFinal):
                await second()


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancel_answers_the_handler_at_work_and_those_behind_it(app, force):
    @app.workflow
    async def chat(ctx):
        @ctx.on_update
        async def ask():
            await ctx.wait_for("never")

        await asyncio.Event().wait()

    async with app.worker():
        await reaches(app, run := await app.start(chat), "waiting", "waiting for an update")
        assert (await app.db.doctor()).healthy
        first, second = (
            await send(app, run, "ask", None, "1"),
            await send(app, run, "ask", None, "2"),
        )
        await reaches(app, run, "waiting", "never")
        await app.runs.cancel(run.id, force=force)
        with pytest.raises(Rejected, match="CancelledError"):
            await first()
        with pytest.raises(AlreadyFinal):
            await second()


async def test_updates_that_race_the_end_are_each_handled_once_or_refused(app):
    @app.workflow
    async def tally(ctx):
        numbers, full = [], asyncio.Event()

        @ctx.on_update
        def add(number: int):
            numbers.append(number)
            if len(numbers) == 5:
                full.set()

        await full.wait()
        return numbers

    async with app.worker(), app.worker():
        run = await app.start(tally)
        sent = (app.runs.update(run.id, "add", number) for number in range(12))
        outcomes = await asyncio.gather(*sent, return_exceptions=True)
        handled = await run.result(PATIENCE)
    assert sorted(handled) == [number for number, each in enumerate(outcomes) if each is None]
    assert sum(isinstance(each, AlreadyFinal) for each in outcomes) == 7


@dataclass
class Line:
    sku: str
    id: UUID = field(default_factory=uuid4)


async def test_an_argument_s_defaults_are_drawn_once_and_chunks_emitted_once(app, either_way):
    @app.effect
    async def reserve(id: UUID) -> None: ...

    @app.workflow
    async def cart(ctx):
        @ctx.on_update
        async def add(line: Line) -> Line:
            ctx.emit(f"adding {line.sku}")
            await reserve(line.id)
            ctx.emit(f"added {line.sku}")
            return line

        ctx.emit("open")
        await ctx.spent()
        ctx.emit("ready")
        await ctx.wait_for("close")
        ctx.emit("closed")

    run = await app.start(cart)
    for sku in "ab":
        async with app.worker():
            assert (await app.runs.update(run.id, "add", {"sku": sku}))["sku"] == sku
    async with app.worker():
        await app.events.send("close")
        chunks = [chunk.value async for chunk in app.runs.stream(run.id)]
    assert sorted(chunks) == sorted(
        ["open", "ready", "adding a", "added a", "adding b", "added b", "closed"]
    )


async def test_progress_is_bounded(app):
    @app.workflow
    async def verbose(ctx):
        with pytest.raises(Invalid, match="16 KiB"):
            ctx.progress("x" * 20_000)

    async with app.worker():
        await (await app.start(verbose)).result(PATIENCE)


async def test_an_update_behind_a_handler_that_waits_is_healthy_and_answered(app, either_way):
    @app.workflow
    async def desk(ctx):
        @ctx.on_update
        async def ask(kind: str):
            return (await ctx.wait_for(kind)).payload

        await asyncio.Event().wait()

    run = await app.start(desk)
    replies = [await send(app, run, "ask", kind, kind) for kind in ("first", "second")]
    for kind, reply in zip(("first", "second"), replies, strict=True):
        async with app.worker():
            await reaches(app, run, "waiting", kind)
            assert (await app.db.doctor()).healthy
            await app.events.send(kind, payload=kind)
            assert await reply() == kind


async def test_an_update_that_came_too_late_says_so_without_any_wait(app, payout):
    await send(app, run := await app.start(payout, "DE11"), "change_account", "DE89", "1")
    await app.runs.cancel(run.id)
    with pytest.raises(AlreadyFinal):
        await app.runs.update(run.id, "change_account", "DE89", id="1", timeout=0)


async def test_an_outage_after_it_is_stored_still_gives_the_sender_its_id(app, payout, monkeypatch):
    def fail(work):
        raise Unavailable("the database is away", may_have_committed=False)

    run = await app.start(payout, "DE11")
    with monkeypatch.context() as patch:
        patch.setattr(app._database, "read", fail)
        with pytest.raises(TimedOut) as stored:
            await app.runs.update(run.id, "change_account", "DE89", timeout=0.01)
    async with app.worker():
        assert await app.runs.update(run.id, "change_account", "DE89", id=stored.value.id)


@pytest.mark.parametrize("ticks", range(3))
async def test_a_sender_can_be_cancelled_just_as_news_comes(app, ticks, monkeypatch):
    looks = []
    register_waiter(app)
    run = await app.start("waiter", {})

    def fail(work):
        looks.append(work)
        raise Unavailable("the database is away")

    monkeypatch.setattr(app._database, "read", fail)
    sending = asyncio.create_task(app.runs.update(run.id, "add", 1, timeout=3600))
    await until(lambda: looks)
    for listener in app._database._resources.listeners:
        listener(None)
    for _ in range(ticks):
        await asyncio.sleep(0)
    sending.cancel()
    await asyncio.wait([sending], timeout=PATIENCE)
    assert sending.cancelled()


async def test_adding_a_handler_strands_no_run_that_has_rejected_its_update(app, db, clock):
    def release(app, has_handler):
        @app.workflow
        async def tally(ctx):
            numbers = []

            def add(number: int):
                numbers.append(number)
                return numbers

            if has_handler:
                ctx.on_update(add)
            await ctx.wait_for("close")

        return app

    async with release(app, False).worker():
        run = await app.start("tally")
        with pytest.raises(Rejected, match="NotFound"):
            await app.runs.update(run.id, "add", 1)
    async with release(App(db, clock=clock), True) as changed, changed.worker():
        assert await app.runs.update(run.id, "add", 2, timeout=PATIENCE) == [2]
