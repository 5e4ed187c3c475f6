"""Peak memory and time of upkeep: `upkeep.py [RECORDS ...]`.

The store holds finished runs of ten journal records, each with a payload of about 200 bytes. They
are written straight into it, which is quicker than running them. Each command gets a process.
"""

import asyncio
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from stores import KINDS, fresh_stores

from casework import App, Context, RunStatus
from casework.db import Transaction
from casework.journal import chain, rows
from casework.journal.records import Called, CallKind, Succeeded
from casework.runs import ending, starting

SIZES = (100_000, 1_000_000)
RECORDS_A_RUN = 10
RUNS_A_COMMIT = 500
BODY = b'"%b"' % (b"x" * 200)


async def fill(app: App, size: int, file: str) -> None:
    @app.workflow
    async def settle(ctx: Context, number: int) -> None: ...

    def write(numbers: range, tx: Transaction) -> None:
        scope, definition = app._session.scope(), app._registry.workflow(settle)
        for number in numbers:
            start = starting.Start(scope, definition.launch(number), key=str(number))
            starting.start_one(tx, start)
            row = rows.lock(tx, scope.tenant, start.id)
            for call in range(1, RECORDS_A_RUN // 2):
                made = Called(scope.now, call, BODY, call_kind=CallKind.DATA, name="note")
                chain.append(tx, row, [made, Succeeded(scope.now, call, BODY)])
            ending.end(tx, row, ending.Ending(RunStatus.COMPLETED, BODY), scope.now)

    runs = range(size // RECORDS_A_RUN)
    for first in runs[::RUNS_A_COMMIT]:
        await app._database.write(partial(write, runs[first : first + RUNS_A_COMMIT]))


async def export(app: App, size: int, file: str) -> None:
    await app.db.export(file)


async def import_(app: App, size: int, file: str) -> None:
    await app.db.import_(file)


async def backup(app: App, size: int, file: str) -> None:
    await app.db.backup(f"{file}.backup")


async def doctor(app: App, size: int, file: str) -> None:
    checkup = await app.db.doctor()
    if (checkup.healthy, checkup.runs) != (True, size // RECORDS_A_RUN):
        raise RuntimeError(f"the import is not whole: {checkup.runs} runs, {checkup.counts}")


async def prune(app: App, size: int, file: str) -> None:
    if (pruned := await app.db.prune(0)).runs != size // RECORDS_A_RUN:
        raise RuntimeError(f"not all was pruned: {pruned}")


def measure(command: Callable[..., Any], url: str, size: int, file: str) -> tuple[float, float]:
    """Seconds, and the process's peak in megabytes."""

    async def run() -> float:
        async with App(url) as app:
            await app.runs.list()
            began = time.perf_counter()
            await command(app, size, file)
            return time.perf_counter() - began

    seconds = asyncio.run(run())
    bytes_a_unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_a_unit / 1e6


def apart(*arguments: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def main() -> None:
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    print("| Database | Command | Records | Seconds | Times the first | Peak MB |")
    print("|---|---|---|---|---|---|")
    for kind in KINDS:
        first: dict[str, float] = {}
        for size in sizes:
            with fresh_stores(kind) as fresh, tempfile.TemporaryDirectory() as folder:
                source, target, file = fresh(), fresh(), f"{folder}/export"
                apart(fill, source, size, file)
                for command in (export, import_, backup, doctor, prune):
                    seconds, peak = apart(
                        command, source if command is export else target, size, file
                    )
                    name = command.__name__.rstrip("_")
                    times = seconds / first.setdefault(name, seconds)
                    figures = f"{size:,} | {seconds:.1f} | {times:.1f} | {peak:.0f}"
                    print(f"| {kind} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
