"""The commands of `casework runs` with which an operator steers one."""

from typing import Annotated, Any

import typer

from casework.cli import options
from casework.cli.commands import Invocation, command
from casework.cli.options import By, Reason, RunId
from casework.cli.runs import commands, report


@command(commands)
async def pause(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Start no new attempt in a run.

    Results and events still land, and are used when it is resumed.
    """
    report(cli, await cli.app.runs.pause(id, by=by, reason=reason))


@command(commands)
async def resume(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Let a run go on.

    This lifts a pause, replays a run whose code has been put right, or acknowledges a flag.
    """
    report(cli, await cli.app.runs.resume(id, by=by, reason=reason))


@command(commands)
async def cancel(
    cli: Invocation,
    id: RunId,
    by: By = None,
    reason: Reason = None,
    force: Annotated[
        bool, typer.Option("--force", help="Run no more workflow code, not even to compensate.")
    ] = False,
) -> None:
    """Cancel a run and its descendants.

    This cannot be undone. An effect in flight is never interrupted.
    """
    report(cli, await cli.app.runs.cancel(id, by=by, reason=reason, force=force))


@command(commands)
async def repair(
    cli: Invocation,
    id: RunId,
    verdict: Annotated[
        str, typer.Argument(metavar="VERDICT", help="succeeded, failed, retry or cancel.")
    ],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="How you know.")],
    result: Annotated[
        Any, options.json_value("For succeeded: what the call would have returned.")
    ] = None,
    call: Annotated[
        int | None, typer.Option(metavar="N", help="Which call, if several are in doubt.")
    ] = None,
    attempt: Annotated[
        int | None,
        typer.Option(metavar="N", help="Which attempt. Needed if the call has had a verdict."),
    ] = None,
    doubt: Annotated[
        str | None, typer.Option(metavar="ID", help="Which doubt, as `runs show` names it.")
    ] = None,
    by: By = None,
) -> None:
    """Settle a call in doubt.

    `runs show` prints this command with --call, --attempt and --doubt filled in, so that it is
    refused once the call has gone on to another doubt.

    \b
    succeeded  It happened. The workflow gets --result.
    failed     It did not happen. The workflow gets CallFailed.
    retry      It did not happen. It is tried again.
    cancel     The call is abandoned, and the run is cancelled.
    """
    run = await cli.app.runs.repair(
        id, verdict, by=by, reason=reason, result=result, call=call, attempt=attempt, doubt=doubt
    )
    report(cli, run)


@command(commands)
async def retry(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Let a failed run go on from where it failed.

    Finished calls are not made again. It is refused once the run has compensated.
    """
    report(cli, await cli.app.runs.retry(id, by=by, reason=reason))


@command(commands)
async def detach(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Free the exclusive name of a run that needs repair."""
    report(cli, await cli.app.runs.detach(id, by=by, reason=reason))


@command(commands)
async def move(
    cli: Invocation,
    id: RunId,
    version: Annotated[
        str | None, typer.Argument(metavar="VERSION", help="The version that takes it on.")
    ] = None,
    unversioned: Annotated[
        bool, typer.Option("--unversioned", help="To the workflow that has no version.")
    ] = False,
    by: By = None,
    reason: Reason = None,
) -> None:
    """Hand a live run to another version of its workflow.

    No worker may be at work on it, and none of its effects or operations may be unsettled.
    """
    if (version is None) != unversioned:
        raise typer.BadParameter("give either VERSION or --unversioned")
    report(cli, await cli.app.runs.move(id, version, by=by, reason=reason))


@command(commands)
async def clear_copy(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Vouch that a restored run went no further elsewhere.

    Its new effects then no longer start in doubt. It stays paused until it is resumed.
    """
    report(cli, await cli.app.runs.clear_copy(id, by=by, reason=reason))
