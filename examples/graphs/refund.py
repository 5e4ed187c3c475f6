"""A small refund is paid at once, and a large one waits for someone in finance.

python examples/graphs/refund.py
"""

import asyncio
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from casework import Actor, App

app = App()  # $CASEWORK_DB, else ./casework.db
AMOUNTS = {"A-1": Decimal("19.90"), "A-2": Decimal("450.00")}


@dataclass
class Request:
    order: str


@dataclass
class Order:
    number: str
    amount: Decimal


@app.step
async def find_order(request: Request) -> Order:
    return Order(request.order, AMOUNTS[request.order])


@app.effect
async def pay_refund(order: Order) -> str:
    return f"refunded {order.amount} for {order.number}"


async def main() -> None:
    async with app, app.worker():
        await app.graphs.deploy(Path(__file__).with_name("refund.yaml"))
        small = await app.start("refund", {"order": "A-1"})
        print(await small.result())

        large = await app.start("refund", {"order": "A-2"})
        while not (tasks := await app.tasks.list(run=large.id)):
            await asyncio.sleep(0.05)
        print(f"waiting for finance: {tasks[0].summary}")
        await app.tasks.decide(tasks[0].id, Actor("bob", roles=["finance"]), approved=True)
        print(await large.result())


if __name__ == "__main__":
    asyncio.run(main())
