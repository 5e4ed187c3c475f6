"""One measurement of DBOS: `with_dbos.py URL WORKLOAD` prints its rate a second.

DBOS gets the fastest fully durable settings found for it on two cores, not its defaults: SQLite in
WAL mode, and for calls the synchronous API and a small pool. Set-up and a small round to warm up
are not timed.
"""

import asyncio
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS, SetWorkflowID
from workloads import IN_FLIGHT, LINES, WORKLOADS, Calls, Orders, in_flight

url, workload = sys.argv[1], WORKLOADS[sys.argv[2]]
priced: list[str] = []


@DBOS.step()
def increment(number: int) -> int:
    return number + 1


@DBOS.step()
def increment_with_text(number: int, text: str) -> tuple[int, str]:
    return number + 1, text


@DBOS.workflow()
def count(calls: Calls) -> int:
    number, text = 0, "x" * calls.payload
    for _ in range(calls.each):
        if text:
            number, text = increment_with_text(number, text)
        else:
            number = increment(number)
    return number


@DBOS.step()
async def price(order: dict) -> int:
    priced.append(order["number"])
    return sum(line["cents"] for line in order["lines"])


@DBOS.step()
async def pay(number: str, cents: int) -> str:
    return f"{number}:{cents}"


@DBOS.workflow()
async def fulfil(order: dict) -> str:
    cents = await price(order)
    await DBOS.recv_async("goods", timeout_seconds=600)
    return await pay(order["number"], cents)


def make_calls(calls: Calls) -> int:
    with ThreadPoolExecutor(IN_FLIGHT) as threads:
        if [*threads.map(count, [calls] * calls.runs)] != [calls.each] * calls.runs:
            sys.exit("DBOS gave wrong results")
    return calls.runs * calls.each


async def take_orders(orders: Orders) -> int:
    async def start(number: str):
        with SetWorkflowID(number):
            return await DBOS.start_workflow_async(fulfil, {"number": number, "lines": LINES})

    async def finish(run) -> str:
        await DBOS.send_async(run.workflow_id, True, "goods")
        return await run.get_result()

    priced.clear()
    runs = await in_flight(map(start, orders.numbers()))
    while len(priced) < orders.runs:
        await asyncio.sleep(0.005)
    if await in_flight(map(finish, runs)) != orders.results():
        sys.exit("DBOS gave wrong results")
    return orders.runs


def launch(connections: int) -> None:
    scheme, _, path = url.partition(":///")
    if scheme == "sqlite":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    DBOS(
        config={
            "name": "peer",
            "system_database_url": url,
            "sys_db_pool_size": 1 if scheme == "sqlite" else connections,
            "log_level": "ERROR",
            "enable_otlp": False,
            "run_admin_server": False,
        }
    )
    DBOS.launch()


def rate_of_calls(calls: Calls) -> float:
    launch(4)
    make_calls(calls.small())
    began = time.perf_counter()
    return make_calls(calls) / (time.perf_counter() - began)


async def rate_of_orders(orders: Orders) -> float:
    launch(20)
    await take_orders(orders.small())
    began = time.perf_counter()
    return await take_orders(orders) / (time.perf_counter() - began)


try:
    is_orders = isinstance(workload, Orders)
    print(asyncio.run(rate_of_orders(workload)) if is_orders else rate_of_calls(workload))
finally:
    DBOS.destroy()
