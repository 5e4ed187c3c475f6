import threading
from datetime import timedelta

import pytest

from casework import Landed, NotLanded, RunFailed

from support import PATIENCE, reaches, until
from support.scenes import (
    Busy,
    Gate,
    Script,
    only_call,
    register_echo,
    rests,
    scripted,
    start_calling,
)

RESET = ConnectionResetError("reset")


async def test_landed_counts_at_once_and_is_asked_before_an_idempotent_repeat(app, worker):
    check = Script(Landed("found"))
    pay = scripted(app.effect, "pay", RESET, check=check.answer, idempotent=True, backoff=0)
    run = await start_calling(app, pay)

    assert await run.result() == "found"
    assert [call.key for call in pay.calls] == [call.key for call in check.calls]
    call = await only_call(app, run)
    assert (call.status, call.settled_by, len(call.attempts)) == ("succeeded", "check", 1)


async def test_a_check_may_be_a_plain_function_and_gets_the_effects_arguments(app, worker):
    pay = scripted(app.effect, "pay", RESET, check=lambda invoice: Landed(f"found {invoice}"))
    assert await (await start_calling(app, pay)).result() == "found INV-7"


@pytest.mark.parametrize(("options", "seconds"), [({}, 30), ({"settle": 600}, 600)])
async def test_not_landed_counts_only_after_the_settling_time(app, worker, clock, options, seconds):
    check = Script(NotLanded())
    pay = scripted(app.effect, "pay", RESET, "receipt", check=check.answer, **options)
    run = await start_calling(app, pay)
    await rests(app, run)
    clock.advance(seconds=seconds, microseconds=-1)
    assert "will be checked" in (await rests(app, run)).reason
    assert len(pay.calls) == 1

    clock.advance(microseconds=1)
    assert await run.result() == "receipt"
    assert pay.calls[0].key == pay.calls[1].key


async def test_a_request_that_lands_while_settling_is_not_sent_again(app, worker, clock):
    pay = scripted(app.effect, "pay", RESET, check=Script(NotLanded(), Landed("late")).answer)
    run = await start_calling(app, pay)
    await rests(app, run)
    clock.advance(seconds=30)
    assert await run.result() == "late"
    assert len(pay.calls) == 1


async def test_a_check_begun_too_early_does_not_count_however_late_it_answers(app, worker, clock):
    slow = Gate(NotLanded())
    pay = scripted(app.effect, "pay", RESET, "twice", check=Script(slow, Landed("late")).answer)
    run = await start_calling(app, pay)
    await slow.entered()
    clock.advance(hours=1)
    slow.open()
    assert await run.result() == "late"


async def test_a_check_that_hangs_times_out_and_leaves_the_doubt(app, worker, clock):
    pay = scripted(app.effect, "pay", RESET, check=Script(Gate()).answer, timeout=0.01, backoff=0)
    run = await reaches(app, await start_calling(app, pay), "waiting", "will be checked at")
    clock.advance(days=1)
    await reaches(app, run, "needs_repair", "check keeps failing")


async def test_the_settling_time_starts_when_the_attempt_returns(app, worker, clock):
    slow = Gate(RESET)
    pay = scripted(app.effect, "pay", slow, "receipt", check=Script(NotLanded()).answer)
    run = await start_calling(app, pay)
    await slow.entered()
    clock.advance(hours=1)
    slow.open()
    await rests(app, run)
    clock.advance(seconds=29)
    assert (await rests(app, run)).status == "waiting"
    clock.advance(seconds=1)
    assert await run.result() == "receipt"


async def test_attempts_that_never_land_end_with_the_last_error(app, worker):
    options = {"check": Script(NotLanded()).answer, "settle": 0, "backoff": 0, "retries": 2}
    pay = scripted(app.effect, "pay", RESET, **options)
    with pytest.raises(RunFailed, match="ConnectionResetError"):
        await (await start_calling(app, pay)).result()
    assert len(pay.calls) == 3


async def test_a_check_that_raises_is_asked_again(app, worker):
    check = Script(Busy(), Busy(), Landed("found"))
    pay = scripted(app.effect, "pay", RESET, check=check.answer, backoff=0)
    assert await (await start_calling(app, pay)).result() == "found"


