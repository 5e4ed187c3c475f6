"""`casework tokens`."""

from typing import Annotated, Any

import typer

from casework.access.records import Token
from casework.cli import group, options
from casework.cli.commands import Invocation, command
from casework.cli.options import After, Limit, Roles
from casework.codec import values
from casework.errors import NotFound
from casework.tasks.records import Actor

commands = group("tokens")


@command(commands, creates=True)
async def create(
    cli: Invocation,
    actor: Annotated[str, typer.Option(metavar="NAME", help="The person or system it is for.")],
    roles: Roles = None,
    scopes: Annotated[
        list[str] | None,
        typer.Option(
            "--scope",
            metavar="NAME",
            help="read, start, decide, operate, author, erase or secret. Repeat it. Else the first"
            " three.",
        ),
    ] = None,
    expires_at: Annotated[Any, options.when("When it ends. Else never.")] = None,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    person = Actor(actor, roles or ())
    token = await cli.app.tokens.create(person, scopes=scopes or None, expires_at=expires_at)
    cli.out.answer(str(token.secret), {**_record(token), "secret": token.secret})


@command(commands, "list")
async def list_tokens(cli: Invocation, limit: Limit = 100, after: After = None) -> None:
    """List tokens, oldest first, without their secrets.

    A pipe gets the id, actor, roles, scopes, expiry and time of revocation.
    """
    page = await cli.app.tokens.list(limit=limit, after=after)
    if cli.out.as_json:
        cli.out.json({"items": [_record(token) for token in page], "next": page.next})
        return
    cli.out.page(
        page,
        {
            "id": lambda token: token.id,
            "actor": lambda token: token.actor.name,
            "roles": lambda token: ",".join(token.actor.roles),
            "scopes": lambda token: ",".join(token.scopes),
            "expires": lambda token: token.expires_at,
            "revoked": lambda token: token.revoked_at,
        },
        empty="No tokens. Make one with: casework tokens create --actor NAME",
    )


@command(commands)
async def revoke(
    cli: Invocation,
    id: Annotated[
        str, typer.Argument(metavar="ID", help="The token's id, as listed, or the token itself.")
    ],
) -> None:
    """Refuse a token from now on."""
    leaked = await cli.app.tokens.authenticate(id)
    if leaked is None and id.strip().startswith("cw_"):  # which an error must not quote
        raise NotFound("this token is unknown, has expired or was revoked already", what="token")
    app = cli.app.for_tenant(leaked.tenant) if leaked else cli.app
    token = await app.tokens.revoke(leaked.id if leaked else id)
    cli.out.answer(f"revoked {token.id}", _record(token))


def _record(token: Token) -> dict[str, object]:
    return {name: value for name, value in values.fields(token).items() if name != "secret"}
