"""The `casework` command. Each group of commands has a module, and is added to the program here."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from casework.cli import (
    batch,
    cases,
    conformance,
    db,
    deadlines,
    demo,
    erasure,
    events,
    feed,
    graphs,
    mcp,
    memory,
    run_limits,  # noqa: F401 - it adds to `runs`
    runs,
    serve,
    start,
    tasks,
    tokens,
    worker,
)
from casework.cli.commands import command, group, help_unless_invoked
from casework.cli.output import note
from casework.errors import CaseworkError

program = group("casework", "Workflows that survive crashes and never pay twice.")
command(program, creates=True)(demo.demo)
command(program, creates=True)(worker.worker)
command(program, creates=True)(serve.serve)
command(program, creates=True)(mcp.mcp)
command(program, creates=True)(start.start)
command(program, creates=True)(batch.batch)
command(program, creates=True)(conformance.conformance)
command(program)(erasure.erase)
program.add_typer(runs.commands)
program.add_typer(events.commands)
program.add_typer(feed.commands)
program.add_typer(cases.commands)
program.add_typer(deadlines.commands)
program.add_typer(tasks.commands)
program.add_typer(memory.commands)
program.add_typer(graphs.commands)
program.add_typer(tokens.commands)
program.add_typer(db.commands)


@program.callback(invoke_without_command=True)
def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print("casework", metadata.version("casework"))
        raise typer.Exit
    help_unless_invoked(context)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Line by line, so that a closed pipe is met inside the command, where typer handles it.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        return program(arguments, prog_name="casework", standalone_mode=False) or 0
    except typer.TyperException as mistake:
        context = getattr(mistake, "ctx", None)
        path = context.command_path if context else "casework"
        note(f"error: {mistake.format_message()} (see {path} --help)")
        return mistake.exit_code
    except (CaseworkError, OSError) as error:
        note(f"error: {error}")
        return 1
