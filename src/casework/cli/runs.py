"""`casework runs`."""

from typing import Annotated, Any, Literal

import typer

from casework.cli import options, run_deploys, run_erasure, timeline
from casework.cli.commands import Invocation, command
from casework.cli.groups import group
from casework.cli.options import After, By, Limit, Reason, RunId
from casework.errors import NotFound
from casework.runs.records import Run

commands = group("runs", "Look at runs and steer them.")


def _filter(metavar: str, summary: str) -> Any:
    return typer.Option(metavar=metavar, help=summary)


@command(commands, "list")
async def list_runs(
    cli: Invocation,
    status: Annotated[
        str | None,
        _filter(
            "NAME",
            "queued, running, waiting, paused, needs_repair, completed, failed or cancelled;"
            " or active, or needs_attention.",
        ),
    ] = None,
    workflow: Annotated[str | None, _filter("NAME", "Runs of this workflow.")] = None,
    case: Annotated[str | None, _filter("ID", "Runs of this case.")] = None,
    parent: Annotated[str | None, _filter("RUN", "The children of this run.")] = None,
    ancestor: Annotated[str | None, _filter("RUN", "All descendants of this run.")] = None,
    search: Annotated[str | None, _filter("TEXT", "In the id, key, workflow or label.")] = None,
    order: Annotated[Literal["newest", "updated"], typer.Option(help="Which first.")] = "newest",
    limit: Limit = 100,
    after: After = None,
) -> None:
    """List runs, children among them.

    A pipe gets the id, workflow, status, time of the last update, key, label and reason.
    """
    page = await cli.app.runs.list(
        status=status,
        workflow=workflow,
        case=case,
        parent=parent,
        ancestor=ancestor,
        search=search,
        order=order,
        limit=limit,
        after=after,
    )
    cli.out.page(
        page,
        {
            "id": lambda run: run.id,
            "workflow": lambda run: run.workflow,
            "status": lambda run: run.status,
            "updated": lambda run: run.updated_at,
            "key": lambda run: run.key,
            "label": lambda run: run.label,
            "reason": _why,
        },
        empty="No runs.",
    )


@command(commands)
async def show(cli: Invocation, id: RunId) -> None:
    """Show a run's timeline.

    For each call in doubt, it gives the arguments, the key and the commands that repair it.
    """
    await timeline.show(cli, id)


@command(commands)
async def find(
    cli: Invocation,
    key: Annotated[str | None, _filter("KEY", "The key that it was started with.")] = None,
    exclusive: Annotated[str | None, _filter("NAME", "Its exclusive name.")] = None,
) -> None:
    """Find the newest run with a key or an exclusive name.

    The exit status is 1 if there is none.
    """
    if (key is None) == (exclusive is None):
        raise typer.BadParameter("give either --key or --exclusive")
    run = await cli.app.runs.find(key=key, exclusive=exclusive)
    if run is None:
        wanted = f"exclusive name {exclusive!r}" if key is None else f"key {key!r}"
        raise NotFound(f"no run has the {wanted}")
    _report(cli, run)


@command(commands)
async def linked(
    cli: Invocation,
    external_id: Annotated[str, typer.Argument(metavar="ID", help="An outside system's id.")],
) -> None:
    """Find the attempt that an outside id is linked to.

    A pipe gets the run's id, the call and the attempt. The exit status is 1 if there is none.
    """
    link = await cli.app.runs.linked(external_id)
    if link is None:
        raise NotFound(f"no attempt is linked to {external_id!r}")
    if cli.out.as_json:
        cli.out.json(link)
    else:
        cli.out.table([[link.run_id, link.call, link.attempt]], header=["run", "call", "attempt"])


@command(commands)
async def pause(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Start no new attempt in a run.

    Results and events still land, and are used when it is resumed.
    """
    _report(cli, await cli.app.runs.pause(id, by=by, reason=reason))


@command(commands)
async def resume(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Let a run go on.

    This lifts a pause, replays a run whose code has been put right, or acknowledges a flag.
    """
    _report(cli, await cli.app.runs.resume(id, by=by, reason=reason))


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
    _report(cli, await cli.app.runs.cancel(id, by=by, reason=reason, force=force))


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
    by: By = None,
) -> None:
    """Settle a call in doubt.

    \b
    succeeded  It happened. The workflow gets --result.
    failed     It did not happen. The workflow gets CallFailed.
    retry      It did not happen. It is tried again.
    cancel     The call is abandoned, and the run is cancelled.
    """
    run = await cli.app.runs.repair(id, verdict, by=by, reason=reason, result=result, call=call)
    _report(cli, run)


@command(commands)
async def retry(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Let a failed run go on from where it failed.

    Finished calls are not made again. It is refused once the run has compensated.
    """
    _report(cli, await cli.app.runs.retry(id, by=by, reason=reason))


@command(commands)
async def detach(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Free the exclusive name of a run that needs repair."""
    _report(cli, await cli.app.runs.detach(id, by=by, reason=reason))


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
    _report(cli, await cli.app.runs.move(id, version, by=by, reason=reason))


@command(commands)
async def clear_copy(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Vouch that a restored run went no further elsewhere.

    Its new effects then no longer start in doubt. It stays paused until it is resumed.
    """
    _report(cli, await cli.app.runs.clear_copy(id, by=by, reason=reason))


@command(commands)
async def verify(cli: Invocation, id: RunId) -> None:
    """Check a run's journal and print its head hash."""
    head = await cli.app.runs.verify(id)
    cli.out.answer(head, {"id": id, "head": head})


command(commands)(run_deploys.check)
command(commands)(run_deploys.versions)
command(commands)(run_erasure.erase)
command(commands)(run_erasure.hold)
command(commands)(run_erasure.release_hold)


def _why(run: Run) -> str | None:
    return "; ".join(filter(None, [run.reason, run.flag])) or None


def _report(cli: Invocation, run: Run) -> None:
    if cli.out.as_json:
        cli.out.json(run)
    else:
        cli.out.table([[run.id, run.status, _why(run)]])
