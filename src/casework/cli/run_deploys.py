"""The commands of `casework runs` that go with changing code."""

from typing import Annotated

import typer

from casework.cli import apps
from casework.cli.commands import Invocation
from casework.cli.options import AppName
from casework.cli.output import note
from casework.cli.progress import progress_bar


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
    apps.bare(cli.app._database.url, must_exist=True)  # a mistyped path would pass any code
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
        for workflow, count in sorted(report.foreign.items()):
            note(f"Not checked: {count:,} live run(s) of {workflow}, which this app does not have.")
        for workflow, reason in sorted(report.refused.items()):
            note(f"New runs of {workflow} would be refused: {reason}")
        note(f"{report.checked:,} live run(s) checked: {len(report.stranded):,} would be stranded.")
    if not report or (strict and report.foreign):
        raise typer.Exit(1)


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
