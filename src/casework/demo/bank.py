"""A bank that knows nothing of casework. It books whatever it is asked to, however often."""

import asyncio
import csv
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple


class Booking(NamedTuple):
    receipt: str
    invoice: str
    payee: str
    method: str
    amount: Decimal
    reference: str


class Bank:
    """Its books are files in a folder, so that they outlive any process."""

    def __init__(self, folder: Path) -> None:
        self._ledger = folder / "ledger.csv"
        self._delayed = folder / "delayed.txt"

    async def book(
        self, invoice: str, payee: str, method: str, amount: Decimal, reference: str = ""
    ) -> str:
        """Moves the money, and then answers with a receipt."""
        receipt = f"R-{len(self.ledger()) + 1}"
        with self._ledger.open("a", newline="") as ledger:
            csv.writer(ledger).writerow(Booking(receipt, invoice, payee, method, amount, reference))
        while invoice in _lines(self._delayed):
            await asyncio.sleep(0.05)
        return receipt

    def find_transfer(self, reference: str) -> str | None:
        return next((each.receipt for each in self.ledger() if each.reference == reference), None)

    def ledger(self) -> list[Booking]:
        return [
            Booking(receipt, invoice, payee, method, Decimal(amount), reference)
            for receipt, invoice, payee, method, amount, reference in csv.reader(
                _lines(self._ledger)
            )
        ]

    def delay_answers(self, invoices: list[str]) -> None:
        """Holds a payment at its worst moment: the money has gone, and the payer has not heard."""
        self._delayed.write_text("\n".join(invoices))


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []
