"""The app that the demo's workers run. They are started in the folder of the bank's books."""

from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

from casework.api.app import App
from casework.demo.bank import Bank
from casework.engine.context import Context
from casework.engine.definitions.functions import Landed, NotLanded
from casework.engine.worker.current import current_call


@dataclass(frozen=True)
class Invoice:
    number: str
    payee: str
    method: Literal["transfer", "cheque"]
    amount: Decimal


def billing_app(folder: Path) -> App:
    app, bank = App(folder / "casework.db"), Bank(folder)

    async def find_transfer(invoice: Invoice) -> Landed[str] | NotLanded:
        receipt = bank.find_transfer(current_call().key)
        return Landed(receipt) if receipt else NotLanded()

    @app.effect(check=find_transfer)
    async def transfer(invoice: Invoice) -> str:
        key = current_call().key
        return await bank.book(invoice.number, invoice.payee, "transfer", invoice.amount, key)

    # A cheque carries no reference, so no check can find it.
    @app.effect
    async def send_cheque(invoice: Invoice) -> str:
        return await bank.book(invoice.number, invoice.payee, "cheque", invoice.amount)

    @app.workflow
    async def pay(ctx: Context, invoice: Invoice) -> str:
        return await (transfer if invoice.method == "transfer" else send_cheque)(invoice)

    return app


app = billing_app(Path())
