"""Finding the user's app and the database."""

import pytest

from casework import App

OWN = """
from casework import App
app = App("own.db", tenant="acme")
@app.workflow
async def idle(ctx): ...
"""


async def count(db, tenant="default"):
    async with App(db, tenant=tenant) as app:
        return len(await app.runs.list())


async def test_an_app_keeps_its_own_database_and_tenant_unless_told_otherwise(
    casework, folder, db, monkeypatch
):
    (folder / "own.py").write_text(OWN)
    monkeypatch.setenv("CASEWORK_DB", db)
    assert (await casework("start", "own:app", "idle")).text
    assert (await count("own.db", "acme"), await count(db, "acme")) == (1, 0)
    assert (await casework("start", "own:app", "idle", "--db", db, "--tenant", "zeta")).text
    assert (await count("own.db", "zeta"), await count(db, "zeta")) == (0, 1)


async def test_the_variable_names_the_database_and_the_option_beats_it(
    casework, shop, db, monkeypatch
):
    run = await shop.start("listen")
    monkeypatch.setenv("CASEWORK_DB", db)
    assert run.id in (await casework("runs", "list")).text
    monkeypatch.setenv("CASEWORK_DB", "elsewhere.db")
    assert run.id in (await casework("runs", "list", "--db", db)).text


async def test_a_file_in_a_package_can_import_its_neighbours(casework, folder):
    package = folder / "src" / "firm"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "base.py").write_text(OWN)
    (package / "main.py").write_text("from .base import app")
    assert (await casework("start", "src/firm/main.py:app", "idle")).text


async def test_the_installed_command_finds_a_module_in_the_current_folder(shell):
    assert (await shell("casework start shop:app listen --json")).json["status"] == "queued"


async def test_an_app_may_print_and_run_an_event_loop_as_it_is_imported(casework, folder):
    (folder / "noisy.py").write_text(OWN + "import asyncio; print(asyncio.run(app.runs.list()))")
    assert (await casework("start", "noisy:app", "idle", "--json")).json["workflow"] == "idle"


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("shop", "", "APP must be module:attribute"),
        ("missing:app", "", "No module named 'missing'"),
        ("missing.py:app", "", "there is no file missing.py"),
        ("shop:ap", "", "try shop:app"),
        ("shop:build", "", "no App named build"),
        ("broken:app", "\n1 / 0", "broken.py, line 2"),
        ("broken.py:app", "def (", "SyntaxError"),
        ("broken:app", "raise SystemExit(0)", "SystemExit"),
        ("json.py:app", OWN, "another module is named json"),
    ],
)
async def test_an_app_that_does_not_load_is_one_line(casework, folder, name, source, cause):
    if source:
        (folder / name.partition(":")[0]).with_suffix(".py").write_text(source)
    assert cause in (await casework("worker", name)).error


@pytest.mark.parametrize("where", ["", "--db typo.db", "--db sqlite:///typo.db"])
@pytest.mark.parametrize(
    "command", ["runs list", "runs show 1", "runs cancel 1", "events dead", "events resend 1"]
)
async def test_a_mistyped_path_creates_no_database(casework, folder, command, where):
    assert "there is no database at" in (await casework(*command.split(), *where.split())).error
    assert not list(folder.glob("*.db*"))


@pytest.mark.parametrize(
    ("db", "cause"),
    [
        ("shop.py", "not a SQLite database"),
        ("no/such/folder.db", "folder does not exist"),
        (".", "is a folder"),
        ("", "needs a database file"),
        ("~no-such-user/x.db", "no-such-user"),
        ("mysql://x", "cannot open a mysql:// URL"),
    ],
)
async def test_an_unusable_database_is_one_line(casework, db, cause):
    assert cause in (await casework("events", "send", "x", "--db", db)).error
