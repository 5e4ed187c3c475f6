import asyncio
import importlib
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from casework.cli import main

from support import reaches


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def text(self):
        assert self.status == 0, self.err
        return self.out

    @property
    def json(self):
        return json.loads(self.text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    @property
    def rows(self):
        return [line.split("\t") for line in self.text.splitlines()]

    @property
    def error(self):
        """The one line of a command that failed and printed nothing else."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        return line


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with shop.py in it. What is imported from there is forgotten after."""
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("CASEWORK_DB", raising=False)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")  # so that any escape code in the output is a user's
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def casework():
    """Runs a command in this process, while the test's own worker carries on."""

    def run(arguments, terminal):
        out, err = Terminal() if terminal else io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            return Outcome(main(list(map(str, arguments))), out.getvalue(), err.getvalue())

    return lambda *arguments, terminal=False: asyncio.to_thread(run, arguments, terminal)


@pytest.fixture
def cli(casework, db):
    """Runs a command on the test's database."""
    return lambda *arguments, **options: casework(*arguments, "--db", db, **options)


@pytest.fixture
def shell():
    """Runs a line in bash, where `casework` is the installed command."""

    def run(line):
        done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return lambda line: asyncio.to_thread(run, line)


@pytest.fixture
async def shop(db):
    async with importlib.import_module("shop").build(db) as app:
        yield app


@pytest.fixture
async def worker(shop):
    async with shop.worker():
        yield


@pytest.fixture
async def doubted(shop, worker):
    """A run whose third call, the effect `pay`, is in doubt."""
    run = await shop.start("settle", "INV-7", key="INV-7", by="alice")
    return await reaches(shop, run, "needs_repair")
