"""From sending an event to having the result of the run that waited for it."""

import asyncio
import subprocess
import sys
import time
from statistics import median

from stores import KINDS, fresh_stores

from casework import App, Context

ROUNDS = 200


def define(url: str) -> App:
    app = App(url)

    @app.workflow
    async def wait(ctx: Context, order: str) -> str:
        return (await ctx.wait_for("delivered", {"order": order})).payload

    return app


async def milliseconds(app: App) -> float:
    runs = [await app.start("wait", str(order)) for order in range(ROUNDS)]
    while await app.runs.list(status="queued") or await app.runs.list(status="running"):
        await asyncio.sleep(0.1)
    await asyncio.sleep(2)  # until no worker has them cached
    times = []
    for order, run in enumerate(runs):
        result = asyncio.ensure_future(run.result())
        await asyncio.sleep(0.02 + order % 7 / 700)  # out of step with any poll
        began = time.perf_counter()
        await app.events.send("delivered", {"order": str(order)}, "crate")
        if await result != "crate":
            sys.exit("casework gave a wrong result")
        times.append(time.perf_counter() - began)
    return median(times) * 1000


async def in_one_process(url: str) -> float:
    async with define(url) as app, app.worker():
        return await milliseconds(app)


async def in_two(url: str) -> float:
    with subprocess.Popen([sys.executable, __file__, url]) as worker:
        try:
            async with define(url) as app:
                return await milliseconds(app)
        finally:
            worker.terminate()


async def work(url: str) -> None:
    async with define(url).worker():
        await asyncio.Event().wait()


def main() -> None:
    print(f"Event to result, the median of {ROUNDS}:")
    for kind in KINDS:
        with fresh_stores(kind) as new_store:
            same, other = asyncio.run(in_one_process(new_store())), asyncio.run(in_two(new_store()))
        print(f"{kind:10}same process {same:.1f} ms, another process {other:.1f} ms")


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1])) if sys.argv[1:] else main()
