"""An invoice arrives twice, waits for its goods and for a second person, and is paid once.

    python examples/accounts_payable.py

Run it again, and nothing more is paid. The bank is the file payments.txt in the current folder.
"""

import asyncio
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from casework import Actor, App, Calendar, Context, Excluded, Landed, NotLanded, current_call

app = App()  # $CASEWORK_DB, else ./casework.db
office = Calendar("Europe/Berlin", country="DE", closing_hour=17)
bank = Path("payments.txt")


@dataclass
class Invoice:
    number: str
    order: str
    amount: Decimal
    clerk: str


def find_payment(invoice: Invoice) -> Landed[None] | NotLanded:
    """Asked after a crash during `pay`, instead of paying again."""
    return Landed(None) if bank.exists() and current_call().key in bank.read_text() else NotLanded()


@app.effect(check=find_payment)
def pay(invoice: Invoice) -> None:
    with bank.open("a") as statement:
        print(invoice.number, invoice.amount, current_call().key, file=statement)


@app.workflow(case=lambda invoice: ("invoice", {"invoice": invoice.number}))
async def settle(ctx: Context, invoice: Invoice) -> str:
    case = ctx.case_id
    assert case is not None

    await ctx.cases.set_status(case, "awaiting_external")
    await ctx.wait_for("goods.received", {"order": invoice.order})

    await ctx.cases.set_status(case, "awaiting_human")
    due = office.add(ctx.now(), working_days=2)
    await ctx.deadlines.add(case, "approval", due, calendar=office)
    decision = await ctx.ask(
        f"Pay invoice {invoice.number}?",
        proposal=invoice,
        roles=["finance"],
        exclude=[invoice.clerk],
        due=due,
        on_expiry="escalate",
        escalate_to=["director"],
    )
    await ctx.deadlines.meet(case, "approval")  # a late decision stays on record as a breach

    if decision.approved:
        await pay(decision.proposal)
    await ctx.cases.close(case)
    return f"{'approved' if decision.approved else 'denied'} by {decision.by}"


async def main() -> None:
    invoice = Invoice("INV-7", "PO-12", Decimal("1250.00"), clerk="alice")
    async with app, app.worker():
        for channel in ("email", "post"):
            run = await app.start(settle, invoice, key=invoice.number)
            print(f"{invoice.number} came by {channel}: {'new' if run.created else 'known'}")

        await app.events.send("goods.received", {"order": invoice.order}, id="delivery-81")
        while not (tasks := await app.tasks.list(run=run.id)):
            await asyncio.sleep(0.05)

        for name in ("alice", "bob"):
            try:
                await app.tasks.decide(tasks[0].id, Actor(name, roles=["finance"]), approved=True)
            except Excluded:
                print(f"{name} entered it, and so cannot approve it")
        print(f"{invoice.number} was {await run.result()}")
        print(f"payments made: {len(bank.read_text().splitlines())}")


if __name__ == "__main__":
    asyncio.run(main())
