"""`casework runs`. The commands here only read; `actions.py` adds those that change a run."""

import shlex
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any, Literal

import typer

from casework.cli import erasure, group
from casework.cli.commands import Invocation, bare_app, command
from casework.cli.options import After, AppName, Limit, RunId, duration, json_value
from casework.cli.output import inline, note, progress_bar
from casework.cli.runs import actions, filters, timeline
from casework.codec import values
from casework.errors import NotFound, TimedOut

commands = group("runs")


@command(commands, "list")
@filters.taken
async def list_runs(
    cli: Invocation,
    wanted: dict[str, Any],
    order: Annotated[Literal["newest", "updated"], typer.Option(help="Which first.")] = "newest",
    limit: Limit = 100,
    after: After = None,
) -> None:
    """List runs, children among them.

    A pipe gets the id, workflow, status, time of the last update, key, label and reason.
    """
    page = await cli.app.runs.list(**wanted, order=order, limit=limit, after=after)
    cli.out.page(
        page,
        {
            "id": lambda run: run.id,
            "workflow": lambda run: run.workflow,
            "status": lambda run: run.status,
            "updated": lambda run: run.updated_at,
            "key": lambda run: run.key,
            "label": lambda run: run.label,
            "reason": actions.why,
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
    key: Annotated[str | None, filters.text("KEY", "The key that it was started with.")] = None,
    exclusive: Annotated[str | None, filters.text("NAME", "Its exclusive name.")] = None,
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
    actions.report(cli, run)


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


@command(commands)
async def update(
    cli: Invocation,
    run_id: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the run's handler.")],
    argument: Annotated[Any, json_value("What the handler takes.")] = None,
    id: Annotated[
        str | None, filters.text("ID", "Sending it again with this id gets the same outcome.")
    ] = None,
    timeout: Annotated[float, duration("Stop waiting after so long. It stays stored.")] = 30,
) -> None:
    """Send an update to a live run, and print its handler's reply.

    The exit status is 1 if it is rejected, comes too late, or outlasts --timeout. In that last
    case it may still be handled: ask again with the --id that the error gives.
    """
    try:
        reply = await cli.app.runs.update(run_id, name, argument, id=id, timeout=timeout)
    except TimedOut as late:
        again = f"--id {shlex.quote(vars(late)['id'])}"
        raise TimedOut(f"{late}: repeat this command with {again}", **vars(late)) from None
    cli.out.answer(inline(reply), {"reply": reply})


@command(commands)
async def locks(
    cli: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this lock.")] = None,
    limit: Limit = 100,
    after: After = None,
) -> None:
    """List the locks that calls hold or wait for.

    A pipe gets the name, the runs that hold it, the number of waiters, and their runs.
    """
    cli.out.page(
        await cli.app.runs.locks(name=name, limit=limit, after=after),
        {
            "name": lambda lock: lock.name,
            "held by": lambda lock: " ".join(each.run_id for each in lock.holders),
            "waiting": lambda lock: lock.waiting,
            "waiters": lambda lock: " ".join(each.run_id for each in lock.waiters),
        },
        empty="No locks.",
    )


def _limit_text(value: Any) -> str | None:
    """A limit as `--old` takes it, so a deadline keeps its microseconds."""
    if isinstance(value, datetime):
        return value.isoformat()
    return None if value is None else str(value)


@command(commands)
async def limits(cli: Invocation, id: RunId) -> None:
    """Show the limits that are in force for a run."""
    found = await cli.app.runs.limits(id)
    if cli.out.as_json:
        cli.out.json(found)
    else:
        cli.out.facts({name: _limit_text(value) for name, value in values.fields(found).items()})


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


@command(commands)
async def check(
    cli: Invocation,
    app_name: AppName,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail for runs of workflows that the app lacks.")
    ] = False,
) -> None:
    """Try an app's code on the live runs, before a deploy.

    It replays those of all tenants, makes no call and writes nothing. The exit status is 1 if one
    would be stranded, or if a workflow's new runs would be refused. A pipe gets the tenant, id,
    workflow and reason of each stranded run.
    """
    bare_app(cli.app._database.url, must_exist=True)  # a mistyped path would pass any code
    if cli.tenant is not None:
        note("--tenant does not narrow a check: workers serve all tenants")
    with progress_bar(cli.out, "runs") as progress:
        report = await cli.app.check(progress=progress)
    if cli.out.as_json:
        cli.out.json(report)
    else:
        if report.stranded:
            rows = [[run.tenant, run.run_id, run.workflow, run.reason] for run in report.stranded]
            cli.out.table(rows, header=["tenant", "id", "workflow", "reason"])
        for workflow, reason in sorted(report.refused.items()):
            note(f"New runs of {workflow} would be refused: {reason}")
        for workflow, count in sorted(report.foreign.items()):
            note(f"Not checked: {count:,} live run(s) of {workflow}, which this app does not have.")
        note(f"{report.checked:,} live run(s) checked: {len(report.stranded):,} would be stranded.")
    if not report or (strict and report.foreign):
        raise typer.Exit(1)


@command(commands)
async def versions(cli: Invocation) -> None:
    """List the workflows and versions that live runs need.

    A pipe gets the workflow, the version, the number of runs, and whether a worker has it.
    """
    cli.out.items(
        await cli.app.runs.versions(),
        {
            "workflow": lambda needed: needed.workflow,
            "version": lambda needed: needed.version,
            "runs": lambda needed: needed.runs,
            "served": lambda needed: "yes" if needed.served else "no",
        },
        empty="No live runs.",
    )


actions.register(commands)
command(commands, "erase")(erasure.erase_run)
erasure.add_hold_commands(commands, "run", attrgetter("runs"))
