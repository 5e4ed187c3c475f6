import asyncio
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel

from casework import Actor, App

from support.doors import REFUND, US, Signer


class Refund(BaseModel):
    amount: int
    then: str = "pay"


@dataclass
class Shop:
    app: App
    signer: Signer = field(default_factory=Signer)
    paid: list[int] = field(default_factory=list)
    down: bool = False
    model = Refund

    def accept(self, document, sender="alice", **options):
        return self.app.inbox.accept(document, sender=sender, **options)

    async def code(self, document, sender="alice"):
        """The error's code, or `None` if the document is accepted."""
        reply = await self.accept(document, sender, wait=0)
        return reply.document["payload"]["code"] if reply.status >= 400 else None


@pytest.fixture
async def shop(db, clock):
    """An app that takes refunds from alice and from one signer."""
    async with App(db, clock=clock, identity=US) as app:
        shop = Shop(app)

        @app.step
        async def look_up():
            await asyncio.sleep(0)

        @app.effect(fails_on=ConnectionRefusedError)
        async def pay(amount):
            if shop.down:
                raise ConnectionRefusedError
            shop.paid.append(amount)

        @app.workflow(trust_task=REFUND)
        async def refund(ctx, wanted: Refund):
            await look_up()
            await ctx.cases.find({"order": "1"})
            if wanted.then == "restart":
                await ctx.restart(Refund(amount=wanted.amount, then="wait"))
            if wanted.then == "wait":
                await ctx.wait_for("go")
            await pay(wanted.amount)
            if wanted.then == "fail":
                raise ValueError("a private matter")
            return {"refunded": wanted.amount}

        for name in ("alice", shop.signer.did):
            await app.tokens.create(Actor(name), scopes=["start"])
        yield shop
