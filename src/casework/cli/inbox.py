"""`casework inbox`."""

from typing import Annotated

import typer

from casework.cli import group
from casework.cli.commands import Invocation, command

commands = group("inbox")


@command(commands)
async def release(
    cli: Invocation,
    id: Annotated[str, typer.Argument(metavar="ID", help="The id that was claimed.")],
    scope: Annotated[
        str, typer.Option(metavar="NAME", help="The scope that it was claimed in.")
    ] = "default",
) -> None:
    """Free an id that is in flight, so that its request can come again.

    Make sure first that its handler is gone, and that the work did not happen. Prints released or
    not_in_flight.
    """
    changed = await cli.app.inbox.release(id, scope=scope)
    cli.out.answer("released" if changed else "not_in_flight", {"changed": changed})
