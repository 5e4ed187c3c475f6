import asyncio

import pytest

from casework import Invalid
from casework.engine.loop import internals

from support import PATIENCE, reaches


async def test_a_run_replays_under_a_library_that_wraps_asyncio(app, monkeypatch):
    references = []

    @app.effect
    async def pay(reference):
        references.append(reference)

    @app.workflow
    async def settle(ctx):
        async def branch():
            await pay(str(ctx.uuid()))

        await asyncio.wait_for(branch(), 30)
        await asyncio.gather(branch(), asyncio.create_task(branch()))
        await ctx.wait_for("go")

    async with app.worker():
        await reaches(app, run := await app.start(settle), "waiting", "go")

    def wrapped(original):
        return lambda *args, **kwargs: original(*args, **kwargs)

    async def wait_for(awaitable, timeout, original=asyncio.wait_for):
        return await original(awaitable, timeout)

    monkeypatch.setattr(asyncio, "wait_for", wait_for)
    monkeypatch.setattr(asyncio, "gather", wrapped(asyncio.gather))
    monkeypatch.setattr(asyncio, "create_task", wrapped(asyncio.create_task))
    monkeypatch.setattr(asyncio.tasks, "ensure_future", wrapped(asyncio.ensure_future))
    async with app.worker():
        await app.events.send("go")
        await run.result(PATIENCE)
    assert len(references) == 3


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("waiter_of", lambda task: task._renamed),
        ("_AWAIT_TASKS", set()),
        ("passes_on_cancellation", lambda waiter: isinstance(waiter, asyncio.Task)),
    ],
)
async def test_a_worker_refuses_to_start_if_asyncio_has_changed(app, monkeypatch, name, moved):
    monkeypatch.setattr(internals, name, moved)
    with pytest.raises(Invalid, match="self-test fails"):
        async with app.worker():
            pass
