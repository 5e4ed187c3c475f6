"""`casework schedules`."""

from typing import Annotated

import typer

from casework.cli import group
from casework.cli.commands import Invocation, command
from casework.cli.options import AppName, By, Reason
from casework.cli.start import print_started
from casework.runs.records import ScheduleStatus

commands = group("schedules")

Workflow = Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name.")]


@command(commands, "list")
async def list_schedules(cli: Invocation) -> None:
    """List the schedules that workers keep, or have kept.

    A pipe gets the workflow, expression, zone, next slot, who paused it, the last slot that was
    skipped, why, and the last run.
    """
    _report(cli, await cli.app.schedules.list())


@command(commands)
async def pause(cli: Invocation, workflow: Workflow, by: By = None, reason: Reason = None) -> None:
    """Skip a workflow's slots until it is resumed."""
    _report(cli, await cli.app.schedules.pause(workflow, by=by, reason=reason))


@command(commands)
async def resume(cli: Invocation, workflow: Workflow) -> None:
    """Lift a pause. The slots that passed during it stay skipped."""
    _report(cli, await cli.app.schedules.resume(workflow))


@command(commands)
async def trigger(cli: Invocation, app_name: AppName, workflow: Workflow, by: By = None) -> None:
    """Start a scheduled workflow now, and print the run's id.

    It is refused while the last run is live, unless the schedule allows overlap.
    """
    await print_started(cli, await cli.app.schedules.trigger(workflow, by=by))


def _report(cli: Invocation, schedules: list[ScheduleStatus]) -> None:
    cli.out.items(
        schedules,
        {
            "workflow": lambda each: each.workflow,
            "cron": lambda each: each.cron,
            "zone": lambda each: each.tz,
            "next": lambda each: each.next_at,
            "paused by": lambda each: each.paused_by,
            "skipped": lambda each: each.skipped_at,
            "why": lambda each: each.skipped_why,
            "last run": lambda each: each.last_run,
        },
        empty="No schedules.",
    )
