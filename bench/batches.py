"""Peak memory and time of a batch and its worker: `batches.py [ITEMS ...]`.

Each item is a run of one effect. Each size gets a fresh database and a process of its own.
"""

import asyncio
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from stores import KINDS, fresh_stores

from casework import App, Context

SIZES = (10_000, 100_000)


def measure(url: str, size: int) -> tuple[float, float]:
    """Seconds, and the process's peak in megabytes."""
    app = App(url)

    @app.effect
    async def pay(number: int) -> int:
        return number

    @app.workflow
    async def settle(ctx: Context, number: int) -> int:
        return await pay(number)

    async def run() -> float:
        async with app, app.worker():
            began = time.perf_counter()
            report = await app.batches.run(settle, range(size), id="bench", key=str)
            if report.counts != {"completed": size}:
                raise RuntimeError(f"the batch did not complete: {report.counts}")
            return time.perf_counter() - began

    seconds = asyncio.run(run())
    bytes_a_unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_a_unit / 1e6


def main() -> None:
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    print("| Database | Items | Seconds | Times the first | Peak MB |\n|---|---|---|---|---|")
    for kind in KINDS:
        with fresh_stores(kind) as fresh:
            first = None
            for size in sizes:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds, peak = process.submit(measure, fresh(), size).result()
                first = first or seconds
                print(f"| {kind} | {size:,} | {seconds:.1f} | {seconds / first:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
