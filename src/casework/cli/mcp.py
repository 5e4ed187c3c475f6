"""`casework mcp`."""

from casework.cli.commands import Invocation


async def mcp(cli: Invocation) -> None:
    raise NotImplementedError
