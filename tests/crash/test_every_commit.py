"""A worker is killed on each side of each commit of a workflow that makes every kind of call."""

import itertools
import signal

import pytest

from casework.engine.core import policy

from support import every_call
from support.payments import LONG_LEASE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def crash_at_every_commit(app, db, world, spawn):
    async def sweep(when):
        """Returns how many commits there were: it stops at the first that is never reached."""
        for number in itertools.count(1):
            invoice = f"INV-{number}"
            run = await app.start("every_call", invoice)
            worker = spawn(die=[when, number])
            await every_call.drive(app, world, run, invoice, while_=lambda w=worker: w.alive)
            survived = worker.alive
            worker.crash()
            assert await worker.exit_code() == -signal.SIGKILL
            assert worker.output == ""
            async with app.worker(lease=LONG_LEASE):
                await every_call.drive(app, world, run, invoice)
            await every_call.judge(app, db, world, run, invoice)
            if survived:
                break
        return number - 1

    return sweep


@pytest.mark.parametrize("when", ["before", "after"])
async def test_each_effect_happens_once_whichever_commit_the_worker_dies_at(
    crash_at_every_commit, when
):
    commits = await crash_at_every_commit(when)
    print(f"killed {when} each of {commits} commits")
    assert commits > len(every_call.KINDS)


async def test_the_crashes_catch_an_engine_that_repeats_an_effect_in_doubt(
    crash_at_every_commit, monkeypatch
):
    monkeypatch.setattr(policy, "_settle", lambda *_: policy.Move(policy.Do.ATTEMPT, 0))
    with pytest.raises(AssertionError, match="not paid exactly once"):
        await crash_at_every_commit("before")
