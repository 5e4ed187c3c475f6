"""The demo, act by act. Every amount and count that it tells is read from the bank's ledger."""

import asyncio
import json
import os
import shlex
import sys
import time
from asyncio.subprocess import DEVNULL, Process
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol

from casework.demo.bank import Bank, Booking
from casework.demo.billing import Invoice, billing_app
from casework.errors import CaseworkError
from casework.journal.rows import FINAL, RunStatus

INVOICES = (
    Invoice("INV-1", "Paper mill", "transfer", Decimal("1250.00")),
    Invoice("INV-2", "Courier", "cheque", Decimal("89.90")),
    Invoice("INV-3", "Steelworks", "transfer", Decimal("18400.00")),
    Invoice("INV-4", "Landlord", "cheque", Decimal("3200.00")),
    Invoice("INV-5", "Print shop", "transfer", Decimal("412.35")),
    Invoice("INV-6", "Caterer", "transfer", Decimal("760.50")),
)
# The payments that are in flight when the worker is killed.
_TRANSFER, _CHEQUE = "INV-3", "INV-4"
_TIMEOUT_SECONDS = 60


class Narrator(Protocol):
    def text(self, text: str = "", style: str = "") -> None: ...
    def verbatim(self, line: str) -> None: ...
    def table(self, rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None: ...


@dataclass(frozen=True)
class Audit:
    """What the bank's ledger holds, against the invoices that were to be paid."""

    ledger: list[Booking]
    total: Decimal
    paid_twice: list[str]
    unpaid: list[str]

    @classmethod
    def of(cls, ledger: list[Booking]) -> "Audit":
        times = Counter(booking.invoice for booking in ledger)
        return cls(
            ledger,
            total=sum((booking.amount for booking in ledger), Decimal()),
            paid_twice=[number for number, count in times.items() if count > 1],
            unpaid=[invoice.number for invoice in INVOICES if not times[invoice.number]],
        )


class Story:
    def __init__(self, folder: Path, narrator: Narrator) -> None:
        self._folder, self._say = folder, narrator
        self._app, self._bank = billing_app(folder), Bank(folder)
        self._runs: dict[str, str] = {}

    async def tell(self) -> Audit:
        self._say.text(
            "A worker pays invoices through a bank that books whatever it is sent, even twice."
            " We will kill the worker at the worst moment."
        )
        async with self._app:
            for invoice in INVOICES:
                run = await self._app.start("pay", invoice, key=invoice.number)
                self._runs[invoice.number] = run.id
            await self._crash()
            self._heading("Restart")
            async with self._worker() as worker:
                await self._recover(worker)
                await self._repair(worker)
                worker.terminate()
                await worker.wait()
        return self._audit()

    async def _crash(self) -> None:
        self._heading("Crash")
        self._bank.delay_answers([_TRANSFER, _CHEQUE])
        async with self._worker() as worker:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not {_TRANSFER, _CHEQUE} <= {each.invoice for each in self._bank.ledger()}:
                await self._bide(worker, deadline)
            self._say.text(
                f"The bank has booked {_TRANSFER} and {_CHEQUE}, and has not yet answered."
                " The worker gets SIGKILL."
            )
            worker.kill()
        self._bank.delay_answers([])
        await self._compare()
        self._say.text()
        self._say.text("That money has gone, and no receipt came back. A retry would pay it again.")

    async def _recover(self, worker: Process) -> None:
        self._say.text("A new worker takes over, and finds both payments in doubt.")
        await self._until(worker, FINAL | {RunStatus.NEEDS_REPAIR})
        await self._compare()
        self._say.text()
        self._say.text(
            f"A transfer has a check, which asked the bank and found {_TRANSFER}. A cheque has"
            f" none, and casework never guesses: {_CHEQUE} waits for a person."
        )

    async def _repair(self, worker: Process) -> None:
        self._heading("Repair")
        receipt = next(each.receipt for each in self._bank.ledger() if each.invoice == _CHEQUE)
        self._say.text(f"We find the cheque in the bank's ledger as {receipt}, and say so:")
        command = ["runs", "repair", self._runs[_CHEQUE], "succeeded", "--attempt", "1"]
        details = ["--result", json.dumps(receipt), "--reason", "seen in the ledger"]
        self._say.text()
        self._say.verbatim(f"  casework {shlex.join(command)} \\")
        self._say.verbatim(f"      {shlex.join(details)}")
        async with _casework(self._folder, *command, *details, "--by", "demo") as repair:
            if await repair.wait():
                raise self._failure("the repair was refused")
        await self._until(worker, FINAL)
        await self._compare(only=_CHEQUE)

    def _audit(self) -> Audit:
        audit = Audit.of(self._bank.ledger())
        self._heading("The bank's own ledger")
        amounts = [*(each.amount for each in audit.ledger), audit.total]
        width = max(len(f"{amount:,}") for amount in amounts)
        rows = [[*each[:4], f"{each.amount:>{width},}"] for each in audit.ledger]
        self._say.table(
            [*rows, ["total", None, None, None, f"{audit.total:,}"]],
            header=["receipt", "invoice", "payee", "method", "amount".rjust(width)],
        )
        self._say.text()
        self._say.text(
            f"{len(audit.ledger)} payments for {len({each.invoice for each in audit.ledger})}"
            f" invoices. Paid twice: {len(audit.paid_twice)}. Unpaid: {len(audit.unpaid)}.",
            "bold red" if audit.paid_twice or audit.unpaid else "bold green",
        )
        return audit

    async def _compare(self, *, only: str | None = None) -> None:
        """What the bank has done, beside what casework knows of it."""
        ledger, rows = self._bank.ledger(), []
        for invoice in INVOICES:
            if only in (None, invoice.number):
                paid = [
                    f"paid {each.amount:,}" for each in ledger if each.invoice == invoice.number
                ]
                run = await self._app.runs.get(self._runs[invoice.number])
                books = ", ".join(paid) or "-"
                rows.append([run.key, invoice.method, books, run.status, await self._known(run.id)])
        self._say.text()
        self._say.table(rows, header=["invoice", "method", "the bank", "the run", "its journal"])

    async def _known(self, run_id: str) -> str:
        calls = await self._app.runs.history(run_id)
        if not calls:
            return "-"
        if calls[-1].result is None:
            return "sent, no answer"
        how = f", by {calls[-1].settled_by}" if calls[-1].settled_by else ""
        return f"receipt {calls[-1].result}{how}"

    def _heading(self, title: str) -> None:
        self._say.text()
        self._say.text(title, "bold underline")

    def _worker(self) -> AbstractAsyncContextManager[Process]:
        # Two at once, so that the delayed payments hold it while other invoices still queue.
        arguments = ["worker", "casework.demo.billing:app", "--concurrency", "2"]
        return _casework(self._folder, *arguments)

    async def _until(self, worker: Process, statuses: frozenset[RunStatus]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while any(run.status not in statuses for run in await self._app.runs.list()):
            await self._bide(worker, deadline)

    async def _bide(self, worker: Process, deadline: float) -> None:
        if worker.returncode is not None:
            raise self._failure(f"its worker exited with {worker.returncode}")
        if time.monotonic() > deadline:
            raise self._failure(f"its worker was not done after {_TIMEOUT_SECONDS} seconds")
        await asyncio.sleep(0.02)

    def _failure(self, problem: str) -> CaseworkError:
        said = _last_log_line(self._folder)
        return CaseworkError(f"the demo cannot go on: {problem}; the log ends with: {said}")


_LOG = "processes.log"


@asynccontextmanager
async def _casework(folder: Path, *arguments: str) -> AsyncIterator[Process]:
    """Runs the real `casework` command in the folder, and kills it when the block ends."""
    environment = {name: value for name, value in os.environ.items() if name != "CASEWORK_DB"}
    # The same casework as this one, wherever that was found.
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with (folder / _LOG).open("a") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "casework", *arguments),
            cwd=folder,
            env=environment,
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=log,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _last_log_line(folder: Path) -> str:
    lines = (folder / _LOG).read_text(errors="replace").splitlines()
    return lines[-1] if lines else "nothing"
