"""`casework demo`."""

import io
import tempfile
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from casework.cli.commands import Invocation
from casework.cli.output import note
from casework.cli.signals import unwinding_on_sigterm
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
        unwinding_on_sigterm(),
        tempfile.TemporaryDirectory(prefix="casework-demo-") as folder,
        redirect_stdout(io.StringIO()) if cli.out.as_json else nullcontext(),
    ):
        audit = await Story(Path(folder), cli.out).tell()
    if cli.out.as_json:
        cli.out.json(audit)
    if audit.paid_twice or audit.unpaid:
        wrong = ", ".join(audit.paid_twice + audit.unpaid)
        raise CaseworkError(f"the bank's ledger does not hold each invoice once: see {wrong}")
