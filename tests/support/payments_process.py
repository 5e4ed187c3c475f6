"""The payments app as a process: `casework worker` loads `app`, and as a script it brings faults.

It runs in the folder of a `World`. Its one argument is JSON: the keywords of `main`.
"""

import asyncio
import itertools
import json
import os
import signal
import sys
import threading
from pathlib import Path

from casework import App

from support import is_postgres, payments
from support.world import World

world = World(Path.cwd())
app = payments.define(App(clock=world.clock), world)


def at_commit(when, number, fault):
    """Calls `fault` "before" or "after" the given write commit from now. Renewals do not count."""
    numbers, chosen = itertools.count(1), set()

    def before():
        thread = threading.current_thread()
        if thread.name != "casework-lease" and next(numbers) == number:
            chosen.add(thread)
            if when == "before":
                fault()

    def after():
        if threading.current_thread() in chosen:
            chosen.clear()
            if when == "after":
                fault()

    def precede(owner, name, hook):
        real = getattr(owner, name)
        setattr(owner, name, lambda *arguments: (hook(), real(*arguments)))

    if is_postgres(os.environ["CASEWORK_DB"]):
        from casework.db.appending_postgres import PostgresAppender
        from casework.db.postgres import Postgres as Driver

        precede(PostgresAppender, "_send", before)
        precede(PostgresAppender, "_finish", after)
    else:
        from casework.db.sqlite import Sqlite as Driver
    real_commit = Driver._commit

    def commit(*arguments, **how):
        if how.get("write", True):
            before()
        real_commit(*arguments, **how)
        after()

    Driver._commit = commit


async def main(*, die=None, wait=None, send=None, lease=payments.LONG_LEASE, **options):
    def arm():
        if die:
            at_commit(*die, lambda: os.kill(os.getpid(), signal.SIGKILL))
        if wait:
            at_commit(*wait, lambda: world.block_at_gate("committing"))

    if send:
        arm()
        await app.events.send(**send)
        return
    try:
        async with app.worker(lease=lease, **options):
            arm()
            world.note("working")
            await asyncio.Event().wait()
    finally:
        world.note("stopped")


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))
