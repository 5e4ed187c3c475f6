"""Small workflows whose outside world does as a test says."""

import asyncio
from contextlib import suppress

import pytest

from casework import Conflict, current_call

from support import PATIENCE, reaches, until


class Declined(Exception):
    pass


class Busy(Exception):
    pass


class Gate:
    """An answer that keeps its caller waiting until the test opens it."""

    def __init__(self, answer=None):
        self.answer = answer
        self._entered, self._open = asyncio.Event(), asyncio.Event()

    async def entered(self):
        await asyncio.wait_for(self._entered.wait(), PATIENCE)

    def open(self):
        self._open.set()

    async def passed(self):
        self._entered.set()
        await self._open.wait()
        return self.answer


class Script:
    """Gives these answers in turn, and the last one for ever. Exceptions are raised."""

    def __init__(self, *answers):
        self.answers = answers
        self.calls = []

    async def answer(self, *_):
        answer = self.answers[min(len(self.calls), len(self.answers) - 1)]
        self.calls.append(current_call())
        if isinstance(answer, Gate):
            answer = await answer.passed()
        if isinstance(answer, BaseException):
            raise answer
        return answer


def scripted(decorator, name, *answers, **options):
    """A step or an effect that follows a script. `.calls` lists its attempts."""
    script = Script(*answers)

    async def function(invoice: str = "INV-7") -> str:
        return await script.answer()

    registered = decorator(name=name, **options)(function)
    registered.calls = script.calls
    return registered


async def start_calling(app, call):
    """Starts a run that makes this one call and returns its result."""

    @app.workflow
    async def settle(ctx):
        return await call("INV-7")

    return await app.start(settle)


async def start_in_doubt(app, *later_answers, **options):
    """A run that needs repair, and its effect. Needs a worker."""
    pay = scripted(app.effect, "pay", ConnectionResetError("reset"), *later_answers, **options)
    run = await start_calling(app, pay)
    await reaches(app, run, "needs_repair")
    return run, pay


def register_echo(app):
    @app.workflow
    async def echo(ctx, value=None):
        return value

    return echo


def register_waiter(app):
    """A workflow that passes its input to `wait_for("paid", ...)`, and returns the payload."""

    @app.workflow
    async def waiter(ctx, options):
        try:
            return (await ctx.wait_for("paid", **options)).payload
        except TimeoutError:
            return "timed out"


async def start_waiting(app, keys=None, **options):
    """A run of `waiter` that has begun to wait. Needs a worker."""
    run = await app.start("waiter", {"keys": keys, **options})
    await reaches(app, run, "waiting", "paid")
    return run


async def only_call(app, run):
    (call,) = await app.runs.history(run.id)
    return call


async def rests(app, run):
    """Waits until a worker has done all that is due for the run by now, and returns the run."""
    with suppress(Conflict):

        @app.workflow
        async def tick(ctx):
            pass

    # The poll that finds this run also finds all that was due before it.
    await (await app.for_tenant("ticks").start("tick")).result(PATIENCE)

    async def resting():
        found = await app.runs.get(run.id)
        return found if found.status not in ("queued", "running") else None

    return await until(resting)


@pytest.fixture
async def worker(app):
    async with app.worker(grace=0):
        yield


async def call_reaches(app, run, name, status):
    """Waits until a call of this name has the status, and returns it."""

    async def found():
        calls = await app.runs.history(run.id)
        return next((call for call in calls if (call.name, call.status) == (name, status)), None)

    return await until(found)
