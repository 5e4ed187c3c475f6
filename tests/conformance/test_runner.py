import asyncio
import json
import signal
import subprocess
import sys

import pytest

from casework import App, Invalid
from casework.cases.service import Cases
from casework.cli import main
from casework.db.schema import FORMAT
from casework.testing import conformance

from support import PATIENCE, sql, until
from support.snapshots import every_row

STALE, FINDING = "cases.a_stale_state_write_is_refused", "cases.finding_only_looks"


@pytest.fixture
def hanging(monkeypatch):
    """Makes a state write hang, and is set once one does."""
    reached = asyncio.Event()

    async def hang(*_, **__):
        reached.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(Cases, "put_state", hang)
    return reached


async def test_a_check_whose_set_up_fails_is_a_failure(sqlite_db):
    report = await conformance.run(sqlite_db, connect=lambda: 1 / 0, only=["cases"])
    assert not report
    assert report.failures == report.results
    assert "ZeroDivisionError" in report.failures[0].problem


async def test_a_check_that_hangs_is_a_failure_and_the_next_one_runs(sqlite_db, hanging):
    racing = "cases.one_of_racing_state_writes_wins"
    report = await conformance.run(sqlite_db, only=[STALE, racing], timeout=0.2)
    assert [each.problem for each in report.results] == ["it did not finish within 0.2 seconds"] * 2
    assert list(every_row(sqlite_db)) == ["casework_format"]


async def test_cancelling_removes_the_tenants_even_from_a_table_added_later(db, hanging):
    await conformance.run(db, only=[FINDING])
    sql(db, "CREATE TABLE later (tenant TEXT)")
    running = asyncio.create_task(conformance.run(db, only=[STALE]))
    await hanging.wait()
    sql(db, "INSERT INTO later SELECT tenant FROM cases UNION SELECT 'default'")
    while running.cancel():  # again and again, also during the clean-up
        await asyncio.sleep(0)
    assert running.cancelled()
    assert every_row(db) == {"casework_format": [(FORMAT,)], "later": [("default",)]}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
async def test_a_signal_leaves_no_row_behind(sqlite_db, number):
    await conformance.run(sqlite_db, only=[FINDING])
    command = [sys.executable, "-m", "casework", "conformance", sqlite_db, "--only", "events"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        await until(lambda: sql(sqlite_db, "SELECT 1 FROM workers"))
        process.send_signal(number)
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode != 0
    assert b"Traceback" not in errors
    assert list(every_row(sqlite_db)) == ["casework_format"]


async def test_an_app_with_workflows_of_its_own_gets_no_worker(sqlite_db):
    def connect():
        app = App(sqlite_db)

        @app.workflow
        async def pay(ctx): ...

        return app

    only = ["journal.tampering_breaks_the_chain"]
    [failure] = (await conformance.run(sqlite_db, connect=connect, only=only)).failures
    assert "no workflows" in failure.problem


async def test_an_unknown_name_is_refused_rather_than_passed(sqlite_db):
    with pytest.raises(Invalid, match="'case' is neither"):
        await conformance.run(sqlite_db, only=["case"])


def test_the_command_gives_each_failure_with_its_cost_and_exits_with_1(
    sqlite_db, monkeypatch, capsys
):
    monkeypatch.setattr(Cases, "put_state", lambda *_, **__: asyncio.sleep(0, 7))
    command = ["conformance", sqlite_db, "--only", STALE, "--only", FINDING]
    assert main(command) == 1
    assert capsys.readouterr().out.splitlines() == [
        f"ok      {FINDING}",
        f"FAILED  {STALE}",
        "        the new version: expected 1, got 7",
        "        Cost: a writer retries for ever, or overwrites what it never saw.",
        "2 checks: 1 passed, 1 failed",
    ]
    assert main([*command, "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert (printed["checks"], printed["passed"], printed["failed"]) == (2, 1, 1)
    assert printed["results"][1]["name"] == STALE


def test_a_database_that_cannot_be_opened_is_one_error(tmp_path, capsys):
    assert main(["conformance", str(tmp_path / "missing" / "x.db")]) == 1
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
