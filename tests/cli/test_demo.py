import json
import os
import signal
import subprocess

import pytest

from casework.cli import main
from casework.demo import story
from casework.demo.bank import Bank

from support import PATIENCE, until

pytestmark = pytest.mark.slow


@pytest.fixture
def temporary(folder, monkeypatch):
    """Where the demo makes its folder."""
    temporary = folder / "temporary"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    return temporary


async def test_the_demo_pays_each_invoice_once_and_leaves_nothing_behind(shell, folder, temporary):
    done = await shell("CASEWORK_DB=$PWD/mine.db casework demo </dev/null")
    text = " ".join(done.text.split())
    crash, restart, ledger = text.replace("The bank's own ledger", "Restart").split("Restart")
    assert "INV-3 transfer paid 18,400.00 running sent, no answer" in crash
    assert "INV-4 cheque paid 3,200.00 running sent, no answer" in crash
    for expected in ["by check", "needs_repair", "casework runs repair", "by repair"]:
        assert expected in restart
    assert [ledger.count(f"INV-{number}") for number in range(1, 7)] == [1] * 6
    assert "total 24,112.75 6 payments for 6 invoices. Paid twice: 0. Unpaid: 0." in ledger
    assert done.err == ""
    assert not [*folder.glob("*.db*"), *temporary.iterdir()]


def test_the_demo_fails_when_the_ledger_holds_an_invoice_twice(monkeypatch, capsys):
    class BankWithAnExtraBooking(Bank):
        def __init__(self, folder):
            super().__init__(folder)
            (folder / "ledger.csv").write_text("R-1,INV-6,Caterer,cheque,1000000,\n")

    monkeypatch.setattr(story, "Bank", BankWithAnExtraBooking)
    assert main(["demo", "--json"]) == 1
    out, err = capsys.readouterr()
    audit = json.loads(out)
    assert (audit["paid_twice"], audit["unpaid"], audit["total"]) == (["INV-6"], [], "1024112.75")
    assert err == "error: the bank's ledger does not hold each invoice once: see INV-6\n"


def test_an_invoice_that_the_ledger_lacks_counts_as_unpaid():
    assert story.Audit.of([]).unpaid == [f"INV-{number}" for number in range(1, 7)]


async def test_a_demo_that_is_stopped_takes_its_worker_and_folder_with_it(temporary):
    process = subprocess.Popen(["casework", "demo"], stdout=subprocess.DEVNULL, process_group=0)
    await until(lambda: list(temporary.glob("*/processes.log")))
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM
    assert not list(temporary.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
