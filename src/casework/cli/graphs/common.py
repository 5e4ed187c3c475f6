"""What the commands on graphs share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from casework.cli.commands import Invocation, bare_app
from casework.cli.output import note, shown
from casework.errors import Invalid
from casework.graphs.records import Problem

if TYPE_CHECKING:
    from casework.graphs.service import Graphs

GraphName = Annotated[str, typer.Argument(metavar="GRAPH", help="The graph's name.")]
Number = Annotated[
    int | None, typer.Option(metavar="N", help="The default is the active one, or else the latest.")
]
Activate = Annotated[bool, typer.Option(help="Whether new runs start from it.")]
Handlers = Annotated[
    str | None,
    typer.Option(
        "--app",
        metavar="APP",
        help="Check the names of handlers against this app, and use its database.",
    ),
]


def generation(summary: str) -> Any:
    return typer.Option(metavar="N", help=summary)


def graphs_of(cli: Invocation, app_name: str | None) -> "Graphs":
    """Checking a document does not create the database."""
    store = False
    with suppress(Invalid):
        store = bool(bare_app(cli.app._database.url, must_exist=True))
    return cli.app.graphs._consulting(handlers=app_name is not None, store=store)


def report(cli: Invocation, problems: Sequence[Problem]) -> NoReturn:
    """One line a problem, as compilers write them, so that editors can jump to each."""
    if cli.out.as_json:
        cli.out.json({"problems": problems})
    else:
        for problem in problems:
            note(f"{problem} [{problem.code}]")
    raise typer.Exit(1)


@contextmanager
def reporting(cli: Invocation) -> Iterator[None]:
    try:
        yield
    except Invalid as refusal:
        if not refusal.problems:
            raise
        report(cli, refusal.problems)


def print_lines(cli: Invocation, text: str, record: Any) -> None:
    """A pipe gets the text exactly, since it may be saved and edited."""
    if cli.out.as_json:
        cli.out.json(record)
    elif cli.out.for_people:
        print("\n".join(shown(line.expandtabs()) for line in text.rstrip("\n").split("\n")))
    else:
        print(text.removesuffix("\n"))
