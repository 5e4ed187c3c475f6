"""`casework mcp`."""

from typing import Annotated

import typer

from casework.cli import options
from casework.cli.commands import Invocation
from casework.cli.options import AppName


async def mcp(
    cli: Invocation,
    app_name: AppName,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="WORKFLOW", help="It may start and follow this one. Repeatable."),
    ] = None,
    purpose: Annotated[
        str, typer.Option(metavar="NAME", help="The one purpose that it remembers and recalls for.")
    ] = "assistant",
    max_sensitivity: Annotated[
        str, typer.Option(metavar="LEVEL", help="The most sensitive memories that it recalls.")
    ] = "internal",
    by: options.By = None,
) -> None:
    """Serve an assistant over MCP, on standard input and output.

    It can start the allowed workflows and follow their runs, draft and validate graphs, and
    remember and recall. It cannot decide, repair, publish, erase or write trusted memory. The runs
    need a worker, which this is not.
    """
    from casework.integrations.mcp import Tools, server

    tools = Tools(
        cli.app, allow=allow or (), purpose=purpose, max_sensitivity=max_sensitivity, by=by
    )
    await (await server(tools)).run_stdio_async()
