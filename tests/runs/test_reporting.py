"""An effect that ran is never taken for one that was not sent, whatever breaks around it."""

import asyncio

import pytest

from casework import NeedsRepair
from casework.codec import failures

from support.scenes import start_calling


class WithoutArgs(Exception):
    args = None


def with_an_unstorable_name():
    error = ValueError("no")
    setattr(error, "a\udc80", 1)
    return error


async def assert_paid_once_and_in_doubt(app, make_error):
    paid = []

    @app.effect
    async def pay(invoice):
        paid.append(1)
        raise make_error()

    run = await start_calling(app, pay)
    with pytest.raises(NeedsRepair):
        await run.result(30)
    assert paid == [1]


@pytest.mark.parametrize("make_error", [WithoutArgs, with_an_unstorable_name])
async def test_an_exception_that_cannot_be_described_leaves_doubt(app, worker, make_error):
    await assert_paid_once_and_in_doubt(app, make_error)


async def test_a_report_that_fails_leaves_doubt(app, worker, monkeypatch):
    capture = failures.capture
    monkeypatch.setattr(
        failures, "capture", lambda error: 1 / 0 if isinstance(error, OSError) else capture(error)
    )
    await assert_paid_once_and_in_doubt(app, OSError)


async def test_the_loops_task_factory_never_gets_to_start_an_effect(app, worker):
    """An eager one would run it before the worker has it on its books."""
    made = []

    def factory(loop, coroutine, **options):
        made.append(task := asyncio.Task(coroutine, loop=loop, **options))
        return task

    @app.effect
    async def pay(invoice):
        return asyncio.current_task() in made

    asyncio.get_running_loop().set_task_factory(factory)
    try:
        assert await (await start_calling(app, pay)).result(30) is False
    finally:
        asyncio.get_running_loop().set_task_factory(None)
    assert made
