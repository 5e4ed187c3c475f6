"""Forcing replays, and watching what they see. The one place where replay tests reach inside."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import pairwise

import pytest

from casework import current_call
from casework.engine.core import planner
from casework.engine.core.turns import Overruled
from casework.engine.guard.refusals import Guard
from casework.engine.loop.event_loop import running_run_loop
from casework.engine.worker import cache
from casework.engine.worker.driver import RunDriver
from casework.journal.records import Checks

from support import PATIENCE, until


def force_rebuilds(monkeypatch, *, one_at_a_time=True):
    """Makes workers throw a run away after each commit with news, and rebuild it from its rows.

    With `one_at_a_time`, no two outcomes share a commit.
    """
    committed = RunDriver._committed

    def commit_and_forget(driver, planner, state, receipt):
        committed(driver, planner, state, receipt)
        if (driver._plan.turn.records or receipt.results) and not driver.is_released:
            driver._fail(Overruled())

    monkeypatch.setattr(RunDriver, "_committed", commit_and_forget)
    keep_nothing_cached(monkeypatch)
    if one_at_a_time:
        monkeypatch.setattr(planner, "MAX_NEWS_A_TURN", 1)


@contextmanager
def as_format_1():
    """Runs that begin meanwhile are checked and recorded as they were when format 1 was written."""
    record = planner.Planner._record

    def without_checks(self, entry):
        if entry.kind == "began":
            entry.checks = Checks.NONE
        if entry.kind != "upgraded":
            record(self, entry)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner.Planner, "_record", without_checks)
        patch.setattr(Guard, "checks_io", property(lambda _: False, lambda *_: None), raising=False)
        yield


def keep_nothing_cached(monkeypatch):
    monkeypatch.setattr(cache, "MAX_RUNS", 0)


class Witness:
    """Notes what workflow code sees each time that it runs, up to being dropped from memory."""

    def __init__(self):
        self._lives = defaultdict(dict)

    def saw(self, value):
        instance = running_run_loop().host
        if not instance.dropped:
            self._lives[instance.run_id].setdefault(instance, []).append(value)
        return value

    def lives(self, run):
        return list(self._lives[run.id].values())

    def story(self, run):
        """All that the run saw, having checked that each replay saw the same as the one before."""
        lives = self.lives(run)
        for earlier, later in pairwise(lives):
            assert later[: len(earlier)] == earlier, "a replay saw something else"
        return lives[-1]


class World(Witness):
    """A step and an effect that take a random time, and answer with a ticket of their own."""

    def __init__(self, app, seed=0):
        super().__init__()
        chance = random.Random(seed)
        self.paid = defaultdict(list)
        self.read = defaultdict(list)
        self.keys = Counter()

        async def serve(book, label):
            tickets = book[current_call().run_id]
            tickets.append(ticket := f"{label}#{len(tickets)}")
            await asyncio.sleep(chance.choice([0, 0, 0.002, 0.01, 0.03]) * chance.random())
            return ticket

        @app.step
        async def look(label: str) -> str:
            return await serve(self.read, label)

        @app.effect
        async def pay(label: str) -> str:
            self.keys[current_call().key] += 1
            return await serve(self.paid, label)

        self._look, self._pay = look, pay

    async def look(self, label):
        return self._own(label, await self._look(label))

    async def pay(self, label):
        return self._own(label, await self._pay(label), "paid")

    def _own(self, label, ticket, verb="read"):
        assert ticket.startswith(f"{label}#"), f"{label} was given {ticket}"
        self.saw((verb, ticket, asyncio.current_task().get_name().partition("Task-")[0]))
        return ticket

    def audit(self, run):
        """Checks that replays agreed, and that each payment was made once and seen once."""
        story = self.story(run)
        seen = [note[1] for note in story if isinstance(note, tuple) and note[0] == "paid"]
        assert sorted(seen) == sorted(self.paid[run.id])
        assert set(self.keys.values()) <= {1}


async def outcome(run):
    """The run's result, or the error that stands for it, so that a table of runs shows them all."""
    try:
        return await run.result(timeout=PATIENCE)
    except Exception as error:
        return error


async def finish(app, workflow, given=None):
    async with app.worker():
        return await (await app.start(workflow, given)).result(timeout=PATIENCE)


async def has_call(app, run, name, status):
    async def recorded():
        calls = await app.runs.history(run.id)
        return any(call.name == name and call.status == status for call in calls)

    await until(recorded)
