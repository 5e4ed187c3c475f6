"""The workflows behind `casework demo --serve`: a small company's invoices and refunds."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any

from casework.api.app import App
from casework.engine.context import Context
from casework.engine.worker.current import current_call

REFUND_GRAPH = """\
name: refund
nodes:
  look_up: {task: find_order, title: Look up the order}
  large: {branch: "value.amount > 100", title: "More than 100?"}
  sign_off: {approval: {roles: [finance], summary: "Refund this order?"}, title: Sign off}
  pay: {task: pay_refund, title: Pay the refund}
  tell: {task: tell_customer, title: Tell the customer}
edges:
  - {from: look_up, to: large}
  - {from: large, to: sign_off, when: true}
  - {from: large, to: pay, when: false}
  - {from: sign_off, to: pay}
  - {from: pay, to: tell}
"""

_NEEDS_APPROVAL = 5000


@dataclass(frozen=True)
class Bill:
    number: str
    supplier: str
    order: str
    amount: Decimal
    awaits_goods: bool = False


@dataclass(frozen=True)
class Payment:
    invoice: str
    payee: str
    amount: Decimal
    currency: str = "EUR"


@dataclass
class World:
    """The other systems: how long they take, and which of them is failing."""

    take: Callable[[float], Awaitable[None]] = asyncio.sleep
    failing: set[str] = field(default_factory=set)

    async def ask(self, system: str, seconds: float) -> None:
        await self.take(seconds)
        if system in self.failing:
            raise ConnectionError(f"{system} closed the connection without an answer")


def add_invoices(app: App, world: World) -> None:
    @app.step(retries=2, backoff=1)
    async def read_invoice(bill: Bill) -> Payment:
        await world.ask("the scanner", 1.2)
        if current_call().attempt == 1 and bill.amount > _NEEDS_APPROVAL:
            raise TimeoutError("the scanner is busy")
        current_call().spend(Decimal("0.02"))
        return Payment(bill.number, bill.supplier, bill.amount)

    @app.step
    async def check_supplier(name: str) -> str:
        await world.ask("the supplier register", 0.8)
        return "known, with the same bank account as last time"

    @app.step
    async def match_order(order: str, amount: Decimal) -> str:
        await world.ask("the order book", 1.5)
        return f"{order}, for the same amount"

    @app.effect
    async def send_payment(payment: Payment) -> str:
        await world.ask("the bank", 2.6)
        return f"R-{payment.invoice[-4:]}"

    @app.effect(idempotent=True)
    async def post_to_ledger(invoice: str, receipt: str) -> None:
        await world.ask("the ledger", 0.6)

    @app.workflow(case=lambda bill: ("invoice", {"invoice": bill.number, "order": bill.order}))
    async def settle_invoice(ctx: Context, bill: Bill) -> str | None:
        case = str(ctx.case_id)
        terms, warning = timedelta(days=7), timedelta(days=4)
        await ctx.deadlines.add(case, "pay within terms", terms, warn_at=warning)
        payment = await read_invoice(bill)
        evidence = {
            "supplier": await check_supplier(bill.supplier),
            "order": await match_order(bill.order, bill.amount),
        }
        if bill.awaits_goods:
            await ctx.wait_for("goods.received", {"order": bill.order})
        if bill.amount > _NEEDS_APPROVAL:
            decision = await ctx.ask(
                f"Pay {bill.amount:,} EUR to {bill.supplier}?",
                proposal=payment,
                evidence=evidence,
                confidence=0.94,
                roles=["finance"],
                exclude=["bob"],
                priority="high" if bill.amount > 4 * _NEEDS_APPROVAL else "normal",
                due=terms,
            )
            if not decision.approved:
                await ctx.deadlines.cancel(case, "pay within terms")
                await ctx.cases.close(case)
                return None
            payment = decision.proposal
        receipt = await send_payment(payment)
        await post_to_ledger(bill.number, receipt)
        await ctx.deadlines.meet(case, "pay within terms")
        await ctx.cases.close(case)
        return receipt


def add_refunds(app: App, world: World) -> None:
    """The handlers of `REFUND_GRAPH`."""

    @app.step
    async def find_order(request: dict[str, Any]) -> dict[str, Any]:
        await world.ask("the order book", 0.9)
        return {**request, "paid_by": "card"}

    @app.effect
    async def pay_refund(order: dict[str, Any]) -> dict[str, Any]:
        await world.ask("the bank", 2.1)
        return {**order, "refunded": True}

    @app.effect(idempotent=True)
    async def tell_customer(order: dict[str, Any]) -> str:
        await world.ask("the mail server", 0.4)
        return f"told of the refund for {order['order']}"
