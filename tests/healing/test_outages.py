"""A provider's outage needs no person."""

import logging
import threading
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from casework import App, InDoubt, Landed, NotLanded, Observation, current_call
from casework.testing import harness

from support import PATIENCE, reaches, until
from support.scenes import Busy, only_call, rests, start_calling


class Provider:
    def __init__(self):
        self.is_down, self.paid, self.requests = True, set(), 0

    async def pay(self, invoice):
        self.requests += 1
        if self.is_down:
            raise ConnectionError("503")
        self.paid.add(current_call().key)
        return "paid"

    async def find(self, invoice):
        if self.is_down:
            raise ConnectionError("503")
        return Landed("found") if self.paid else NotLanded()


@pytest.fixture
async def scene(db):
    async with harness(app := App(), db=db, replay=False) as test:
        provider = Provider()

        async def start(**options):
            if options.get("check"):
                options["check"] = provider.find
            return await start_calling(app, app.effect(provider.pay, **options))

        async def status(run):
            return (await app.runs.get(run.id)).status

        yield SimpleNamespace(app=app, t=test, provider=provider, start=start, status=status)


@pytest.mark.parametrize("evidence", ["check", "idempotent", "check idempotent"])
async def test_all_is_paid_once_soon_after_the_provider_returns(scene, evidence):
    run = await scene.start(**dict.fromkeys(evidence.split(), True))
    await scene.t.advance(60)
    assert not await scene.app.runs.list(status="needs_attention")
    await scene.t.advance(300)
    [waiting] = await scene.app.runs.list(status="needs_attention")
    assert (waiting.status, "is in doubt, and will be" in waiting.reason) == ("waiting", True)
    scene.provider.is_down = False
    await scene.t.advance(120)
    assert (await run.result(0), len(scene.provider.paid)) == ("paid", 1)
    assert not await scene.app.runs.list(status="needs_attention")


async def test_a_check_is_given_up_after_a_day(scene):
    run = await scene.start(check=True, backoff=3600)
    await scene.t.advance(timedelta(hours=23))
    assert await scene.status(run) == "waiting"
    await scene.t.advance(timedelta(hours=2))
    assert (await scene.status(run), scene.provider.requests) == ("needs_repair", 1)


async def test_explicit_retries_still_bound_attempts(scene):
    run = await scene.start(idempotent=True, retries=3)
    await scene.t.advance(600)
    assert (await scene.status(run), scene.provider.requests) == ("needs_repair", 4)


@pytest.mark.parametrize("evidence", ["check", "idempotent"])
async def test_raising_on_doubt_is_still_prompt(scene, evidence):
    run = await scene.start(**{evidence: True}, on_doubt="raise")
    await scene.t.advance(10)
    assert InDoubt.__name__ in (await scene.app.runs.get(run.id)).reason


@pytest.mark.parametrize("evidence", ["check", "idempotent"])
async def test_a_paused_call_stays_open_to_whoever_pays_by_hand(scene, evidence):
    run = await scene.start(**{evidence: True})
    await scene.t.idle()
    await scene.app.runs.pause(run.id)
    scene.provider.is_down = False
    await scene.t.advance(600)
    await scene.app.runs.repair(run.id, "succeeded", result="by hand", reason="paid it myself")
    await scene.app.runs.resume(run.id)
    await scene.t.idle()
    assert (await run.result(0), scene.provider.paid) == ("by hand", set())


async def test_a_resumed_call_is_checked_anew(scene):
    run = await scene.start(check=True)
    await scene.t.idle()
    await scene.app.runs.pause(run.id)
    scene.provider.is_down = False
    await scene.t.advance(600)
    await scene.app.runs.resume(run.id)
    await scene.t.idle()
    assert await run.result(0) == "paid"


@pytest.mark.parametrize(
    ("evidence", "status"), [("check", "cancelled"), ("idempotent", "needs_repair")]
)
async def test_a_cancelled_run_starts_no_attempt(scene, evidence, status):
    run = await scene.start(**{evidence: True})
    await scene.t.idle()
    await scene.app.runs.cancel(run.id)
    scene.provider.is_down = False
    await scene.t.advance(600)
    assert (await scene.status(run), scene.provider.requests) == (status, 1)


