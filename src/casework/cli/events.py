"""`casework events`."""

from typing import Annotated, Any

import typer

from casework.cli import group, options
from casework.cli.commands import Invocation, command
from casework.cli.options import After, Keys, Limit

commands = group("events")

Source = Annotated[
    str, typer.Option(metavar="NAME", help="The sender. With the id, it identifies the event.")
]
KeepFor = Annotated[
    float,
    options.duration("How long it waits for a run before it is a dead letter."),
]
_THIRTY_DAYS: Any = "30d"  # read like a typed value, and shown so in the help


@command(commands, creates=True)
async def send(
    cli: Invocation,
    kind: Annotated[str, typer.Argument(metavar="KIND", help="Such as goods.received.")],
    keys: Keys = None,
    payload: Annotated[Any, options.json_value("The event's content.")] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Makes it safe to send again.")
    ] = None,
    source: Source = "app",
    to: Annotated[
        str | None, typer.Option(metavar="RUN", help="Only this run may have it.")
    ] = None,
    broadcast: Annotated[
        bool, typer.Option("--broadcast", help="Give it to every run that waits for it.")
    ] = False,
    keep_for: KeepFor = _THIRTY_DAYS,
    subject: options.Subject = None,
) -> None:
    """Send an event to the oldest run that waits for it.

    Prints delivered, buffered, duplicate or not_waiting.
    """
    outcome = await cli.app.events.send(
        kind,
        options.pairs(keys),
        payload,
        id=id,
        source=source,
        to=to,
        broadcast=broadcast,
        keep_for=keep_for,
        subject=subject,
    )
    cli.out.answer(outcome, {"outcome": outcome})


@command(commands)
async def dead(cli: Invocation, limit: Limit = 100, after: After = None) -> None:
    """List the events that no run claimed in time.

    A pipe gets the id, source, kind, keys, time of expiry, and reason. --json adds the payload.
    """
    cli.out.page(
        await cli.app.events.dead(limit=limit, after=after),
        {
            "id": lambda letter: letter.id,
            "source": lambda letter: letter.source,
            "kind": lambda letter: letter.kind,
            "keys": lambda letter: " ".join(map("=".join, letter.keys)),
            "expired": lambda letter: letter.expired_at,
            "reason": lambda letter: letter.reason,
        },
        empty="No dead letters.",
    )


@command(commands)
async def resend(
    cli: Invocation,
    id: Annotated[str, typer.Argument(metavar="ID", help="The event's id.")],
    source: Source = "app",
    keep_for: KeepFor = _THIRTY_DAYS,
) -> None:
    """Offer a dead letter again.

    Prints what send prints. For an event that is not dead, that is duplicate.
    """
    outcome = await cli.app.events.resend(id, source=source, keep_for=keep_for)
    cli.out.answer(outcome, {"outcome": outcome})