@pytest.mark.parametrize(
    "answer", [Busy(), None, False, NotLanded, Landed(5)], ids=lambda answer: repr(answer)[:12]
)
async def test_a_check_that_gives_no_clear_answer_leaves_the_doubt(app, worker, clock, answer):
    check = Script(answer)
    pay = scripted(app.effect, "pay", RESET, check=check.answer, backoff=0, settle=0)
    run = await reaches(app, await start_calling(app, pay), "waiting", "will be checked at")
    clock.advance(days=1)
    await reaches(app, run, "needs_repair", "check keeps failing")
    assert len(pay.calls) == 1 < len(check.calls)


async def test_an_idempotent_effect_is_called_again_with_its_key_and_no_settling(app, worker):
    pay = scripted(app.effect, "pay", RESET, "receipt", idempotent=True, backoff=0)
    assert await (await start_calling(app, pay)).result() == "receipt"
    assert pay.calls[0].key == pay.calls[1].key


async def test_an_idempotent_effect_that_spends_its_retries_is_in_doubt_not_failed(app, worker):
    pay = scripted(app.effect, "pay", RESET, idempotent=True, retries=2, backoff=0)
    await reaches(app, await start_calling(app, pay), "needs_repair")
    assert len(pay.calls) == 3


@pytest.mark.parametrize(("hours", "status"), [(23, "completed"), (24, "needs_repair")])
async def test_an_effect_is_repeated_only_while_its_provider_keeps_keys(app, clock, hours, status):
    pay = scripted(app.effect, "pay", RESET, "receipt", idempotent=timedelta(hours=24))
    run = await start_calling(app, pay)
    async with app.worker():
        await reaches(app, run, "waiting")
    clock.advance(hours=hours)
    async with app.worker():
        assert (await rests(app, run)).status == status
    assert len(pay.calls) == (2 if status == "completed" else 1)


async def test_a_pause_that_outlasts_the_providers_keys_ends_in_repair(app, worker, clock):
    pay = scripted(app.effect, "pay", RESET, "twice", idempotent=timedelta(hours=24))
    run = await start_calling(app, pay)
    await reaches(app, run, "waiting")
    await app.runs.pause(run.id)
    clock.advance(hours=1)
    await rests(app, run)
    clock.advance(hours=24)
    await app.runs.resume(run.id)
    await reaches(app, run, "needs_repair")
    assert len(pay.calls) == 1


class SlowThread:
    """An effect whose first attempt outlives its timeout in a thread, until it is released."""

    def __init__(self, app, first, **options):
        self.release, self.attempts = threading.Event(), 0

        @app.effect(timeout=0.2, backoff=0, **options)
        def pay(invoice) -> str:
            self.attempts += 1
            if self.attempts > 1:
                return "second"
            self.release.wait(PATIENCE)
            if isinstance(first, Exception):
                raise first
            return first

        self.pay = pay


async def test_not_landed_never_counts_while_the_thread_still_runs(app, worker, clock):
    check = Script(NotLanded())
    thread = SlowThread(app, "first", check=check.answer, settle=0)
    run = await start_calling(app, thread.pay)
    await until(lambda: check.calls)
    clock.advance(days=1)
    await (await app.start(register_echo(app))).result()
    thread.release.set()
    assert await run.result() == "first"
    assert thread.attempts == 1


async def test_the_settling_time_of_a_thread_starts_when_it_returns(app, worker, clock):
    check = Script(NotLanded())
    thread = SlowThread(app, RESET, check=check.answer)
    run = await start_calling(app, thread.pay)
    await until(lambda: check.calls)
    clock.advance(days=1)
    thread.release.set()
    await reaches(app, run, "waiting", "will be checked at 2030-01-08 09:00:30")
    assert thread.attempts == 1
    clock.advance(seconds=30)
    assert await run.result() == "second"


async def test_a_thread_that_returns_late_settles_its_own_doubt(app, worker):
    thread = SlowThread(app, "first")
    run = await start_calling(app, thread.pay)
    await reaches(app, run, "needs_repair", "timed out")
    thread.release.set()
    await reaches(app, run, "completed")
    assert await run.result() == "first"


async def test_a_thread_that_succeeds_after_it_was_ruled_failed_is_flagged(app, worker):
    thread = SlowThread(app, "first")
    run = await start_calling(app, thread.pay)
    await reaches(app, run, "needs_repair")
    await app.runs.repair(run.id, "failed", reason="not on the statement")
    await reaches(app, run, "failed")
    thread.release.set()

    (flagged,) = await until(lambda: app.runs.list(status="needs_attention"))
    assert "pay" in flagged.flag
    assert (await only_call(app, run)).contradicted
    assert (await app.runs.resume(run.id)).flag is None
    assert not await app.runs.list(status="needs_attention")
