"""`casework feed`."""

from typing import Annotated, Any

import typer

from casework.cli import group
from casework.cli.commands import Invocation, command
from casework.cli.options import Limit
from casework.cli.output import inline, note, shown
from casework.codec import values
from casework.feed.records import Change, Checkpoint

commands = group("feed")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The checkpoint's name.")]
Kinds = Annotated[
    list[str] | None,
    typer.Option("--kind", metavar="KIND", help="Only this kind, such as run.failed. Repeat it."),
]


def _row(change: Change) -> list[Any]:
    return [change.position, change.at, change.kind, change.id]


@command(commands)
async def read(
    cli: Invocation,
    after: Annotated[int, typer.Option(metavar="N", help="Go on after this position.")] = 0,
    kinds: Kinds = None,
    limit: Limit = 100,
) -> None:
    """List the next changes.

    A pipe gets the position, time, kind and id.
    """
    changes = await cli.app.feed.read(after=after, kinds=kinds or (), limit=limit)
    if cli.out.as_json:
        cli.out.json(changes)
        return
    if changes:
        cli.out.table(map(_row, changes), header=["position", "time", "kind", "id"])
    elif cli.out.for_people:
        cli.out.text("No changes.")
    if len(changes) == limit:
        note(f"There may be more: add --after {changes.cursor}")


@command(commands)
async def follow(cli: Invocation, name: Name, kinds: Kinds = None) -> None:
    """Print every change from a checkpoint on, until stopped.

    The checkpoint passes a change once it is printed. Lines are as a pipe gets them from read;
    with --json, each line is one object.
    """
    async for change in cli.app.feed.follow(name, kinds=kinds or ()):
        line = inline(change) if cli.out.as_json else "\t".join(map(shown, _row(change)))
        print(line, flush=True)


@command(commands)
async def checkpoint(cli: Invocation, name: Name) -> None:
    """Show how far a named reader has got."""
    _report(cli, await cli.app.feed.checkpoint(name))


@command(commands)
async def save(
    cli: Invocation,
    name: Name,
    position: Annotated[int, typer.Argument(metavar="POSITION", help="Of the last change read.")],
    version: Annotated[int, typer.Option(metavar="N", help="The version that you read.")],
) -> None:
    """Move a checkpoint forward."""
    _report(cli, await cli.app.feed.save(name, position, version=version))


def _report(cli: Invocation, found: Checkpoint) -> None:
    if cli.out.as_json:
        cli.out.json(found)
    else:
        cli.out.facts(values.fields(found))
