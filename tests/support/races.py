"""Races between apps that each have their own connections, in threads or in processes."""

import asyncio
import faulthandler
import multiprocessing
import os
import queue
import signal
import sys
import threading
import traceback
import warnings
from contextlib import nullcontext

import pytest

from casework import App, CaseworkError

from support import PATIENCE

RACERS = 8
ROUNDS = 5
_FORK = multiprocessing.get_context("fork")


def _show_the_stuck(racers):
    """Has their stacks printed, and returns the exit codes of those that are processes."""
    faulthandler.dump_traceback(sys.__stderr__)
    processes = [racer for racer in racers if hasattr(racer, "pid")]
    codes = [process.exitcode for process in processes]
    for process in processes:
        if process.is_alive():
            os.kill(process.pid, signal.SIGABRT)  # on which pytest's fault handler prints them
            process.join(PATIENCE)
    return codes


class Race:
    def __init__(self, runner, barrier, mailbox):
        self._runner, self._barrier, self._mailbox = runner, barrier, mailbox

    async def __call__(self, db, act, *, clock=None, register=None, workers=False, rounds=ROUNDS):
        """Lets every racer loose on `act(app, racer, round)` at once, round after round.

        Returns for each round what each racer got: a value, or one of casework's errors.
        """
        gate, answers = self._barrier(RACERS), self._mailbox()

        async def run(racer):
            outcomes = []
            async with App(db, clock=clock) as app:
                if register:
                    register(app)
                await app.runs.list()  # so that connecting does not stagger the first round
                async with app.worker() if workers else nullcontext():
                    for round_ in range(rounds):
                        await asyncio.to_thread(gate.wait, PATIENCE)
                        try:
                            outcomes.append(await act(app, racer, round_))
                        except CaseworkError as refusal:
                            outcomes.append(refusal)
                    await asyncio.to_thread(gate.wait, PATIENCE)
            return outcomes

        def main(racer):
            try:
                answers.put((racer, asyncio.run(run(racer))))
            except BaseException:
                answers.put((racer, traceback.format_exc()))
                gate.abort()

        def hold():
            racers = [self._runner(target=main, args=[n], daemon=True) for n in range(RACERS)]
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                for racer in racers:
                    racer.start()
            found = {}
            try:
                for _ in racers:
                    found.update([answers.get(timeout=3.5 * PATIENCE)])
            except queue.Empty:
                pytest.fail(f"not all racers answered: {_show_the_stuck(racers)}, {found}")
            for racer in racers:
                racer.join()
            return [found[number] for number in range(RACERS)]

        by_racer = await asyncio.to_thread(hold)
        crashes = [found for found in by_racer if isinstance(found, str)]
        assert not crashes, "\n".join(crashes)
        return [list(outcomes) for outcomes in zip(*by_racer, strict=True)]


in_threads = Race(threading.Thread, threading.Barrier, queue.Queue)
in_processes = Race(_FORK.Process, _FORK.Barrier, _FORK.Queue)

as_a_race = pytest.mark.parametrize(
    "race",
    [
        pytest.param(in_threads, id="threads"),
        pytest.param(in_processes, id="processes", marks=pytest.mark.slow),
    ],
)