@pytest.mark.parametrize("verdict", ["succeeded", "retry"])
async def test_a_late_failure_starts_no_attempt_once_a_call_needs_repair(app, clock, verdict):
    go, sent = threading.Event(), []

    @app.effect(retry_on=Busy, timeout=0.05)
    def pay(invoice):
        sent.append(invoice)
        if len(sent) == 1:
            assert go.wait(PATIENCE)
            raise Busy

    async with app.worker():
        run = await start_calling(app, pay)
        await reaches(app, run, "needs_repair")
        await until(lambda: sent)
        go.set()
        await reaches(app, run, "needs_repair", "only a person")
        clock.advance(minutes=5)
        assert ((await rests(app, run)).status, len(sent)) == ("needs_repair", 1)
        await app.runs.repair(run.id, verdict, reason="asked the bank")
        await reaches(app, run, "completed")
    assert len(sent) == 1 + (verdict == "retry")


async def test_the_jobs_of_an_operation_are_retried_by_time_with_a_capped_wait(scene):
    @scene.app.operation(retry_for=200, backoff=10, every=1)
    class Render:
        async def submit(self, invoice):
            return "job"

        async def observe(self, job):
            return Observation.retryable("no capacity")

        async def cancel(self, job): ...

    run = await start_calling(scene.app, Render)
    await scene.t.advance(1000)
    assert await scene.status(run) == "failed"
    assert await waits(scene.app, run) == pytest.approx([10, 20, 40, 60, 60], abs=1)


async def waits(app, run):
    starts = [attempt.started_at for attempt in (await only_call(app, run)).attempts]
    return [(later - earlier).total_seconds() for earlier, later in pairwise(starts)]


async def test_retry_for_goes_by_time_with_a_capped_wait(scene):
    @scene.app.step(retry_for=200, backoff=10)
    async def read(invoice):
        raise Busy

    run = await start_calling(scene.app, read)
    await scene.t.advance(1000)
    assert (await scene.status(run), await waits(scene.app, run)) == (
        "failed",
        [10, 20, 40, 60, 60],
    )


@pytest.mark.parametrize(
    ("headers", "expected"),
    [({}, [2, 4, 5]), ({"Retry-After": "90"}, [90] * 3), ({"retry-after": "soon"}, [2, 4, 5])],
)
async def test_the_cap_gives_way_to_the_provider(scene, headers, expected):
    @scene.app.effect(retry_on=Busy, backoff=2, max_backoff=5)
    async def pay(invoice):
        error = Busy()
        error.response = SimpleNamespace(headers=headers)
        raise error

    run = await start_calling(scene.app, pay)
    await scene.t.advance(1000)
    assert await waits(scene.app, run) == expected


async def test_retries_are_spread_out_outside_tests(db):
    async with App(db) as app, app.worker():

        @app.step(retries=1, backoff=1000)
        async def read(invoice):
            raise Busy

        @app.workflow
        async def sync(ctx):
            await read("INV-1")

        spans = set()
        for run in [await app.start(sync) for _ in range(3)]:
            await reaches(app, run, "waiting")
            call = await only_call(app, run)
            spans.add((call.due - call.attempts[0].ended_at).total_seconds())
    assert len(spans) == 3
    assert all(1000 <= span <= 1250 for span in spans)


async def test_a_failed_run_is_logged_with_its_frames_and_no_content(app, caplog):
    def look_up_branch(iban):
        return {}[iban]

    @app.step
    def route(iban):
        return look_up_branch(iban)

    async with app.worker():
        await reaches(app, await start_calling(app, route), "failed")
    [logged] = [each.getMessage() for each in caplog.records if each.levelno == logging.ERROR]
    assert "KeyError" in logged
    assert "in look_up_branch" in logged
    assert "INV-" not in logged


async def test_a_clock_that_was_ahead_stretches_no_later_sleep(app, clock, either_way):
    @app.workflow
    async def deliver(ctx):
        await ctx.wait_for("packed")
        await ctx.wait_for("shipped")
        await ctx.sleep(1)
        return ctx.now()

    async with app.worker():
        run = await app.start(deliver)
        clock.advance(days=30)
        await app.events.send("packed")
        await reaches(app, run, "waiting", "shipped")
        clock.advance(days=-30)
        await app.events.send("shipped")
        await reaches(app, run, "waiting", "sleeping")
        clock.advance(seconds=1)
        assert await run.result(PATIENCE) == clock()
