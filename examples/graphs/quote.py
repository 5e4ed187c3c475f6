"""A package of two graphs: one fans out over an order's lines, and calls the other for each.

python examples/graphs/quote.py
"""

import asyncio
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from casework import App

app = App()  # $CASEWORK_DB, else ./casework.db
PRICES = {"bolt": Decimal("0.40"), "bracket": Decimal("3.25")}


@dataclass
class Line:
    item: str
    quantity: int
    price: Decimal = Decimal(0)


@app.step
async def list_price(line: Line) -> Line:
    return replace(line, price=PRICES[line.item])


@app.step
async def discount(line: Line) -> Line:
    return replace(line, price=round(line.price * Decimal("0.9"), 2))


@app.step
async def extend(line: Line) -> Decimal:
    return line.price * line.quantity


@app.step
async def add_up(amounts: list[Decimal]) -> Decimal:
    return sum(amounts, Decimal(0))


async def main() -> None:
    async with app, app.worker():
        package = await app.graphs.apply_package("pricing", Path(__file__).with_name("pricing"))
        await app.graphs.publish_package("pricing", generation=package.generation, activate=True)
        lines = [{"item": "bolt", "quantity": 50}, {"item": "bracket", "quantity": 2}]
        run = await app.start("quote", {"lines": lines})
        print(f"total: {await run.result()}")
        print(f"children: {len(await app.runs.list(parent=run.id))}")


if __name__ == "__main__":
    asyncio.run(main())
