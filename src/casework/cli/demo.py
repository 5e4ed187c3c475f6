"""`casework demo`."""

import asyncio
import io
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from casework.cli.commands import Invocation
from casework.cli.output import note
from casework.errors import CaseworkError


async def demo(cli: Invocation) -> None:
    """Kill a worker in mid-payment, and see nothing paid twice.

    It takes a few seconds, in a temporary folder, and touches no database of yours. The exit
    status is 1 unless the bank's ledger ends up holding each invoice once.
    """
    from casework.demo.story import Story

    if cli.db is not None or cli.tenant is not None:
        note("The demo has a temporary database of its own, and uses neither --db nor --tenant.")
    with (
        _unwinding_on_sigterm(),
        tempfile.TemporaryDirectory(prefix="casework-demo-") as folder,
        redirect_stdout(io.StringIO()) if cli.out.as_json else nullcontext(),
    ):
        audit = await Story(Path(folder), cli.out).tell()
    if cli.out.as_json:
        cli.out.json(audit)
    if audit.paid_twice or audit.unpaid:
        wrong = ", ".join(audit.paid_twice + audit.unpaid)
        raise CaseworkError(f"the bank's ledger does not hold each invoice once: see {wrong}")


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that the demo's workers and folder go with it, as they do on Ctrl-C."""
    loop, tasks = asyncio.get_running_loop(), asyncio.all_tasks()
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        for task in tasks:
            loop.call_soon_threadsafe(task.cancel)

    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        if received:
            signal.raise_signal(signal.SIGTERM)
