import asyncio
import re
import sys
from asyncio.subprocess import PIPE, STDOUT

import pytest

from casework.cli import main

from support.browsing import Browser


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_the_demo_serves_a_full_console_and_takes_its_data_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "casework", "demo", "--serve", "--port", "0"]
    demo = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=STDOUT, cwd=tmp_path)
    try:
        said = ""
        while not (address := re.search(r"(http://127\.0\.0\.1:\d+)/console", said)):
            line = await demo.stdout.readline()
            assert line, said
            said += line.decode()
        assert "Paid twice: 0" in said
        browser = Browser(None, origin=address[1])
        async with browser.client:
            text = (await browser.log_in(re.search(r"cw_\w+", said)[0])).text
            assert (
                "1 Runs to repair 1 Failed runs 1 Breaches 3 Tasks for you 2 Stalled runs 1 Dead"
                in text
            )
            for search, shown in [
                ("lamp", "Conversation"),
                ("A-5502", "Progress"),
                ("INV-4", "by demo"),
            ]:
                [run] = [
                    a for a in (await browser.open("/runs", search=search)).links if "/runs/" in a
                ]
                assert shown in (await browser.open(run)).text
    finally:
        demo.terminate()
        await demo.communicate()
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])


def test_without_the_server_extra_it_says_so_before_it_begins(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "casework.console", None)
    assert main(["demo", "--serve"]) == 1
    out, err = capsys.readouterr()
    assert (out, "pip install 'casework[server]'" in err) == ("", True)
