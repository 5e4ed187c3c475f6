"""Makes a command of a function, giving it the options that all commands share.

    @command(commands)
    async def verify(cli: Invocation, id: RunId) -> None:
        head = await cli.app.runs.verify(id)
        cli.out.answer(head, {"head": head})

A command with an `app_name: AppName` argument gets the user's own app as `cli.app`.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import typer

from casework.app import App
from casework.cli import apps
from casework.cli.output import Output

Body = TypeVar("Body", bound=Callable[..., Coroutine[Any, Any, None]])


@dataclass(frozen=True)
class Invocation:
    """What a command works with. `db` and `tenant` are as typed, and `None` if they were not."""

    app: App
    out: Output
    db: str | None
    tenant: str | None


def _shared_options(
    *,
    db: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="A SQLite file or a postgresql:// URL. Else $CASEWORK_DB, else casework.db.",
        ),
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Act for this tenant.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None: ...


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def declare(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> None:
    """Makes these what typer sees of a function that takes `**arguments`."""
    function.__dict__["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {each.name: each.annotation for each in parameters}


def command(
    parent: typer.Typer, name: str | None = None, *, creates: bool = False
) -> Callable[[Body], Body]:
    """Only a command that `creates` may be pointed at a SQLite file that is not there yet."""

    def register(body: Body) -> Body:
        async def run(cli: Invocation, arguments: dict[str, Any]) -> None:
            async with cli.app:
                await body(cli, **arguments)

        def invoke(db: str | None, tenant: str | None, as_json: bool, **arguments: Any) -> None:
            # Before there is an event loop: the user's module may run one of its own.
            if arguments.get("app_name") is not None:
                app = apps.load(arguments["app_name"], db)
            else:
                app = apps.bare(db, must_exist=not creates)
            if tenant is not None:
                app = app.for_tenant(tenant)
            asyncio.run(run(Invocation(app, Output(as_json), db, tenant), arguments))

        _, *own = parameters_of(body)
        declare(invoke, [*own, *parameters_of(_shared_options)])
        parent.command(name or body.__name__.replace("_", "-"), help=inspect.getdoc(body))(invoke)
        return body

    return register
