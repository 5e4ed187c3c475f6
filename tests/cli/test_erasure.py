import io
import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from casework import App

from support import PATIENCE, connect, reaches

on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
async def app(db, monkeypatch):
    """With a memory each of ann and bob. The commands' input is no terminal."""
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    async with App(db) as app:
        for subject in ("ann", "bob"):
            content = f"{subject} likes tea"
            await app.memory.remember(content, subject=subject, purpose="care", id=subject[0])
        yield app


@pytest.fixture
def asked(db):
    """Runs `erase ann` with a terminal for its input, and replies once it has asked."""

    def run(reply):
        keyboard, terminal = pty.openpty()
        command = [sys.executable, "-m", "casework", "erase", "ann", "--json", "--db", db]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, stdin=terminal, **pipes) as process:
            question = b""
            while not question.endswith(b"[y/N] "):
                more = process.stderr.read1()
                assert more, question
                question += more
            if reply is signal.SIGINT:
                process.send_signal(reply)
            os.write(keyboard, b"y\n" if reply is signal.SIGINT else reply)
            out, err = process.communicate(timeout=PATIENCE)
        os.close(keyboard)
        os.close(terminal)
        assert b"Traceback" not in err
        return process.returncode, question.decode(), out

    return run


async def test_it_shows_what_will_go_and_erases_on_a_yes(app, asked):
    status, question, out = asked(b"Yes\n")
    assert question == "memory\ta\tv1\nErase it for good? [y/N] "
    assert (status, json.loads(out)["memories"]) == (0, {"a": [1]})
    assert [await app.memory.ids(subject) for subject in ("ann", "bob")] == [[], ["b"]]


@on_sqlite
@pytest.mark.parametrize(("reply", "status"), [(b"\n", 1), (b"\x04", 1), (signal.SIGINT, 130)])
async def test_anything_but_a_yes_erases_nothing(app, asked, reply, status):
    assert asked(reply)[::2] == (status, b"")
    assert await app.memory.ids("ann") == ["a"]


@pytest.mark.parametrize("command", [("erase", "ann"), ("memory", "forget", "a")])
async def test_without_a_terminal_it_lists_but_does_not_erase_unless_told_to(cli, app, command):
    assert "add --yes" in (await cli(*command)).error
    assert (await cli(*command, "--dry-run", "--yes")).rows == [["memory", "a", "v1"]]
    assert (await cli(*command, "--dry-run", "--json")).json["memories"] == {"a": [1]}
    assert await app.memory.ids("ann") == ["a"]
    assert not await app.erasures.list()


async def test_an_empty_subject_is_refused(cli, app):
    for subject in ("", " "):
        assert "subject is blank" in (await cli("erase", subject, "--yes")).error
    assert not await app.erasures.list()


async def test_an_unknown_subject_is_said_to_have_nothing(cli):
    done = await cli("erase", "anne", "--yes")
    assert (done.status, done.err) == (0, "There is nothing to erase.\n")


async def test_people_get_a_short_list_and_pipes_all_of_it(cli, app):
    for n in range(12):
        await app.memory.remember(n, subject="ann", purpose="care")
    assert "and 3 more" in (await cli("erase", "ann", "--dry-run", terminal=True)).text
    assert len((await cli("erase", "ann", "--dry-run")).rows) == 13


async def test_a_live_run_prevents_it_and_is_pending_until_it_has_ended(cli, app):
    @app.workflow
    async def listen(ctx):
        await ctx.wait_for("goods")

    async with app.worker():
        run = await app.start(listen, subject="ann")
        await reaches(app, run, "waiting")
    assert "add --cancel-live" in (await cli("erase", "ann", "--yes")).error
    assert await app.memory.ids("ann") == ["a"]

    done = await cli("erase", "ann", "--yes", "--cancel-live")
    assert done.status == 1
    assert f"pending\t{run.id}" in done.out
    assert "stays open, since 1 run(s) have not ended" in done.err

    async with app.worker():
        await reaches(app, run, "cancelled")
    assert (await cli("erase", "ann", "--yes")).status == 0
    first = list(await app.erasures.list())[-1]
    assert (first.open, first.runs) == (False, (run.id,))


@on_sqlite
async def test_bytes_that_a_reader_keeps_in_the_files_are_owned_up_to(cli, db, shell):
    with connect(db) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM memories").fetchall()
        for _ in range(2):
            done = await cli("erase", "ann", "--yes", "--json")
            assert (done.status, json.loads(done.out)["scrubbed"]) == (1, False)
            assert "may still be in its files" in done.err
    assert (await cli("erase", "ann", "--yes")).status == 0
    # In another process: closing the file here would drop this one's locks on it.
    files = (await shell("cat casework.db* | grep -ao '... likes tea'")).text
    assert set(files.splitlines()) == {"bob likes tea"}
