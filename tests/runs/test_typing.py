import re
import subprocess
import sys

import pytest

PROGRAM = """
from dataclasses import dataclass

from casework import App, Context, Landed, NotLanded

app = App()

@dataclass
class Invoice: ...
@dataclass
class Receipt: ...

async def find(invoice: Invoice) -> Landed[Receipt] | NotLanded: return Landed(Receipt())

@app.effect
async def pay(invoice: Invoice) -> Receipt: return Receipt()
@app.effect(check=find, fails_on=KeyError, timeout=30)
async def pay_checked(invoice: Invoice) -> Receipt: return Receipt()
@app.effect
def pay_plain(invoice: Invoice) -> Receipt: return Receipt()
@app.effect(idempotent=True)
def pay_plain_again(invoice: Invoice) -> Receipt: return Receipt()
@app.step
async def read(path: str) -> Invoice: return Invoice()
@app.step(retries=3)
def read_plain(path: str) -> Invoice: return Invoice()

@app.workflow(name="counting")
async def count(ctx: Context) -> int: return 1

@app.workflow
async def settle(ctx: Context, invoice: Invoice) -> Receipt:
    reveal_type(await pay(invoice))  # Receipt
    reveal_type(await pay_checked(invoice))  # Receipt
    reveal_type(await pay_plain(invoice))  # Receipt
    reveal_type(await pay_plain_again(invoice=invoice))  # Receipt
    reveal_type(await read("a"))  # Invoice
    reveal_type(await read_plain("a"))  # Invoice
    reveal_type(await ctx.child(count))  # int
    reveal_type((await ctx.wait_for("paid", payload=Receipt)).payload)  # Receipt
    reveal_type((await ctx.wait_for("paid", payload=list[Receipt])).payload)  # list[Receipt]
    reveal_type((await ctx.wait_for("paid")).payload)  # Any
    await pay("INV-7")  # error
    await pay_plain_again()  # error
    return Receipt()

@app.workflow
async def parent(ctx: Context) -> None:
    reveal_type(await ctx.child(settle, Invoice()))  # Receipt
    await ctx.child(settle, "INV-7")  # error

async def main() -> None:
    reveal_type(await (await app.start(settle, Invoice())).result())  # Receipt
    reveal_type(await (await app.start(count)).result(timeout=5))  # int
    reveal_type(await (await app.start("settle", {})).result())  # Any
    await app.start(settle, "INV-7")  # error
    await app.start(settle)  # error
"""


@pytest.mark.slow
def test_strict_mypy_knows_results_and_catches_wrong_arguments(tmp_path):
    (tmp_path / "billing.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "billing.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    said = re.findall(r'billing.py:(\d+): (?:note: Revealed type is "(.*)"|error)', done.stdout)
    found = {int(line): re.sub(r"\w+\.", "", revealed) or "error" for line, revealed in said}
    expected = {
        number: line.partition("  # ")[2]
        for number, line in enumerate(PROGRAM.splitlines(), 1)
        if "  # " in line
    }
    assert found == expected, done.stdout + done.stderr
