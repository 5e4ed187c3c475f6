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
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

from support import lossy
from torture import bank, sabotage, shop, stores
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


def plan_of(options, faults):
    kinds, upheavals = faults.kinds(), faults.upheavals()
    if options.only:
        kinds, upheavals = [each for each in kinds + upheavals if each.__name__ in options.only], []
    others = [kinds[turn % len(kinds)] for turn in range(options.others)]
    plan = [faults.kill] * options.kills + others + upheavals * options.upheavals
    random.Random(options.seed).shuffle(plan)
    return plan


async def torture(options, folder):
    losses, began = random.Random(options.seed), time.monotonic()
    conditions, cutting = PROCESSES.RawValue(shop.Conditions), True

    def fate():
        if cutting and losses.random() < _LOST_COMMITS:
            faults.counts["connections cut during a commit"] += 1
            return losses.choice([lossy.ANSWER, lossy.COMMIT])
        return None

    async with AsyncExitStack() as undo:
        standbys = options.others if "fail_over" in (options.only or ()) else options.upheavals
        store = stores.Sqlite(folder)
        if options.database == "postgres":
            store = await undo.enter_async_context(stores.postgres_store(folder, standbys, fate))
        port = start_bank(undo, folder, options.seed)
        app = await undo.enter_async_context(shop.define(store.url, port, conditions))
        notes = undo.enter_context((folder / "notes").open("a", buffering=1))
        office = Office(app, port, random.Random(options.seed), notes)
        await office.open()
        arguments = [store.way, port, conditions, folder / "log", options.without]
        faults = Faults(arguments, store, port, conditions, office)
        undo.callback(faults.dismiss)
        rounds = asyncio.create_task(keep_up(office))
        undo.callback(rounds.cancel)

        plan = plan_of(options, faults)
        spent = Counter()
        for done, fault in enumerate(plan, 1):
            spent[fault.__name__] -= time.monotonic()
            while await fault() is False:
                pass
            spent[fault.__name__] += time.monotonic()
            if rounds.done():
                rounds.result()
            if sys.stderr.isatty():
                print(f"\r{done} of {len(plan)} faults", end="", file=sys.stderr)

        cutting, deadline = False, time.monotonic() + options.patience
        await bank.ask(port, do="calm")
        await bank.ask(port, do="release")
        while await office.has_work() and time.monotonic() < deadline and not rounds.done():
            faults.staff()
            await asyncio.sleep(0.2)
        counts = faults.counts + Counter({"stale verdicts": office.stale_verdicts})
        listed = "; ".join(f"{count:,} {fault}" for fault, count in counts.most_common())
        print(f"{counts.total():,} faults in {time.monotonic() - began:.0f} seconds: {listed}")
        print("Seconds:", ", ".join(f"{name} {took:.0f}" for name, took in spent.most_common()))
        # The workers are still up, or the doctor would find runs that nobody can take.
        check = [sys.executable, "-m", "torture.checker", folder, store.url]
        return (await asyncio.to_thread(subprocess.run, check)).returncode


async def main():
    parser = argparse.ArgumentParser("torture", description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgres"])
    parser.add_argument("--kills", type=int, default=1950)
    parser.add_argument("--others", type=int, default=50, help="how many faults of other kinds")
    parser.add_argument("--only", nargs="+", help="those kinds, by their names in faults.py")
    parser.add_argument("--upheavals", type=int, default=1, help="how many restores and failovers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patience", type=float, default=240, help="seconds for runs to end in")
    parser.add_argument("--without", choices=sabotage.WAYS, help="switch a safeguard off")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="casework-torture-"))
    status = await torture(options, folder)
    if status and not options.without:
        print(f"The ledger, the notes and the workers' log are in {folder}")
    else:
        shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
