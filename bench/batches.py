"""A batch beside plain starts, and its peak memory: `batches.py [rate | memory [ITEMS ...]]`.

Each item is a run of one effect. Each measurement gets a fresh database, and a process of its own
that has the worker too. Plain starts are made all at once, under the same keys, and then awaited.
"""

import asyncio
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple

from stores import KINDS, fresh_stores

from casework import App, Context

SIZES = (10_000, 100_000)
RATE_SIZE, ROUNDS = 3_000, 3


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure(url: str, size: int, *, plain: bool) -> Cost:
    app = App(url)

    @app.effect
    async def pay(number: int) -> int:
        return number

    @app.workflow
    async def settle(ctx: Context, number: int) -> int:
        return await pay(number)

    async def as_batch(numbers: range) -> None:
        report = await app.batches.run(settle, numbers, id=str(numbers), key=str)
        if report.counts != {"completed": len(numbers)}:
            raise RuntimeError(f"the batch did not complete: {report.counts}")

    async def as_starts(numbers: range) -> None:
        runs = await asyncio.gather(*(app.start(settle, each, key=str(each)) for each in numbers))
        if await asyncio.gather(*(run.result() for run in runs)) != list(numbers):
            raise RuntimeError("a run gave the wrong result")

    async def run() -> tuple[float, float]:
        work = as_starts if plain else as_batch
        async with app, app.worker():
            await work(range(-20, 0))  # opens the connections
            began, cpu = time.perf_counter(), time.process_time()
            await work(range(size))
            return time.perf_counter() - began, time.process_time() - cpu

    times = asyncio.run(run())
    bytes_a_unit = 1 if sys.platform == "darwin" else 1024
    return Cost(*times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_a_unit / 1e6)


def apart(url: str, size: int, *, plain: bool = False) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, url, size, plain=plain).result()


def rate(kind: str, fresh: Callable[[], str]) -> None:
    rounds = [
        [apart(fresh(), RATE_SIZE, plain=way) for way in (False, True)] for _ in range(ROUNDS)
    ]
    batch, plain = (
        Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)
    )
    print(
        f"{kind:10}a batch does {RATE_SIZE / batch.seconds:,.0f} items a second, which is"
        f" {plain.seconds / batch.seconds:.0%} of plain starts' {RATE_SIZE / plain.seconds:,.0f},"
        f" for {batch.cpu_seconds / plain.cpu_seconds:.2f} times their CPU"
    )


def memory(sizes: list[int]) -> None:
    print("| Database | Items | Seconds | Times the first | Peak MB |\n|---|---|---|---|---|")
    for kind in KINDS:
        with fresh_stores(kind) as fresh:
            first = None
            for size in sizes:
                seconds, _, peak = apart(fresh(), size)
                first = first or seconds
                print(f"| {kind} | {size:,} | {seconds:.1f} | {seconds / first:.1f} | {peak:.0f} |")


def main(wanted: list[str]) -> None:
    for kind in KINDS if "rate" in wanted else ():
        with fresh_stores(kind) as fresh:
            rate(kind, fresh)
    if "memory" in wanted:
        memory([int(size) for size in wanted if size.isdecimal()] or [*SIZES])


if __name__ == "__main__":
    main(sys.argv[1:] or ["rate", "memory"])
