"""The commands `hold` and `release-hold`, for each kind of thing that can be held."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from casework.app import App
from casework.cli.commands import Invocation, command
from casework.cli.options import By, Reason

Id = Annotated[str, typer.Argument(metavar="ID", help="Its id.")]
Why = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]


def register(commands: typer.Typer, thing: str, part: Callable[[App], Any]) -> None:
    async def hold(cli: Invocation, id: Id, reason: Why, by: By = None) -> None:
        """Place a legal hold on a {thing}.

        It blocks every way of erasing it. Prints held or already_held.
        """
        changed = await part(cli.app).hold(id, by=by, reason=reason)
        cli.out.answer("held" if changed else "already_held", {"changed": changed})

    async def release_hold(cli: Invocation, id: Id, by: By = None, reason: Reason = None) -> None:
        """Lift the legal hold on a {thing}.

        Prints released or not_held.
        """
        changed = await part(cli.app).release_hold(id, by=by, reason=reason)
        cli.out.answer("released" if changed else "not_held", {"changed": changed})

    for body in (hold, release_hold):
        body.__doc__ = (body.__doc__ or "").format(thing=thing)
        command(commands)(body)
