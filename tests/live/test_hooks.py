"""`lifespan` and `around`."""

import threading
from contextlib import asynccontextmanager, suppress

import pytest

from casework import App, Invalid, Landed, current_call
from casework.testing import harness

from support import PATIENCE
from support.scenes import start_calling


@pytest.mark.parametrize("in_harness", [False, True])
async def test_calls_get_what_the_lifespan_yields(db, in_harness):
    happened = []

    @asynccontextmanager
    async def lifespan(app):
        happened.append("open")
        yield {"client": "bank"}
        happened.append("close")

    async with App(db, lifespan=lifespan) as app:

        @app.step
        def read(invoice):
            return current_call().state["client"]

        async with harness(app, db=db) if in_harness else app.worker() as test:
            if in_harness:
                test.crash(before=read)
            assert await (await start_calling(app, read)).result(PATIENCE) == "bank"
    assert happened == ["open", "close"]


async def test_a_hook_wraps_attempts_and_checks_where_they_run(app):
    seen = []

    @app.around
    def note(call):
        seen.append(("enter", call.attempt, threading.current_thread()))
        with suppress(ConnectionError):  # which must not turn doubt into success
            yield
        raise RuntimeError("nor must this lose a result")

    async def find(invoice):
        return Landed("found")

    @app.effect(check=find)
    def pay(invoice):
        seen.append(("pay", 1, threading.current_thread()))
        raise ConnectionError

    async with app.worker():
        assert await (await start_calling(app, pay)).result(PATIENCE) == "found"
    thread = seen[1][2]
    assert seen == [
        ("enter", 1, thread),
        ("pay", 1, thread),
        ("enter", 1, threading.current_thread()),
    ]


async def test_a_hook_that_raises_first_leaves_no_doubt(app):
    @app.around
    def connect(call):
        if call.attempt == 1:
            raise ConnectionError
        yield

    @app.effect(backoff=0)
    async def pay(invoice):
        return current_call().attempt

    async with app.worker():
        assert await (await start_calling(app, pay)).result(PATIENCE) == 2
    with pytest.raises(Invalid, match="yields once"):
        app.around(lambda call: None)
