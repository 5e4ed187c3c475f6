"""The workflows under torture, and a worker's process."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from datetime import UTC, datetime

from casework import App, Approval, Denied, Landed, NotLanded, Unavailable, current_call

from torture import bank, sabotage

LEASE_SECONDS = 1
TIMEOUT_SECONDS = bank.EXPIRES_SECONDS
SETTLE_SECONDS = 1.5

GRAPH = {
    "name": "graph",
    "nodes": {"first": {"task": "pay"}, "second": {"task": "remit"}},
    "edges": [{"from": "first", "to": "second"}],
}
#: What each workflow pays for the order "N", unless the bank declines.
OWED = {
    "plain": ("pay N", "remit N", "pay N.2"),
    "family": ("pay N.1", "remit N.1", "pay N.1.2", "pay N.2", "remit N.2", "pay N.2.2"),
    "on_delivery": ("pay N",),
    "on_approval": ("pay_large N",),
    "by_wire": ("wire N",),
    "personal": ("remit N",),
    "graph": ("pay N", "remit N"),
}


class Expired(Exception):
    pass


def define(db, port, offset):
    """`offset` is shared by all processes, and says how far the app's clock has jumped."""
    app = App(db, clock=lambda: datetime.fromtimestamp(time.time() + offset.value, UTC))

    async def send(kind, order, *, idempotent=False):
        sent_at = time.monotonic()
        request = {"reference": f"{kind} {order}", "key": current_call().key, "pid": os.getpid()}
        answer = await bank.ask(port, do="pay", idempotent=idempotent, sent_at=sent_at, **request)
        if answer == "expired":
            raise Expired
        return order

    async def find(order: str):
        landed = await bank.ask(port, do="look_up", key=current_call().key)
        return Landed(order) if landed else NotLanded()

    usual = {"timeout": TIMEOUT_SECONDS, "retry_on": Expired, "retries": 1000, "backoff": 0.001}
    checked = {"check": find, "settle": SETTLE_SECONDS, **usual}

    @app.effect(**checked)
    async def pay(order: str) -> str:
        return await send("pay", order)

    @app.effect(approval=Approval(), locks="the big account", **checked)
    async def pay_large(order: str) -> str:
        return await send("pay_large", order)

    @app.effect(idempotent=True, **usual)
    async def remit(order: str) -> str:
        return await send("remit", order, idempotent=True)

    @app.effect(**usual)
    async def wire(order: str) -> str:
        return await send("wire", order)

    @app.step
    async def follow_up(order: str) -> str:
        return f"{order}.2"

    @app.workflow
    async def plain(ctx, order: str):
        await asyncio.gather(pay(order), remit(order))
        await asyncio.sleep(0.05)
        return await pay(await follow_up(order))

    @app.workflow(concurrency=10)
    async def family(ctx, order: str):
        async with asyncio.TaskGroup() as group:
            for number in (1, 2):
                group.create_task(ctx.child(plain, f"{order}.{number}"))

    @app.workflow
    async def on_delivery(ctx, order: str):
        event = await ctx.wait_for("delivered", {"order": order})
        await pay(order)
        return event.payload

    @app.workflow
    async def on_approval(ctx, order: str):
        with suppress(Denied):
            return await pay_large(order)

    @app.workflow
    async def by_wire(ctx, order: str):
        return await wire(order)

    @app.workflow
    async def personal(ctx, order: str):
        await ctx.memory.remember(f"likes {order}", subject=f"buyer {order}", purpose="sales")
        return await remit(order)

    return app


def work(db, port, offset, log, broken):
    logging.basicConfig(filename=log, format="%(process)d %(levelname)s %(message)s")
    logging.raiseExceptions = False  # a full disk stops the log too
    if broken:
        sabotage.WAYS[broken]()

    async def serve():
        async with define(db, port, offset).worker(concurrency=20, lease=LEASE_SECONDS):
            await asyncio.Event().wait()

    with suppress(Unavailable):  # it started during an outage, and is replaced
        asyncio.run(serve())
