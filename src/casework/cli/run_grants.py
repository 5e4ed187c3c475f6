"""The commands of `casework runs` for approvals given in advance."""

from typing import Annotated, Any

import typer

from casework.cli import instants, options
from casework.cli.commands import Invocation, command
from casework.cli.options import By, Reason, RunId
from casework.cli.output import inline
from casework.cli.runs import commands, report
from casework.cli.tasks import ActorName, Roles
from casework.tasks.records import Actor


@command(commands)
async def grant(
    cli: Invocation,
    id: RunId,
    effect: Annotated[str, typer.Argument(metavar="EFFECT", help="The effect's name.")],
    actor: ActorName,
    roles: Roles = None,
    uses: Annotated[
        int | None, typer.Option(metavar="N", help="How many calls it covers. The default is 1.")
    ] = None,
    unlimited: Annotated[
        bool, typer.Option("--unlimited", help="Cover any number of calls.")
    ] = False,
    expires_at: Annotated[Any, instants.when("When it ends.")] = None,
    arguments: Annotated[
        Any, options.json_value("Cover only calls that have these arguments, by name.")
    ] = None,
    reason: Reason = None,
) -> None:
    """Approve a run's next calls of an effect, and print the grant's number.

    A call that already waits in a task is not covered: decide that task.
    """
    if unlimited and uses is not None:
        raise typer.BadParameter("give either --uses or --unlimited")
    given = await cli.app.runs.grant(
        id,
        effect,
        Actor(actor, roles or ()),
        uses=1 if uses is None and not unlimited else uses,
        expires_at=expires_at,
        arguments=arguments,
        reason=reason,
    )
    cli.out.answer(str(given.id), given)


@command(commands)
async def revoke(
    cli: Invocation,
    id: RunId,
    grant: Annotated[int, typer.Argument(metavar="GRANT", help="The grant's number.")],
    by: By = None,
    reason: Reason = None,
) -> None:
    """End a grant."""
    report(cli, await cli.app.runs.revoke(id, grant, by=by, reason=reason))


@command(commands)
async def grants(cli: Invocation, id: RunId) -> None:
    """List a run's grants.

    A pipe gets the number, effect, giver, uses so far, uses in all, expiry, whether it is revoked,
    and the arguments.
    """
    cli.out.items(
        await cli.app.runs.grants(id),
        {
            "grant": lambda grant: grant.id,
            "effect": lambda grant: grant.effect,
            "by": lambda grant: grant.by,
            "used": lambda grant: grant.used,
            "of": lambda grant: grant.uses or "any",
            "expires": lambda grant: grant.expires_at,
            "state": lambda grant: "revoked" if grant.revoked else None,
            "arguments": lambda grant: inline(grant.arguments) if grant.arguments else None,
        },
        empty="No grants.",
    )
