"""An app for `casework worker`, whose outside world is a file that each process appends to."""

import asyncio
import json
import os
import time
from pathlib import Path

from casework import App, Landed, NotLanded, Rate, current_call

RATE = 5
app = App()


def note(kind, **facts):
    with Path(f"{kind}.lines").open("a") as lines:
        lines.write(json.dumps({"at": time.time(), "pid": os.getpid(), **facts}) + "\n")


def noted(folder, kind):
    path = Path(folder, f"{kind}.lines")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


async def start_workers(processes, count):
    workers = [processes.casework("worker", f"{__name__}:app") for _ in range(count)]
    for worker in workers:
        await worker.says("worker ready")
    return workers


def most_in_a_second(times):
    return max(sum(0 <= other - each <= 1 for other in times) for each in times)


@app.effect(rate=Rate(RATE, per=1))
async def charge() -> None:
    note("charges")


@app.effect(rate=Rate(1, per=3600))
async def rare() -> None:
    note("rare")


@app.workflow
async def bill(ctx):
    await charge()


@app.workflow
async def queue_up(ctx, calls: int):
    await asyncio.gather(*(rare() for _ in range(calls)))


@app.workflow
async def echo(ctx, value):
    return value


async def find_refund(order: str):
    made = [each for each in noted(".", "refunds") if each["key"] == current_call().key]
    return Landed(made[0]["receipt"]) if made else NotLanded()


@app.effect(once=lambda order: order, check=find_refund, settle=0, timeout=1)
async def refund(order: str) -> str:
    """Its provider ignores keys. The first attempt hangs before it pays, and the next after."""
    is_first, receipt = not noted(".", "attempts"), os.urandom(4).hex()
    if not is_first:
        note("refunds", key=current_call().key, receipt=receipt)
    note("attempts")
    await asyncio.Event().wait()
    return receipt


@app.workflow
async def ticket(ctx):
    return await refund("A-1")


@app.step
async def weigh(number: int) -> int:
    return number


@app.workflow
async def tally(ctx, state: dict):
    """Restarts after every third update, and ends at `most`."""
    numbers, over = state["numbers"], asyncio.Event()

    @ctx.on_update
    async def add(number: int) -> int:
        numbers.append(await weigh(number))
        ctx.emit(number)
        if len(numbers) % 3 == 0 or len(numbers) == state["most"]:
            over.set()
        return len(numbers)

    await over.wait()
    if len(numbers) < state["most"]:
        await ctx.restart(state)
    return numbers
