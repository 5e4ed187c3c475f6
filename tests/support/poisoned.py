"""An app with runs that kill their worker."""

import asyncio
import os
import signal

from casework import App

app = App()


@app.step
async def read(name: str) -> None:
    await asyncio.sleep(0.05)
    if name == "bad step":
        os.kill(os.getpid(), signal.SIGKILL)
    await asyncio.sleep(0.1)


@app.workflow
async def scan(ctx, name: str) -> None:
    if name == "bad code":
        os.kill(os.getpid(), signal.SIGKILL)
    await read(name)
