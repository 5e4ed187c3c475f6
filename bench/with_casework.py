"""One measurement of casework: `with_casework.py URL WORKLOAD` prints its rate a second.

All settings are the defaults. Set-up and a small round to warm up are not timed.
"""

import asyncio
import sys
import time

from workloads import LINES, WORKLOADS, Calls, Orders, in_flight

from casework import App, Context

app, workload = App(sys.argv[1]), WORKLOADS[sys.argv[2]]
priced: list[str] = []


@app.effect
async def increment(number: int) -> int:
    return number + 1


@app.step
def increment_in_a_thread(number: int) -> int:
    return number + 1


@app.effect
async def increment_with_text(number: int, text: str) -> tuple[int, str]:
    return number + 1, text


@app.workflow
async def count(ctx: Context, calls: Calls) -> int:
    number, text = 0, "x" * calls.payload
    for _ in range(calls.each):
        if text:
            number, text = await increment_with_text(number, text)
        else:
            number = await (increment_in_a_thread if calls.blocking else increment)(number)
    return number


@app.step
async def price(order: dict) -> int:
    priced.append(order["number"])
    return sum(line["cents"] for line in order["lines"])


@app.effect
async def pay(number: str, cents: int) -> str:
    return f"{number}:{cents}"


@app.workflow
async def fulfil(ctx: Context, order: dict) -> str:
    cents = await price(order)
    await ctx.wait_for("goods", {"order": order["number"]}, timeout=600)
    return await pay(order["number"], cents)


async def make_calls(calls: Calls) -> int:
    async def one_run() -> int:
        return await (await app.start(count, calls)).result()

    if await in_flight(one_run() for _ in range(calls.runs)) != [calls.each] * calls.runs:
        sys.exit("casework gave wrong results")
    return calls.runs * calls.each


async def take_orders(orders: Orders) -> int:
    async def finish(number: str, run) -> str:
        await app.events.send("goods", {"order": number}, True)
        return await run.result()

    numbers = orders.numbers()
    priced.clear()
    runs = await in_flight(app.start(fulfil, {"number": n, "lines": LINES}, key=n) for n in numbers)
    while len(priced) < orders.runs:
        await asyncio.sleep(0.005)
    if await in_flight(map(finish, numbers, runs)) != orders.results():
        sys.exit("casework gave wrong results")
    return orders.runs


async def main() -> None:
    work = take_orders if isinstance(workload, Orders) else make_calls
    async with app, app.worker():
        await work(workload.small())
        began = time.perf_counter()
        done = await work(workload)
        print(done / (time.perf_counter() - began))


asyncio.run(main())
