"""Tortures a fresh store, and then has the checker read it. Linux only.

The seed fixes the orders, the faults and the bank's moods, but not the timing of processes.
"""

import argparse
import asyncio
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from support import lossy, postgres
from torture import bank, sabotage, shop
from torture.faults import PROCESSES, Faults
from torture.office import Office

_LOST_COMMITS = 0.004


def start_bank(undo, folder, seed):
    listener = undo.enter_context(socket.create_server(("127.0.0.1", 0)))
    process = PROCESSES.Process(target=bank.main, args=[listener, folder / "ledger", seed])
    process.start()
    undo.callback(process.kill)
    return listener.getsockname()[1]


async def keep_up(office):
    while True:
        await office.do_the_rounds()
        await asyncio.sleep(0.3)


async def torture(options, folder, server, db):
    chance, losses = random.Random(options.seed), random.Random(options.seed)
    offset, cutting = PROCESSES.RawValue("d"), True

    def fate():
        if cutting and losses.random() < _LOST_COMMITS:
            faults.counts["connections cut during a commit"] += 1
            return losses.choice([lossy.ANSWER, lossy.COMMIT])
        return None

    async with AsyncExitStack() as undo:
        port = start_bank(undo, folder, options.seed)
        app = await undo.enter_async_context(shop.define(db, port, offset))
        notes = undo.enter_context((folder / "notes").open("a", buffering=1))
        office = Office(app, port, random.Random(options.seed), notes)
        await office.open()
        way = await undo.enter_async_context(lossy.proxy(db, fate)) if server else db
        arguments = [way, port, offset, folder / "log", options.without]
        faults = Faults(arguments, server, port, offset, office.order)
        undo.callback(faults.dismiss)
        rounds = asyncio.create_task(keep_up(office))
        undo.callback(rounds.cancel)

        kinds = [faults.freeze] if options.without == "fencing" else faults.kinds()
        others = [kinds[turn % len(kinds)] for turn in range(options.others)]
        plan = [faults.kill] * options.kills + others
        chance.shuffle(plan)
        for done, fault in enumerate(plan, 1):
            while await fault() is False:
                pass
            if rounds.done():
                rounds.result()
            if sys.stderr.isatty():
                print(f"\r{done} of {len(plan)} faults", end="", file=sys.stderr)

        cutting, deadline = False, time.monotonic() + options.patience
        await bank.ask(port, do="calm", on=True)
        await bank.ask(port, do="release")
        while await office.has_work() and time.monotonic() < deadline and not rounds.done():
            faults.staff()
            await asyncio.sleep(0.2)
        print("; ".join(f"{count:,} {fault}" for fault, count in faults.counts.most_common()))
        # The workers are still up, or the doctor would find runs that nobody can take.
        check = [sys.executable, "-m", "torture.checker", folder, db]
        return (await asyncio.to_thread(subprocess.run, check)).returncode


async def main():
    parser = argparse.ArgumentParser("torture", description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgres"])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--others", type=int, default=40, help="how many faults of other kinds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patience", type=float, default=240, help="seconds for runs to end in")
    parser.add_argument("--without", choices=sabotage.WAYS, help="switch a safeguard off")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="casework-torture-"))
    async with AsyncExitStack() as undo:
        server = undo.enter_context(postgres.Server()) if options.database == "postgres" else None
        db = server.url() if server else str(folder / "casework.db")
        status = await torture(options, folder, server, db)
    if status and not options.without:
        print(f"The ledger, the notes and the workers' log are in {folder}")
    else:
        shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
