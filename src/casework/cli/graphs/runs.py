"""The commands on a graph's runs: `runs edit`, `runs continue` and `graphs start`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from casework.cli import options, runs
from casework.cli.commands import Invocation, command
from casework.cli.graphs.common import GraphName, Handlers, graphs_of, reporting
from casework.cli.options import By, Reason, RunId
from casework.cli.start import print_started


async def edit(
    cli: Invocation,
    id: RunId,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="YAML or JSON with nodes, edges and remove.")
    ],
    revision: Annotated[
        int,
        typer.Option(metavar="N", help="Of the run's graph: 1, and one more for each edit so far."),
    ],
    edit_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Repeating it then changes nothing.")
    ] = None,
    app_name: Handlers = None,
    by: By = None,
    reason: Reason = None,
) -> None:
    """Change the graph of one live run, and print its new revision."""
    with reporting(cli):
        new = await graphs_of(cli, app_name).edit(
            id, file, revision=revision, id=edit_id, by=by, reason=reason
        )
    cli.out.answer(str(new), {"revision": new})


async def continue_run(
    cli: Invocation,
    id: RunId,
    passes: Annotated[int, typer.Option(metavar="N", help="How many more the loop may make.")],
    by: By = None,
) -> None:
    """Take a graph's exhausted loop up again in a new run, and print its id."""
    await print_started(cli, await cli.app.graphs.continue_run(id, passes=passes, by=by))


async def start(
    cli: Invocation,
    name: GraphName,
    input: Annotated[Any, options.json_value("The graph's input.")] = None,
    revision: Annotated[int | None, typer.Option(metavar="N", help="Start this one.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="Start from it.")] = None,
    key: options.RunKey = None,
    by: options.Starter = None,
) -> None:
    """Start a run from the active revision, a numbered one or a preset, and print its id."""
    graphs = cli.app.graphs
    handle = await graphs.start(name, input, revision=revision, preset=preset, key=key, by=by)
    await print_started(cli, handle)


def register(graph_commands: typer.Typer) -> None:
    command(runs.commands)(edit)
    command(runs.commands, "continue")(continue_run)
    command(graph_commands)(start)
