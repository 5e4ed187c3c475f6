"""`casework start`."""

from typing import Annotated, Any

import typer

from casework.cli import options
from casework.cli.commands import Invocation
from casework.cli.options import AppName
from casework.cli.output import inline, note
from casework.clock import from_duration
from casework.codec import values
from casework.errors import TimedOut
from casework.runs.service import RunHandle
from casework.runs.tags import from_pairs


async def start(
    cli: Invocation,
    app_name: AppName,
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name.")],
    input: Annotated[Any, options.json_value("The workflow's input.")] = None,
    key: options.RunKey = None,
    case: Annotated[str | None, typer.Option(metavar="ID", help="Attach it to this case.")] = None,
    label: Annotated[str | None, typer.Option(metavar="TEXT", help="A name for listings.")] = None,
    by: options.Starter = None,
    subject: options.Subject = None,
    tags: options.Tags = None,
    exclusive: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name that only one live run can have.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Cancel the run that has that name, and go next.")
    ] = False,
    priority: Annotated[int, typer.Option(metavar="N", help="A higher one starts first.")] = 0,
    settings: options.LimitSettings = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the result, and print it in place of the id.")
    ] = False,
    timeout: Annotated[
        float | None, options.duration("Stop waiting after so long. The run goes on.")
    ] = None,
) -> None:
    """Start a run and print its id.

    The run is stored, and a worker does the work. With --wait, the exit status is 1 if the run
    fails, is cancelled, needs repair or outlasts --timeout.
    """
    if timeout is not None and not wait:
        raise typer.BadParameter("--timeout needs --wait")
    if replace and exclusive is None:
        raise typer.BadParameter("--replace needs --exclusive")
    from_duration(timeout or 0, "--timeout")  # refused before there is a run
    handle = await cli.app.start(
        workflow,
        input,
        key=key,
        case=case,
        label=label,
        by=by,
        subject=subject,
        tags=from_pairs(tags),
        exclusive=exclusive,
        replace=replace,
        priority=priority,
        limits=options.read_limits(settings),
    )
    run = await cli.app.runs.get(handle.id)
    if cli.out.for_people and (wait or not handle.created):
        verb = "Started" if handle.created else "This key already belongs to"
        note(f"{verb} run {run.id}: {run.reason or run.status}")
    if not wait:
        cli.out.answer(run.id, {**values.fields(run), "created": handle.created})
        return
    try:
        result = await handle.result(timeout)
    except TimedOut as error:
        run = await cli.app.runs.get(handle.id)
        raise TimedOut(f"{error} ({run.reason or run.status})") from None
    run = await cli.app.runs.get(handle.id)
    cli.out.answer(
        inline(result), {**values.fields(run), "created": handle.created, "result": result}
    )


async def print_started(cli: Invocation, handle: RunHandle[Any]) -> None:
    run = await cli.app.runs.get(handle.id)
    cli.out.answer(run.id, {**values.fields(run), "created": handle.created})
