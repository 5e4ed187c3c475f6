"""A check that finds nothing counts only when nothing of the attempt can still send."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from casework import App, Conflict, Invalid, Landed, NotLanded, current_call

from support import PATIENCE, reaches, until
from support.scenes import start_calling


class Busy(Exception):
    pass


class Bank:
    """The first request is held on its way until the test lets it go."""

    def __init__(self):
        self.payments, self.checks = [], 0
        self.began, self.go = threading.Event(), threading.Event()

    def transfer(self):
        if not self.began.is_set():
            self.began.set()
            assert self.go.wait(PATIENCE)
        self.payments.append(1)
        return "paid"

    async def find(self, invoice):
        self.checks += 1
        return Landed("found") if self.payments else NotLanded()


@pytest.fixture
def bank():
    yield (bank := Bank())
    bank.go.set()


async def in_a_thread(bank):
    threading.Thread(target=bank.transfer, daemon=True).start()
    await asyncio.Event().wait()


async def in_a_thread_of_a_thread(bank):
    await asyncio.to_thread(lambda: threading.Thread(target=bank.transfer).start())
    await asyncio.Event().wait()


async def held_request(bank):
    bank.began.set()
    await until(bank.go.is_set)
    bank.transfer()


async def in_a_shielded_task(bank):
    await asyncio.shield(held_request(bank))


POOL = ThreadPoolExecutor()
WAYS = {
    "to_thread": lambda bank: asyncio.to_thread(bank.transfer),
    "anyio": lambda bank: anyio.to_thread.run_sync(bank.transfer),
    "pool": lambda bank: asyncio.wrap_future(POOL.submit(bank.transfer)),
    "thread": in_a_thread,
    "thread of a thread": in_a_thread_of_a_thread,
    "task": in_a_shielded_task,
}


@pytest.mark.parametrize("way", WAYS)
async def test_work_that_outlives_its_effect_is_waited_for(app, worker, clock, bank, way):
    @app.effect(check=bank.find, timeout=0.05, settle=0, backoff=0)
    async def pay(invoice):
        return await WAYS[way](bank)

    run = await start_calling(app, pay)
    await until(lambda: bank.checks and bank.began.is_set())
    clock.advance(days=1)
    assert await app.check()  # some time, in which a wrong retry would be made
    bank.go.set()
    assert await run.result(PATIENCE) == "found"
    assert bank.payments == [1]


async def test_the_work_of_an_awaitable_that_it_returns_is_the_effect_s_own(app, worker, bank):
    @app.effect(check=bank.find, timeout=0.2, settle=0, backoff=0)
    def pay(invoice):
        return asyncio.to_thread(bank.transfer)

    run = await start_calling(app, pay)
    await until(lambda: bank.checks)
    assert await app.check()  # some time, in which a wrong retry would be made
    bank.go.set()
    assert await run.result(PATIENCE) == "found"
    assert bank.payments == [1]


async def test_a_listed_exception_is_no_clear_no_while_other_work_goes_on(app, worker, bank):
    @app.effect(check=bank.find, retry_on=Busy, settle=0, backoff=0)
    async def pay(invoice):
        async def refused():
            await until(bank.began.is_set)
            raise Busy

        await asyncio.gather(asyncio.to_thread(bank.transfer), refused())

    run = await start_calling(app, pay)
    await until(lambda: bank.checks)
    bank.go.set()
    assert await run.result(PATIENCE) == "found"
    assert bank.payments == [1]


async def test_a_task_that_its_thread_posts_to_a_loop_is_the_effect_s_own(app, worker, bank):
    loop = asyncio.get_running_loop()

    @app.effect(fails_on=Busy)
    def pay(invoice):
        asyncio.run_coroutine_threadsafe(held_request(bank), loop)
        assert bank.began.wait(PATIENCE)
        raise Busy

    await reaches(app, await start_calling(app, pay), "needs_repair", "in doubt")
    bank.go.set()


async def test_the_reason_says_when_it_is_other_work_that_leaves_the_doubt(app, worker):
    @app.effect(fails_on=Busy)
    async def pay(invoice):
        asyncio.create_task(asyncio.Event().wait()).cancel()
        raise Busy

    await reaches(app, await start_calling(app, pay), "needs_repair", "of its own was running")


async def test_work_that_has_ended_and_casework_s_own_threads_leave_no_doubt(app, worker):
    @app.effect(retry_on=Busy, backoff=0)
    async def pay(invoice):
        await asyncio.gather(asyncio.to_thread(int), anyio.to_thread.run_sync(int))
        await app.events.send("trying")
        if current_call().attempt == 1:
            raise Busy
        return "paid"

    assert await (await start_calling(app, pay)).result(PATIENCE) == "paid"


@pytest.mark.slow
async def test_a_process_is_waited_for_and_its_children_get_one_more_timeout(
    app, worker, clock, bank
):
    children = []

    @app.effect(check=bank.find, timeout=60, settle=0, backoff=0)
    def pay(invoice):
        if children:
            return "paid again"
        children.append(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
        raise ConnectionError

    run = await start_calling(app, pay)
    await until(lambda: bank.checks)
    clock.advance(days=1)
    children[0].communicate(b"\n")
    await reaches(app, run, "waiting", "will be checked at 2030-01-08 09:01:00")
    clock.advance(seconds=60)
    assert await run.result(PATIENCE) == "paid again"


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_thread_that_outlives_its_worker_is_waited_for(db, bank, kind):
    def pay(invoice):
        return bank.transfer()

    async def hand_over(invoice):
        return await asyncio.to_thread(bank.transfer)

    async with App(db) as app:
        options = {"check": bank.find, "timeout": 1, "settle": 0, "backoff": 0}
        effect = app.effect(pay if kind == "def" else hand_over, **options)
        async with app.worker(grace=0):
            run = await start_calling(app, effect)
            await until(bank.began.is_set)
        stopped = time.monotonic()
        async with app.worker():
            await until(lambda: bank.checks > 4 and time.monotonic() > stopped + 1.2)
            bank.go.set()
            assert await run.result(PATIENCE) in ("paid", "found")
    assert bank.payments == [1]


async def test_an_effect_waits_for_a_thread_and_then_runs_once(app, worker, monkeypatch):
    start, refusals, paid = threading.Thread.start, [RuntimeError("no thread")] * 3, []

    def refusing(thread):
        if thread.name.startswith("casework-call") and refusals:
            raise refusals.pop()
        start(thread)

    @app.effect(timeout=5, retries=0)
    def pay(invoice):
        paid.append(invoice)

    monkeypatch.setattr(threading.Thread, "start", refusing)
    await (await start_calling(app, pay)).result(PATIENCE)
    assert (len(paid), refusals) == (1, [])


async def test_a_jump_of_the_app_s_clock_does_not_shorten_settle(db, bank):
    ahead, began = timedelta(), []
    async with App(db, clock=lambda: datetime.now(UTC) + ahead) as app:

        @app.effect(check=bank.find, settle=0.7, backoff=0)
        async def pay(invoice):
            began.append(time.monotonic())
            if len(began) == 1:
                raise ConnectionError

        async with app.worker():
            await reaches(app, run := await start_calling(app, pay), "waiting", "will be checked")
        ahead = timedelta(hours=1)
        async with app.worker():  # the wait holds across workers too
            await run.result(PATIENCE)
    assert began[1] - began[0] >= 0.7


@pytest.mark.parametrize(
    ("idempotent", "hours", "status"),
    [(True, 22, "completed"), (True, 23, "needs_repair"), ("always", 10_000, "completed")],
)
async def test_a_key_is_trusted_for_less_than_a_day(app, clock, idempotent, hours, status):
    @app.effect(idempotent=idempotent)
    async def pay(invoice):
        if current_call().attempt == 1:
            raise ConnectionError

    async with app.worker():
        await reaches(app, run := await start_calling(app, pay), "waiting")
    clock.advance(hours=hours)
    async with app.worker():
        await reaches(app, run, status)
    with pytest.raises(Invalid, match="always"):
        app.effect(idempotent="yes")


@pytest.mark.parametrize(
    "options",
    [{"idempotent": True}, {"on_doubt": "raise"}, {"check": lambda invoice: NotLanded()}],
    ids=["idempotent", "raise", "check"],
)
async def test_an_effect_with_an_unstorable_result_is_never_called_again(app, worker, options):
    paid = []

    @app.effect(**options, settle=0, backoff=0)
    async def pay(invoice) -> dict:
        paid.append(invoice)
        return {"ann@example.com": threading.Lock()}

    run = await start_calling(app, pay)
    stopped = await reaches(app, run, "needs_repair", "it happened, but the result of pay is of")
    assert "lock" in stopped.reason
    assert "ann@" not in stopped.reason
    with pytest.raises(Conflict, match="did happen"):
        await app.runs.repair(run.id, "retry", by="ann", reason="worth a try")
    await app.runs.repair(run.id, "succeeded", result={"id": 1}, by="ann", reason="it is booked")
    assert (await run.result(PATIENCE), len(paid)) == ({"id": 1}, 1)
