import sys
from importlib import metadata

from support import cli_reference


def test_the_reference_page_matches_the_help():
    assert cli_reference.PAGE.read_text() == cli_reference.render(), "run `make docs`"


def test_every_command_is_described_and_takes_the_shared_options():
    for context in cli_reference.commands():
        parameters = context.command.params
        assert context.command.help, context.command_path
        assert all(each.help for each in parameters), context.command_path
        assert {"--db", "--tenant", "--json"} <= {name for each in parameters for name in each.opts}


async def test_a_group_alone_lists_its_commands(casework):
    assert "demo" in (await casework()).text
    assert "repair" in (await casework("runs")).text


async def test_the_version_is_the_installed_one(casework):
    assert (await casework("--version")).text == f"casework {metadata.version('casework')}\n"


async def test_the_help_imports_nothing_that_only_commands_need(shell):
    done = await shell(f"'{sys.executable}' -X importtime -m casework --help")
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "Usage: casework" in done.text
    assert "typer" in imported
    assert not imported & {"rich", "pydantic", "psycopg", "jsonschema", "sqlite3", "casework.demo"}
