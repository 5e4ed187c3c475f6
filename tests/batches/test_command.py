import asyncio
import io
import json
import os
import pty
import signal
import subprocess
import sys
from datetime import date

import pytest
import xlsxwriter

from casework import App

from support import until

pytestmark = pytest.mark.slow

BILLING = """
import asyncio, os
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from casework import App

app = App()

@dataclass
class Invoice:
    number: str
    amount: Decimal
    due_date: date

@app.effect
async def pay(invoice: Invoice):
    with open("paid", "a") as file:
        print(invoice.number, invoice.amount, invoice.due_date, file=file)

@app.step
async def check(number):
    while number == "held" and not os.path.exists("go"):
        await asyncio.sleep(0.01)

@app.workflow
async def settle(ctx, invoice: Invoice):
    await check(invoice.number)
    await pay(invoice)
"""
HEADER = "number,amount,due_date\n"


class Office:
    def __init__(self, folder, db):
        self.folder, self.db = folder, db
        (folder / "billing.py").write_text(BILLING)

    def start(self, text, *options, to=subprocess.PIPE):
        (self.folder / "june.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        command = ["batch", "billing:app", "settle", "june.txt", "--key", "number", "--db", self.db]
        return subprocess.Popen(
            [sys.executable, "-m", "casework", *command, *options],
            cwd=self.folder,
            env={**os.environ, "TERM": "xterm"},
            stdout=to,
            stderr=to,
            text=True,
            # A shell's background job, as this test may be, ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, text, *options):
        process = self.start(text, "--json", *options)
        out, err = process.communicate()
        return process.returncode, json.loads(out) if out else None, err

    @property
    def paid(self):
        ledger = self.folder / "paid"
        return sorted(ledger.read_text().splitlines()) if ledger.exists() else []


@pytest.fixture
def office(tmp_path, db):
    return Office(tmp_path, db)


@pytest.fixture
def small_office(tmp_path, sqlite_db):
    return Office(tmp_path, sqlite_db)


def test_clean_messy_and_json_lines_files_give_the_same_runs(office):
    clean = office.run(HEADER + "00042,1234.50,2024-01-31\n")
    assert (clean[0], clean[1]["counts"], clean[2]) == (0, {"completed": 1}, "")
    messy = "\ufeffJune;;\r\nNumber;Amount;Due Date\r\n00042;1.234,50;31.01.2024\r\n;;\r\n"
    assert office.run(messy) == clean
    assert office.run('{"number": "00042", "amount": 1234.50, "due_date": "2024-01-31"}') == clean
    assert office.paid == ["00042 1234.50 2024-01-31"]


def test_a_trailing_zero_that_a_spreadsheet_dropped_is_no_conflict(small_office):
    first = small_office.run(HEADER + "a,19.90,2024-01-31\n")
    assert small_office.run(HEADER + "a,19.9,2024-01-31\n") == first


def test_a_column_fills_a_field_under_its_name_or_any_alias(small_office):
    aliased = """
from pydantic import AliasChoices, BaseModel, Field

class Invoice(BaseModel):
    number: str
    amount: Decimal = Field(0, validation_alias=AliasChoices("sum", "Betrag"))
    due_date: date | None = Field(None, alias="faellig")

@app.effect"""
    (small_office.folder / "billing.py").write_text(BILLING.replace("\n@app.effect", aliased))
    status, _, notes = small_office.run("number,Betrag,Due date\na,2.50,31.01.2024\n")
    assert (status, notes, small_office.paid) == (0, "", ["a 2.50 2024-01-31"])


def test_bad_rows_are_named_and_set_the_exit_status(small_office):
    rows = "a,1,2024-01-31\na,2,2024-01-31\nb,much,2024-01-31\n,1,2024-01-31\nc,1,5,2024-01-31\n"
    status, report, _ = small_office.run(HEADER + rows)
    assert (status, report["counts"], list(report["conflicts"])) == (1, {"completed": 1}, ["a"])
    assert list(report["invalid"]) == ["b", "row 5", "row 6"]
    assert report["invalid"]["b"] == "row 4, amount: 'much' is not a number"


def test_an_ambiguous_row_stops_the_command_before_anything_runs(small_office):
    status, report, error = small_office.run(HEADER + "a,1,2024-01-31\nb,1,01/02/2024\n")
    assert (status, report, small_office.paid) == (1, None, [])
    assert error.startswith("error: june.txt, row 3: ")
    assert "--dates" in error


def test_a_terminal_gets_a_progress_bar(small_office):
    screen, terminal = pty.openpty()
    try:
        assert small_office.start(HEADER + "a,1,2024-01-31\n", to=terminal).wait() == 0
        shown = b""
        while b"completed" not in shown:
            shown += os.read(screen, 65536)
    finally:
        os.close(screen)
        os.close(terminal)
    assert b"items" in shown


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
async def test_the_same_command_resumes_after_an_interruption(office, how):
    text = HEADER + "".join(f"{number},1,2024-01-31\n" for number in ("a", "held", "z"))
    process = office.start(text, "--concurrency", "1")
    async with App(office.db) as app:
        await until(lambda: office.paid)
        await until(lambda: app.runs.find(key="held"))
    process.send_signal(how)
    _, error = await asyncio.to_thread(process.communicate)
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert "Traceback" not in error
    (office.folder / "go").touch()
    status, report, _ = await asyncio.to_thread(office.run, text)
    assert (status, report["counts"]) == (0, {"completed": 3})
    assert [line.split()[0] for line in office.paid] == ["a", "held", "z"]


def test_a_workbook_with_totals_pays_nothing_until_they_are_skipped(office):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved, {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "June")
        sheet = book.add_worksheet("Invoices")
        for number, (key, amount) in enumerate({"a": 0.1, "b": 0.2, "c": 7, "June": 7.3}.items()):
            sheet.write_row(number, 0, [key, amount, date(2024, 2, 1)])
    options = ["--sheet", "Invoices", "--columns", HEADER.strip()]
    status, _, error = office.run(saved.getvalue(), *options)
    assert (status != 0, office.paid) == (True, [])
    assert "--skip-totals" in error
    status, _, error = office.run(saved.getvalue(), *options, "--skip-totals")
    assert (status, office.paid) == (0, ["a 0.1 2024-02-01", "b 0.2 2024-02-01", "c 7 2024-02-01"])
    assert "row 4" in error
    status, report, _ = office.run(HEADER + "a,0.1,2024-02-01\nSum,9,2024-02-01", "--keep-totals")
    assert (status, report["counts"], len(office.paid)) == (0, {"completed": 2}, 4)
