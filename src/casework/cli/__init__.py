"""The `casework` command. It loads only the module of the command that is named."""

import io
import sys
from collections.abc import Container, Sequence
from importlib import import_module
from typing import Annotated

import typer

from casework.errors import CaseworkError

#: Each command or group, its summary, and its module, followed by any that add commands to it.
_MENU = {
    "demo": ("Kill a worker in mid-payment, and see nothing paid twice.", "demo"),
    "worker": ("Run an app's workflows until stopped.", "worker"),
    "serve": ("Serve the HTTP API and the console, with a worker.", "serve"),
    "mcp": ("Serve an assistant over MCP.", "mcp"),
    "start": ("Start a run and print its id.", "start"),
    "batch": ("Run a workflow once for each row of a file.", "batch"),
    "conformance": ("Check that a database keeps casework's promises.", "conformance"),
    "erase": ("Erase all that is stored about a subject.", "erasure"),
    "runs": ("Look at runs and steer them.", "runs graphs"),
    "schedules": ("List, pause and trigger schedules.", "schedules"),
    "events": ("Send events, and look after unclaimed ones.", "events"),
    "inbox": ("Free the id of a request whose handler has died.", "inbox"),
    "feed": ("Read a tenant's changes, in one order.", "feed"),
    "cases": ("Open, look at and close cases.", "cases"),
    "deadlines": ("Set and meet deadlines, and account for breaches.", "deadlines"),
    "tasks": ("See and decide what runs ask of people.", "tasks"),
    "memory": ("Write, find and forget what agents remember.", "memory"),
    "graphs": ("Author and publish graph workflows.", "graphs"),
    "tokens": ("Make and revoke tokens for the API and the console.", "tokens"),
    "db": ("Back up, move, examine and prune the database.", "db"),
}


def group(name: str, summary: str | None = None) -> typer.Typer:
    """A group of commands, which prints its help when none is named."""
    return typer.Typer(
        name=name,
        help=summary or _MENU[name][0],
        callback=_help_unless_invoked,
        invoke_without_command=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )


def _help_unless_invoked(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())


def program(wanted: Container[str] = _MENU) -> typer.Typer:
    """Loads the `wanted` commands, and only lists the others, so that it starts quickly."""
    top = group("casework", "Workflows that survive crashes and never pay twice.")
    top.callback(invoke_without_command=True)(_before_any_command)
    for name, (summary, modules) in _MENU.items():
        if name not in wanted:
            top.command(name, help=summary)(lambda: None)
            continue
        module, *_ = [import_module(f"casework.cli.{each}") for each in modules.split()]
        if function := getattr(module, name, None):
            from casework.cli.commands import command

            command(top, creates=name != "erase")(function)
        else:
            top.add_typer(module.commands)
    return top


def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print("casework", metadata.version("casework"))
        raise typer.Exit
    _help_unless_invoked(context)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Line by line, so that a closed pipe is met inside the command, where typer handles it.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        return (
            program([word for word in words if not word.startswith("-")][:1])(
                words, prog_name="casework", standalone_mode=False
            )
            or 0
        )
    except typer.TyperException as mistake:
        context = getattr(mistake, "ctx", None)
        path = context.command_path if context else "casework"
        _complain(f"{mistake.format_message()} (see {path} --help)")
        return mistake.exit_code
    except (CaseworkError, OSError) as error:
        _complain(str(error))
        return 1


def _complain(problem: str) -> None:
    from casework.cli.output import note

    note(f"error: {problem}")
