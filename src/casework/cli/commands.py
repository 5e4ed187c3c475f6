"""Makes a command of a function, giving it the options that all commands share.

    @command(commands)
    async def verify(cli: Invocation, id: RunId) -> None:
        head = await cli.app.runs.verify(id)
        cli.out.answer(head, {"head": head})

A command with an `app_name: AppName` argument gets the user's own app as `cli.app`.
"""

import asyncio
import importlib
import inspect
import os
import signal
import sys
import traceback
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

import typer

from casework.api.app import App
from casework.cli.output import Output, note
from casework.errors import Invalid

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
                app = load_app(arguments["app_name"], db)
            else:
                app = bare_app(db, must_exist=not creates)
            if tenant is not None:
                app = app.for_tenant(tenant)
            asyncio.run(run(Invocation(app, Output(as_json), db, tenant), arguments))

        _, *own = parameters_of(body)
        declare(invoke, [*own, *parameters_of(_shared_options)])
        parent.command(name or body.__name__.replace("_", "-"), help=inspect.getdoc(body))(invoke)
        return body

    return register


def ask(prompt: Callable[[], None], *, without_terminal: str) -> str:
    """The line that the person at the terminal types, after `prompt` has printed the question."""
    if not sys.stdin.isatty():
        raise Invalid(f"there is no terminal to ask on, so {without_terminal}")
    # asyncio would put off Ctrl-C until the next await, which is the act itself.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with redirect_stdout(sys.stderr):
            prompt()
        return sys.stdin.readline().strip()
    finally:
        signal.signal(signal.SIGINT, handler)


def confirm(question: str, otherwise: str, show: Callable[[], None] = lambda: None) -> None:
    """Returns if the person at the terminal says yes, after `show` has printed what is at stake."""

    def prompt() -> None:
        show()
        print(f"{question} [y/N] ", end="", flush=True)

    if ask(prompt, without_terminal=f"{otherwise}: add --yes").lower() not in ("y", "yes"):
        note(f"{otherwise.capitalize()}.")
        raise typer.Exit(1)


def bare_app(db: str | None, *, must_exist: bool) -> App:
    app = App(db)
    address = app._database.url.removeprefix("sqlite:///")
    if must_exist and "://" not in address and not os.path.isfile(os.path.expanduser(address)):
        raise Invalid(f"there is no database at {address}: name one with --db or CASEWORK_DB")
    return app


def load_app(name: str, db: str | None) -> App:
    place, _, attribute = name.rpartition(":")
    if not place or not attribute.isidentifier():
        raise Invalid(f"APP must be module:attribute or file.py:attribute, not {name!r}")
    module = _import_file(Path(place)) if place.endswith(".py") else _import(place, Path.cwd())
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        found = [key for key, value in vars(module).items() if isinstance(value, App)]
        advice = f": try {place}:{found[0]}" if found else ""
        raise Invalid(f"{place} has no App named {attribute}{advice}")
    if db is not None:
        app._use(db)
    return app


def _import_file(path: Path) -> ModuleType:
    """Under the name that `import` would give it, so that its relative imports work."""
    if not path.is_file():
        raise Invalid(f"there is no file {path}")
    folder, parts = path.absolute().parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").is_file() and folder.name:
        folder, parts = folder.parent, [folder.name, *parts]
    module = _import(".".join(parts), folder)
    if Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
        raise Invalid(f"cannot import {path}: another module is named {module.__name__}")
    return module


def _import(name: str, folder: Path) -> ModuleType:
    sys.path.insert(0, str(folder))
    try:
        with redirect_stdout(sys.stderr):  # what it prints is no part of the command's answer
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        problem = f"{type(error).__name__}: {error}{_place(error)}"
        raise Invalid(f"cannot import {name}: {problem}") from None


def _place(error: BaseException) -> str:
    """Where the import failed, as a file and a line, in place of a traceback."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
