"""The real `casework` command, run in the demo's folder."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

_LOG = "processes.log"


@asynccontextmanager
async def casework(folder: Path, *arguments: str) -> AsyncIterator[Process]:
    """The process does not outlive the block."""
    environment = {name: value for name, value in os.environ.items() if name != "CASEWORK_DB"}
    # The same casework as this one, wherever that was found.
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with (folder / _LOG).open("a") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "casework", *arguments),
            cwd=folder,
            env=environment,
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=log,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def last_words(folder: Path) -> str:
    lines = (folder / _LOG).read_text(errors="replace").splitlines()
    return lines[-1] if lines else "nothing"
