import json
import re
import shutil
import subprocess
import sys

import pytest

from casework import App

from support import ROOT, is_postgres, until
from support.processes import Processes

pytestmark = pytest.mark.slow

MISTAKES = """\
import api
from insurer import workflows
from payments import Payout, assess, transfer
from sqlalchemy.ext.asyncio import AsyncSession


async def calls(session: AsyncSession) -> None:
    cents: int = await assess(1)
    await assess("1")  # wrong
    reference: str = await transfer(1, "acct_1", cents)
    await transfer(1, 2, cents)  # wrong
    await api.book(1, reference)
    await api.book("1", reference)  # wrong
    await api.book(session, 1, reference)  # wrong
    await workflows.book(1, reference)
    await workflows.book(1, cents)  # wrong
    await api.claims.start(session, api.pay_claim, Payout(1, "acct_1", 1))
    await api.claims.start(session, api.pay_claim, Payout(1, "acct_1", 1), key=7)  # wrong
    workflows.claims.start(workflows.pay_claim, Payout(1, "acct_1", 1))
    workflows.claims.start(workflows.pay_claim, "claim 1")  # wrong
"""
WRONG = {("mistakes.py", n) for n, line in enumerate(MISTAKES.splitlines(), 1) if "# wrong" in line}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "examples" / "claims", tmp_path / "claims")


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


async def test_the_examples_pass_their_own_tests(db, shop_db, folder):
    chosen = {"TEST_CLAIMS_DB": shop_db.replace("://", "+asyncpg://")} if is_postgres(db) else {}
    with Processes(folder, db) as processes:
        arguments = ["-m", "pytest", "-q", "-p", "anyio"]
        tests = processes.python(*arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **chosen)
        assert await tests.exit_code(300) == 0, tests.output
        assert "7 passed" in tests.output


async def test_manage_py_runs_commands_and_a_worker_for_the_projects_app(sqlite_db, folder):
    async with App(sqlite_db) as app:
        with Processes(folder, sqlite_db) as processes:
            settings = {"CLAIMS_DB": "sqlite:///insurer.db", "STRIPE_API": "unused"}
            payout = json.dumps({"claim": 1, "account": "acct_1", "cents": 1})
            for words in (["migrate"], ["casework", "start", "pay_claim", "--input", payout]):
                command = processes.python("manage.py", *words, **settings)
                assert await command.exit_code(120) == 0, command.output
            processes.python("manage.py", "casework", "worker", **settings)
            [run] = (await until(lambda: app.runs.list(status="completed"), 120)).items
            assert run.progress == {"stage": "below the excess"}


@pytest.mark.parametrize("checker", ["mypy", "basedpyright"])
def test_a_type_checker_catches_each_wrong_argument_and_nothing_else(folder, checker):
    (folder / "mistakes.py").write_text(MISTAKES)
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "standard"}')
    # Reading Stripe's thousands of modules would take mypy a minute.
    (folder / "mypy.ini").write_text("[mypy]\n[mypy-stripe.*]\nfollow_imports = skip\n")
    files = ["mistakes.py", "api.py", "payments.py", "insurer/workflows.py"]
    options = ["--follow-imports=silent"] if checker == "mypy" else ["--pythonpath", sys.executable]
    said = python(folder, "-m", checker, *options, *files)
    found = re.findall(r"(\w+\.py):(\d+)(?:: |:\d+ - )error", said)
    assert {(name, int(line)) for name, line in found} == WRONG, said
