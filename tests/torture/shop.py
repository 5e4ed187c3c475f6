"""The workflows under torture, and a worker's process."""

import asyncio
import ctypes
import logging
import os
import signal
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from casework import App, Approval, Denied, Landed, NotLanded, Unavailable, current_call
from casework.db import silence
from casework.engine.worker import worker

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
    "blocking": ("post N",),
    "evolving": ("pay N",),
}
POISON_STRIKES = "the poison strikes:"
# Each release adds a step, behind a patch. It is made from text, so that its code really differs.
_EVOLVING = """
async def evolving(ctx, order: str):
    for change in range({release}):
        if ctx.patched(f"change {{change}}"):
            await follow_up(str(change))
    await asyncio.sleep(0.1)
    return await pay(order)
"""
# No thread with so large a stack can be started. Unlike a limit on processes, it holds for root.
_IMPOSSIBLE_STACK = 2**48


class Conditions(ctypes.Structure):
    """What all processes share."""

    _fields_ = (
        ("clock_offset", ctypes.c_double),
        ("release", ctypes.c_int),
        ("has_no_threads", ctypes.c_bool),
    )


class Expired(Exception):
    pass


def define(db, port, conditions):
    app = App(db, clock=lambda: datetime.fromtimestamp(time.time() + conditions.clock_offset, UTC))

    def payment(kind, order, *, idempotent=False):
        request = {"reference": f"{kind} {order}", "key": current_call().key, "pid": os.getpid()}
        return {"do": "pay", "idempotent": idempotent, "sent_at": time.monotonic(), **request}

    async def send(kind, order, **options):
        if await bank.ask(port, **payment(kind, order, **options)) == "expired":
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

    def find_post(order: str):
        landed = bank.ask_and_block(port, do="look_up", key=current_call().key)
        return Landed(order) if landed else NotLanded()

    @app.effect(**checked | {"check": find_post})
    def post(order: str) -> str:
        if bank.ask_and_block(port, **payment("post", order)) == "expired":
            raise Expired
        return order

    @app.step
    async def parse(order: str) -> None:
        logging.error("%s %s", POISON_STRIKES, order)
        os.kill(os.getpid(), signal.SIGKILL)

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

    @app.workflow
    async def blocking(ctx, order: str):
        return await post(order)

    @app.workflow
    async def poison(ctx, order: str):
        await parse(order)

    names = {"__name__": __name__, "asyncio": asyncio, "follow_up": follow_up, "pay": pay}
    exec(_EVOLVING.format(release=conditions.release), names)
    app.workflow(names["evolving"])
    return app


def work(db, port, conditions, log, broken):
    logging.basicConfig(filename=log, format="%(process)d %(levelname)s %(message)s")
    logging.raiseExceptions = False  # a full disk stops the log too
    if broken:
        sabotage.WAYS[broken]()
    # In step with the lease, which is a fifteenth of its default.
    silence.QUIET_SECONDS, silence.GRACE_SECONDS, silence.TROUBLE_SECONDS = 0.5, 0.2, 2
    worker._MOVABLE_CLOCK_POLL_SECONDS = 0.1  # a test's 0.02 would take half of all the CPU time

    async def serve():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        app = define(db, port, conditions)
        async with app.worker(concurrency=20, lease=LEASE_SECONDS, threads=4):
            while not stop.is_set():
                threading.stack_size(_IMPOSSIBLE_STACK if conditions.has_no_threads else 0)
                await asyncio.sleep(0.05)

    with suppress(Unavailable):  # it started during an outage, and is replaced
        asyncio.run(serve())
