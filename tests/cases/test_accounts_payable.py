import os
import runpy
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

from casework.testing import harness

from support import PATIENCE, ROOT
from support.matters import BOSS, DAY

EXAMPLE = ROOT / "examples" / "accounts_payable.py"


async def test_the_invoice_makes_one_case_and_one_payment_however_often_it_comes(app, db, tmp_path):
    for first in ("new", "known"):
        done = subprocess.run(
            [sys.executable, EXAMPLE],
            cwd=tmp_path,
            env=os.environ | {"CASEWORK_DB": db},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.stdout.splitlines() == [
            f"INV-7 came by email: {first}",
            "INV-7 came by post: known",
            "alice entered it, and so cannot approve it",
            "INV-7 was approved by bob",
            "payments made: 1",
        ], done.stderr
    [case] = await app.cases.list()
    assert (case.status, len(case.runs)) == ("closed", 1)
    assert (await app.deadlines.get(case.id, "approval")).state == "met"


async def test_a_late_approval_is_a_breach_and_a_crash_pays_nothing_twice(
    db, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    app, monday = example.app, datetime(2030, 4, 15, 9, tzinfo=UTC)
    async with harness(app, at=monday, db=db) as t:
        t.crash(after=example.pay)
        run = await app.start(example.settle, example.Invoice("7", "12", Decimal(5), "alice"))
        await t.advance(3 * DAY)
        assert await app.tasks.backlog() == 0
        await app.events.send("goods.received", {"order": "12"})
        await t.advance(7 * DAY)
        [task], [breach] = await app.tasks.list(actor=BOSS), await app.deadlines.breached()
        assert breach.due == datetime(2030, 4, 24, 15, tzinfo=UTC)  # after Easter, 17:00 in Berlin
        await app.tasks.decide(task.id, BOSS, approved=True)
        await t.idle()
        assert await run.result(timeout=0) == "approved by boss"
        assert list(await app.deadlines.breached()) == [breach]
    assert len(example.bank.read_text().splitlines()) == 1
