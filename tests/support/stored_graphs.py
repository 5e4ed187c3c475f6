"""The app behind tests/graphs/stored/0.1.0.sqlite.xz, whose graphs' runs stopped halfway.

Run as a program with release 0.1.0 on the path, it writes that store to the file it is given. The
runs stand for users' runs in flight, so no edit here may change the calls that they made.
"""

import asyncio
import lzma
import sqlite3
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from unittest import mock

from pydantic import BaseModel, Field, field_validator

from casework import Actor, App, current_call

STOPPED_AT = datetime(2030, 1, 1, tzinfo=UTC)

GRAPHS = [
    """
    name: billing
    nodes:
      load: {task: load}
      early: {task: pay}
      sum: {task: book}
      sums: {fan_out: {task: book, over: "[value.net, value.tax].map(n, n * 3.0)"}}
      all: {join: wait_all}
      first: {approval: {}}
      amended: {task: book}
      second: {approval: {}}
      late: {task: pay}
      late_sum: {task: book}
    edges:
      - {from: load, to: early}
      - {from: load, to: sum, transform: value.net + value.tax}
      - {from: load, to: sums}
      - {from: early, to: all}
      - {from: sum, to: all}
      - {from: sums, to: all}
      - {from: all, to: first, transform: nodes.load}
      - {from: first, to: amended, transform: value.net}
      - {from: amended, to: second, transform: nodes.load}
      - {from: second, to: late, transform: nodes.load}
      - {from: late, to: late_sum, transform: nodes.load.net + nodes.load.tax}
    """,
    """
    name: inner
    nodes: {check: {approval: {}}}
    """,
    """
    name: outer
    nodes: {load: {task: load}, inner: {call: inner}, book: {task: book}}
    edges: [{from: load, to: inner}, {from: inner, to: book, transform: value.net + value.tax}]
    """,
    """
    name: looping
    nodes: {load: {task: load}, count: {task: count}, again: {repeat: {while: value < 3, max: 2}}}
    edges:
      - {from: load, to: count, transform: "0"}
      - {from: count, to: again}
      - {from: again, to: count, back: true}
    """,
    """
    name: meeting
    nodes: {check: {approval: {}}, a: {task: count}, b: {task: count}, end: {task: count}}
    edges: [{from: check, to: a}, {from: check, to: b}, {from: a, to: end}, {from: b, to: end}]
    """,
]


class Charge(BaseModel):
    cents: int
    currency: str = Field("EUR", alias="currencyCode")
    net: Decimal = Decimal("1.10")
    tax: Decimal = Decimal("2.20")

    @field_validator("cents", mode="before")
    @classmethod
    def from_euros(cls, euros):
        return round(euros * 100)


class Shop:
    def __init__(self, db, clock):
        self.app = app = App(db, clock=clock)
        #: What the effects were really given, by run.
        self.made = defaultdict(list)

        @app.step
        async def load() -> Charge:
            return Charge(cents=12.5, currencyCode="JPY")

        @app.effect
        async def pay(charge: Charge) -> str:
            self.made[current_call().run_id].append(text := f"{charge.cents} {charge.currency}")
            return text

        @app.effect
        async def book(amount: Decimal) -> str:
            self.made[current_call().run_id].append(str(amount))
            return str(amount)

        @app.step
        async def count(number: int) -> int:
            return number + 1

        @app.workflow
        async def parent(ctx):
            return (await ctx.child("inner", await load()))["cents"]


async def rest(app):
    for _ in range(3):
        await asyncio.sleep(0.5)
        while any(run.status in ("queued", "running") for run in await app.runs.list()):
            await asyncio.sleep(0.1)


async def _record(db):
    async with Shop(db, lambda: STOPPED_AT).app as app:
        for document in GRAPHS:
            await app.graphs.deploy(document, by="ann")
        async with app.worker():
            inputs = {"billing": None, "outer": None, "looping": None, "parent": None, "meeting": 1}
            runs = {name: await app.start(name, given, key=name) for name, given in inputs.items()}
            await rest(app)
            [task] = await app.tasks.list(run=runs["billing"].id)
            await app.tasks.decide(task.id, Actor("bob"), approved=True, amendment={"net": 7})
            await rest(app)
        await app.start("inner", Charge(cents=1), key="unbegun")


def write_store(record):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("socket.gethostname", return_value="recorder"),
        mock.patch("traceback.format_exception", return_value=[]),  # which would hold paths
    ):
        asyncio.run(record(path := Path(folder, "casework.db")))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM")
        Path(sys.argv[1]).write_bytes(lzma.compress(path.read_bytes()))


if __name__ == "__main__":
    write_store(_record)
