"""`casework demo`."""

import io
import tempfile
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from casework.access.records import TokenScope
from casework.cli.commands import Invocation
from casework.cli.output import Output, note
from casework.cli.serve import run_server
from casework.cli.service import unwinding_on_sigterm
from casework.errors import CaseworkError
from casework.extras import needs


async def demo(
    cli: Invocation,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then serve the console, with ten days of sample work.")
    ] = False,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="For --serve. 0 takes a free one.")
    ] = 8000,
) -> None:
    """Kill a worker in mid-payment, and see nothing paid twice.

    It takes a few seconds, in a temporary folder, and touches no database of yours. The exit
    status is 1 unless the bank's ledger ends up holding each invoice once.
    """
    from casework.demo.story import Story

    if serve:
        with needs("server", "casework demo --serve"):
            import casework.console  # noqa: F401  # to fail before the story rather than after it
    if cli.db is not None or cli.tenant is not None:
        note("The demo has a temporary database of its own, and uses neither --db nor --tenant.")
    with unwinding_on_sigterm(), tempfile.TemporaryDirectory(prefix="casework-demo-") as folder:
        with redirect_stdout(io.StringIO()) if cli.out.as_json else nullcontext():
            audit = await Story(Path(folder), cli.out).tell()
        if cli.out.as_json and not serve:
            cli.out.json(audit)
        if audit.paid_twice or audit.unpaid:
            wrong = ", ".join(audit.paid_twice + audit.unpaid)
            raise CaseworkError(f"the bank's ledger does not hold each invoice once: see {wrong}")
        if serve:
            await _serve(Path(folder), port, cli.out)


async def _serve(folder: Path, port: int, out: Output) -> None:
    from casework.demo import history

    async with await history.populated_app(folder) as app:
        people = {
            history.APPROVER: "who approves",
            history.CLERK: "who may not approve his own invoices",
        }
        tokens = {
            actor.name: (await app.tokens.create(actor, scopes=TokenScope)).secret
            for actor in people
        }
        if out.as_json:
            out.json({"tokens": tokens})
        else:
            out.text()
            out.text("The console", "bold underline")
            for actor, part in people.items():
                out.text(f"Log in as {actor.name}, {part}:")
                out.verbatim(f"  {tokens[actor.name]}")
            out.text(
                f"Under Memory, look up {history.SUBJECT}. All of it goes when you press Ctrl-C."
            )
        await run_server(app, "127.0.0.1", port, out)
