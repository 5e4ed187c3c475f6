"""Gives the demo ten days of history, by really running its workflows on a clock that is moved."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from casework.api.app import App
from casework.clock import SECOND
from casework.demo import workflows
from casework.demo.billing import billing_app
from casework.demo.workflows import Bill, World
from casework.engine.context import Context
from casework.tasks.records import Actor
from casework.testing import Harness, harness

APPROVER = Actor("alice", roles=["finance"])
#: He enters the invoices, so he may not approve them.
CLERK = Actor("bob", roles=["finance"])
SUBJECT = "customer:amara"

_DAYS = 10


async def populated_app(folder: Path, db: str | None = None) -> App:
    """The demo's app, with something on every page that the installed extras allow."""
    app, world, now = billing_app(folder), World(), datetime.now(UTC)
    workflows.add_invoices(app, world)
    workflows.add_refunds(app, world)
    if has_agents := bool(find_spec("pydantic_ai")):
        from casework.demo.assistant import add_assistant

        add_assistant(app, world)
    app._use(db := db or str(folder / "casework.db"))
    async with harness(app, at=now - timedelta(days=_DAYS), db=db) as test, _unlogged():
        past = _Past(app, world, test, now)
        await past.settle_invoices()
        await past.remember()
        await past.leave_work()
        if find_spec("cel_expr_python"):
            await past.refund()
        if has_agents:
            message = "My desk lamp arrived broken. It is order A-5521. Can I have my money back?"
            label = "Broken lamp, order A-5521"
            await app.start("answer_customer", message, label=label, subject=SUBJECT)
        await past.until(minutes=12)
        await _strand_a_run(db, test)
    world.take = asyncio.sleep
    return app


@asynccontextmanager
async def _unlogged() -> AsyncIterator[None]:
    """The mishaps are staged, and a log entry for each would look like a fault of the demo."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


async def _strand_a_run(db: str, test: Harness) -> None:
    async with App(db, clock=lambda: test.now) as elsewhere:

        @elsewhere.workflow
        async def export_ledger(ctx: Context) -> None:
            """The demo's worker does not have it."""

        await elsewhere.start(export_ledger, label="Month-end export")


class _Past:
    def __init__(self, app: App, world: World, test: Harness, now: datetime) -> None:
        self._app, self._world, self._test, self._now = app, world, test, now
        world.take = self._take

    async def _take(self, seconds: float) -> None:
        self._test._now += int(seconds * SECOND)

    async def until(self, **ago: float) -> None:
        await self._test.idle()
        await self._test.advance(self._now - timedelta(**ago))

    async def _enter(
        self, number: int, supplier: str, amount: str, *, goods: bool = False, failing: str = ""
    ) -> str:
        bill = Bill(f"INV-{number}", supplier, f"PO-{number - 1300}", Decimal(amount), goods)
        label = f"{supplier}, {bill.number}"
        self._world.failing = {failing}
        run = await self._app.start(
            "settle_invoice", bill, key=bill.number, label=label, by=CLERK.name
        )
        await self._test.idle()
        await self._test.advance(5)  # for a retry
        self._world.failing = set()
        return run.id

    async def settle_invoices(self) -> None:
        app = self._app
        await self._enter(2031, "Harbour Freight Lines", "3480.00", goods=True)
        await self.until(days=9.1)
        large = await self._enter(2032, "Nordic Timber", "12950.00", goods=True)
        await self.until(days=8.2)
        await app.events.send("goods.received", {"order": "PO-732"}, {"pallets": 14})
        await self.until(days=8.05)
        [task] = await app.tasks.list(run=large)
        await app.tasks.decide(task.id, APPROVER, approved=True, reason="Matches the delivery note")
        await self.until(days=6)
        # Its order number is mistyped, so the first invoice waits on, and misses its deadline.
        await app.events.send(
            "goods.received",
            {"order": "PO-371"},
            {"pallets": 3, "signed_by": "Gate 2"},
            id="delivery-8841",
            source="warehouse",
            keep_for=timedelta(days=3),
        )
        await self.until(days=5.2)
        paused = await self._enter(2033, "Brightside Cleaning", "640.00", goods=True)
        await app.runs.pause(paused, by=APPROVER.name, reason="The hours are disputed")
        await self.until(days=3)
        await self._enter(2034, "Keller Office Supply", "218.40")

    async def remember(self) -> None:
        memory = self._app.memory
        remember = partial(memory.remember, subject=SUBJECT, purpose="support", by="support")
        await remember("Lives in Leeds", id="address", trust="trusted", by="crm")
        email = await remember("Prefers email to calls", id="channel", trust="trusted", by="crm")
        await self.until(days=2)
        address = await remember("Moved to Bristol", id="address", trust="trusted", by="crm")
        nights = await remember(
            "Works night shifts",
            id="hours",
            sensitivity="confidential",
            provenance={"said_in": "chat 7714"},
        )
        contact = await remember(
            "Write, but after 2 pm", id="contact", derived_from=[email, nights]
        )
        await remember(
            "Deliver in the evening",
            id="delivery",
            purpose="delivery",
            derived_from=[address, nights],
        )
        await remember("Easy to reach by email", id="summary", derived_from=[contact])
        disputed = await remember("Disputes a charge", id="dispute", subject="customer:jonas")
        await memory.hold(disputed.id, by="legal", reason="Open claim 2291")
        await remember("Asked for the catalogue", subject="customer:li")
        await memory.forget_subject("customer:li", by=APPROVER.name, reason="Erasure request 118")

    async def leave_work(self) -> None:
        await self.until(hours=26)
        await self._enter(2035, "Atlas Machining", "27400.00")
        await self.until(hours=7)
        await self._enter(2036, "Fenwick Legal", "5900.00")
        await self.until(hours=4)
        await self._enter(2037, "Orchard Catering", "1130.75", failing="the supplier register")
        await self.until(hours=2)
        await self._enter(2038, "Meridian Energy", "4215.60", failing="the bank")
        await self.until(minutes=50)

    async def refund(self) -> None:
        await self._app.graphs.deploy(workflows.REFUND_GRAPH, by=APPROVER.name)
        for order, amount in (("A-5480", 35), ("A-5502", 420)):
            request = {"order": order, "amount": amount}
            await self._app.start("refund", request, label=f"Order {order}", by=CLERK.name)
            await self._test.idle()
        await self.until(minutes=25)
