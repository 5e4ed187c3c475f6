"""`casework serve`."""

from casework.cli.commands import Invocation


async def serve(cli: Invocation) -> None:
    raise NotImplementedError
