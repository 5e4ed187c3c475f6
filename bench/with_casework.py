"""One measurement of casework: `with_casework.py URL RUNS CALLS IN_FLIGHT` prints calls a second.

Every call is an effect, with default settings. Set-up and one warm-up run are not timed.
"""

import asyncio
import sys
import time

from casework import App, Context

url, runs, calls, in_flight = sys.argv[1], *map(int, sys.argv[2:])
app = App(url)


@app.effect
async def increment(number: int) -> int:
    return number + 1


@app.workflow
async def count_to(ctx: Context, target: int) -> int:
    number = 0
    for _ in range(target):
        number = await increment(number)
    return number


async def main() -> None:
    slots = asyncio.Semaphore(in_flight)

    async def one_run(target: int) -> int:
        async with slots:
            run = await app.start(count_to, target)
            return await run.result()

    async with app, app.worker():
        await one_run(5)
        began = time.perf_counter()
        results = await asyncio.gather(*(one_run(calls) for _ in range(runs)))
        seconds = time.perf_counter() - began
    if results != [calls] * runs:
        sys.exit("casework gave wrong results")
    print(runs * calls / seconds)


asyncio.run(main())
