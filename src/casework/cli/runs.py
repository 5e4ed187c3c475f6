"""`casework runs`, and its commands that only look."""

from operator import attrgetter
from typing import Annotated, Any, Literal

import typer

from casework.cli import erasure, holds, run_deploys, timeline
from casework.cli.commands import Invocation, command
from casework.cli.groups import group
from casework.cli.options import After, Limit, RunId
from casework.cli.output import inline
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
            " or active, needs_attention or stalled.",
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
        raise NotFound(f"no run has the {wanted}", what="run", id=key or exclusive)
    report(cli, run)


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
        raise NotFound(f"no attempt is linked to {external_id!r}", what="link", id=external_id)
    if cli.out.as_json:
        cli.out.json(link)
    else:
        cli.out.table([[link.run_id, link.call, link.attempt]], header=["run", "call", "attempt"])


@command(commands)
async def verify(cli: Invocation, id: RunId) -> None:
    """Check a run's journal and print its head hash."""
    head = await cli.app.runs.verify(id)
    cli.out.answer(head, {"head": head})


@command(commands)
async def decisions(cli: Invocation, id: RunId) -> None:
    """List what a run has recorded with ctx.record.

    A pipe gets the time, call, name and grounds.
    """
    cli.out.items(
        await cli.app.runs.decisions(id),
        {
            "time": lambda grounds: grounds.at,
            "call": lambda grounds: grounds.call,
            "name": lambda grounds: grounds.name,
            "grounds": lambda grounds: inline(grounds.value),
        },
        empty="No decisions.",
    )


@command(commands)
async def stream(
    cli: Invocation,
    id: RunId,
    after: Annotated[int, typer.Option(metavar="N", help="Go on after this position.")] = 0,
) -> None:
    """Print what a run's calls emit, until the run has ended.

    Each line has the position, call, attempt and value. With --json, each line is one object.
    """
    async for chunk in cli.app.runs.stream(id, after=after):
        cells = [chunk.position, chunk.call, chunk.attempt, inline(chunk.value)]
        print(inline(chunk) if cli.out.as_json else "\t".join(map(str, cells)), flush=True)


command(commands)(run_deploys.check)
command(commands)(run_deploys.versions)
command(commands, "erase")(erasure.erase_run)
holds.register(commands, "run", attrgetter("runs"))


def _why(run: Run) -> str | None:
    return "; ".join(filter(None, [run.reason, run.flag])) or None


def report(cli: Invocation, run: Run) -> None:
    cli.out.row([run.id, run.status, _why(run)], run)
