"""Measures how near three worker processes come to a rate, from a cold start, on both databases.

    python bench/rates.py [--calls 150]

Times are taken inside the effect, as a provider would see them. The aim is 90% of the rate, and no
second with more calls than it allows.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

from stores import KINDS, fresh_stores

from casework import App

from support import live_process
from support.live_process import RATE, most_in_a_second, noted, start_workers
from support.processes import Processes


async def measure(url: str, calls: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder), url) as processes:
        async with App(url) as app:
            bill = app.workflow(live_process.app._registry.workflow("bill").function)
            runs = [await app.start(bill) for _ in range(calls)]
            await start_workers(processes, 3)
            for run in runs:
                await run.result()
        return sorted(each["at"] for each in noted(folder, "charges"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=150)
    calls = parser.parse_args().calls
    for kind in KINDS:
        with fresh_stores(kind) as fresh:
            times = asyncio.run(measure(fresh(), calls))
        # The first window's calls need not wait, and would flatter the share.
        share = (len(times) - RATE) / (times[-1] - times[RATE - 1]) / RATE
        print(f"{kind}: {share:.1%} of the rate; at most {most_in_a_second(times)} in a second")


if __name__ == "__main__":
    main()
