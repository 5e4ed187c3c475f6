"""`casework conformance`."""

from typing import TYPE_CHECKING, Annotated

import typer

from casework.cli import options
from casework.cli.commands import Invocation
from casework.cli.output import mask_passwords, note
from casework.cli.service import unwinding_on_sigterm

if TYPE_CHECKING:
    from casework.testing.conformance import Result


async def conformance(
    cli: Invocation,
    url: Annotated[
        str | None,
        typer.Argument(
            metavar="URL", help="A SQLite file or a postgresql:// URL, in place of --db."
        ),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A check or a subject. Repeat it.")
    ] = None,
    timeout: Annotated[float, options.duration("A check that takes longer fails.")] = 60,
) -> None:
    """Check that a database keeps casework's promises.

    It works in tenants of its own and removes them, so the database may be in use. The last line
    gives the counts, and the exit status is 1 if a check fails.
    """
    from casework.testing import conformance as kit

    if url is not None and cli.db not in (None, url):
        raise typer.BadParameter("give the database once: as URL or with --db")
    if cli.tenant is not None:
        note("The checks have tenants of their own, and do not use --tenant.")
    out = cli.out

    def tell(result: "Result") -> None:
        if result.problem is None:
            out.verbatim(f"ok      {result.name}", style="")
        else:
            out.verbatim(f"FAILED  {result.name}", style="bold red")
            out.verbatim(f"        {mask_passwords(result.problem)}", style="")
            out.verbatim(f"        Cost: {result.cost}.", style="")

    with unwinding_on_sigterm():
        report = await kit.run(
            cli.app._database.url if url is None else url,
            only=only or (),
            timeout=timeout,
            on_result=None if out.as_json else tell,
        )
    ran, failed = len(report.results), len(report.failures)
    counts = {"checks": ran, "passed": ran - failed, "failed": failed}
    out.answer(report.summary, {**counts, "results": report.results})
    if failed:
        raise typer.Exit(1)
