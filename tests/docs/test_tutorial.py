"""Follows the tutorial from its first page to its last, as a reader with two terminals would."""

import asyncio
import doctest
import os
import pty
import re
import signal
import subprocess
import sysconfig
from contextlib import suppress

import pytest

from support import PATIENCE, ROOT, until

PAGES = sorted((ROOT / "docs" / "tutorial").glob("[0-9]*.md"))
PART = re.compile(r"^## (?P<heading>[^\n]+)|^```(?P<kind>[^\n]+)\n(?P<text>.*?)^```", re.M | re.S)


class Reader:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "second-terminal.log"
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.environment = os.environ | {"PATH": path, "TERM": "dumb", "COLUMNS": "100"}
        self.environment.pop("CASEWORK_DB", None)
        self.second, self.printed = None, ""

    def type(self, command):
        """Runs it on a terminal, and keeps the variables that it sets."""
        script = f"set -a; {command}; status=$?; env -0 > .variables; exit $status"
        screen, terminal = pty.openpty()
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
        )
        os.close(terminal)
        output = b""
        with suppress(OSError):  # how Linux says that the terminal was closed
            while chunk := os.read(screen, 4096):
                output += chunk
        os.close(screen)
        self.printed, status = output.decode().replace("\r\n", "\n"), shell.wait()
        variables = (self.folder / ".variables").read_text().split("\0")[:-1]
        self.environment = dict(each.split("=", 1) for each in variables)
        return status

    async def follow(self, session):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.M):

            async def matches(command=command, shown=shown):
                status = await asyncio.to_thread(self.type, command)
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                # A line of dots may stand for nothing, as a progress bar does on a quick machine.
                wanted = re.sub(r"^\.\.\.\n", "...", shown, flags=re.M)
                same = doctest.OutputChecker().check_output(wanted, self.printed, flags)
                return same and bool(status) == ("error: " in shown)

            # A reader is slower than a worker. Only looking is repeated.
            with suppress(AssertionError):
                if await (until(matches) if "runs show" in command else matches()):
                    continue
            pytest.fail(f"$ {command}\n{self.printed}")

    async def start_second(self, commands):
        self.stop_second()
        commands = re.sub(r"^(casework serve .*)", r"\1 --port 0", commands, flags=re.M)
        with self.log.open("wb") as log:
            self.second = subprocess.Popen(
                ["bash", "-c", re.sub(r"^casework", "exec casework", commands, flags=re.M)],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )
        await until(self.log.read_text)

    def stop_second(self):
        if self.second and self.second.poll() is None:
            self.second.send_signal(signal.SIGINT)
            assert self.second.wait(PATIENCE) == 0, self.log.read_text()

    async def see_the_worker_killed(self):
        assert await asyncio.to_thread(self.second.wait, PATIENCE) == -signal.SIGKILL

    async def stop_the_server(self):
        self.stop_second()

    async def approve(self):
        from support import chromium

        address = await until(lambda: re.search(r"http://[\d.:]+", self.log.read_text()))
        async with chromium.launched() as browser:
            page = await browser.new_page()
            await chromium.log_in(page, f"{address[0]}/console", self.printed.split()[0])
            await page.get_by_role("link", name="Approve pay?").first.click()
            await page.get_by_text("BIG-1").first.wait_for()
            await page.get_by_role("button", name="Approve").click()
            await page.get_by_text("Approved.").wait_for()
            await page.get_by_role("link", name="Runs").first.click()
            await page.get_by_role("link", name="A-2").first.click()
            await page.get_by_text("It is in the ledger").first.wait_for()


@pytest.mark.slow
@pytest.mark.no_tables
async def test_the_tutorial_works_from_first_line_to_last(
    tmp_path, postgres_db, chromium_installed
):
    reader = Reader(tmp_path)
    in_prose = {
        "Start the worker again": reader.see_the_worker_killed,
        "Recover with no person": reader.see_the_worker_killed,
        "Approve it in the console": reader.approve,
        "Move the store": reader.stop_the_server,
    }
    tutorial = "".join(page.read_text("utf-8") for page in PAGES)
    try:
        for part in PART.finditer(tutorial.replace("postgresql:///refunds", f"'{postgres_db}'")):
            kind, text = part["kind"], part["text"]
            if part["heading"]:
                if action := in_prose.pop(part["heading"], None):
                    await action()
            elif file := re.match(r'python title="(.+?)"', kind):
                (tmp_path / file[1]).write_text(text, "utf-8")
            elif kind == 'sh title="Second terminal"':
                await reader.start_second(text)
            elif kind == "console":
                await reader.follow(text)
            else:
                assert text == "createdb refunds\n", "this block is not run"
        reader.stop_second()
    finally:
        if reader.second:
            reader.second.kill()
            reader.second.wait()
    assert not in_prose
    paid = [line.split()[0] for line in (tmp_path / "ledger.txt").read_text().splitlines()]
    assert paid == ["A-1", "A-2", "A-3", "BIG-1", "A-4"]
