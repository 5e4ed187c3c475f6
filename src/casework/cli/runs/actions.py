"""The commands for an operator's actions on runs, built from their declarations."""

import inspect
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Annotated, Any

import typer

from casework.cli import group, options
from casework.cli.commands import Invocation, command, confirm, declare
from casework.cli.output import progress_bar
from casework.cli.runs import filters
from casework.clock import Duration
from casework.runs.actions import Action, LimitValue, Parameter, keyword
from casework.runs.bulk import BULK_ACTIONS
from casework.runs.records import Run
from casework.runs.steering import ACTIONS
from casework.tasks.records import Actor

_REQUIRED = inspect.Parameter.empty


def why(run: Run) -> str | None:
    return "; ".join(filter(None, [run.reason, run.flag])) or None


def report(cli: Invocation, run: Run) -> None:
    cli.out.row([run.id, run.status, why(run)], run)


def _help(docstring: str) -> str:
    """A docstring says "Cancels a run", and a command's help says "Cancel a run"."""
    verb, _, rest = docstring.replace("`", "").partition(" ")
    stem = re.sub(r"ies$", "y", verb) if verb.endswith("ies") else verb.removesuffix("s")
    return f"{re.sub(r'(ch|sh|ss|x)e$', lambda ending: ending[1], stem)} {rest}"


def _spelling(parameter: Parameter) -> str:
    if parameter.positional:
        return parameter.hint.metavar or parameter.name.upper()
    return f"--{parameter.name.replace('_', '-')}"


def _annotation(parameter: Parameter) -> Any:
    text = parameter.help.replace("`None`", f"--{parameter.hint.none_flag}")
    text, kind = re.sub(r'`"|"`|`', "", text), parameter.type
    typed = int if kind is int else str
    if parameter.positional:
        return Annotated[typed | None, typer.Argument(metavar=_spelling(parameter), help=text)]
    if kind is bool:
        return Annotated[bool, typer.Option(_spelling(parameter), help=text)]
    if kind == datetime | Duration:
        return Annotated[Any, options.when(text)]
    if kind in (Any, Mapping[str, Any]):
        return Annotated[Any, options.json_value(text)]
    if parameter.default is not None:
        text += f" The default is {parameter.default}."
    metavar = parameter.hint.metavar or {int: "N", LimitValue: "VALUE"}.get(kind, "TEXT")
    return Annotated[typed | None, typer.Option(metavar=metavar, help=text)]


def _options(parameter: Parameter) -> Iterator[inspect.Parameter]:
    """What typer is told of one parameter."""
    if parameter.type is Actor:
        yield keyword("actor", options.ActorName)
        yield keyword("roles", options.Roles, None)
    elif parameter.name == "by":
        yield keyword("by", options.By, None)
    elif flag := parameter.hint.none_flag:
        yield keyword(parameter.name, _annotation(parameter), None)
        option = typer.Option(f"--{flag}", help=f"In place of {_spelling(parameter)}.")
        yield keyword(flag, Annotated[bool, option], False)
    else:
        default = False if parameter.type is bool else None
        yield keyword(
            parameter.name, _annotation(parameter), _REQUIRED if parameter.required else default
        )


def _argument(parameter: Parameter, typed: dict[str, Any]) -> Any:
    value = typed[parameter.name]
    if parameter.type is Actor:
        return Actor(value, typed["roles"] or ())
    if parameter.type is LimitValue:
        limit = typed["name"]
        return (
            options.read_instant(value) if limit == "deadline" else options.read_limit(limit, value)
        )
    if flag := parameter.hint.none_flag:
        has_value = value is not None
        if has_value == typed[flag] and (has_value or parameter.required):
            raise typer.BadParameter(f"give either {_spelling(parameter)} or --{flag}")
        if typed[flag]:
            return None
    return parameter.default if value is None else value


def _arguments(action: Action, typed: dict[str, Any]) -> dict[str, Any]:
    return {each.name: _argument(each, typed) for each in action.parameters}


def _named(body: filters.Body, action: Action, *leading: inspect.Parameter) -> filters.Body:
    """Gives a command's body the name, the help and the parameters of an action."""
    own = [option for each in action.parameters for option in _options(each)]
    declare(body, [keyword("cli", Invocation), *leading, *own])
    body.__name__, body.__doc__ = action.name, _help(action.description)
    return body


def _on_one(action: Action) -> filters.Body:
    async def body(cli: Invocation, id: str, **typed: Any) -> None:
        outcome = await action.method(cli.app.runs, id, **_arguments(action, typed))
        if isinstance(outcome, Run):
            report(cli, outcome)
        else:
            cli.out.answer(str(outcome.id), outcome)

    return _named(body, action, keyword("id", options.RunId))


def _on_many(action: Action) -> filters.Body:
    async def body(cli: Invocation, wanted: dict[str, Any], yes: bool, **typed: Any) -> None:
        arguments = _arguments(action, typed)
        runs = await cli.app.runs.matching(**wanted).snapshot()
        if (count := await runs.count()) and not yes:
            confirm(
                f"{action.name.capitalize()} {count:,} run(s)?",
                f"none of the {count:,} run(s) that match was changed",
            )
        with progress_bar(cli.out, "runs") as progress:
            done = await action.method(runs, **arguments, progress=progress)
        cli.out.answer(f"{done.done:,} done, {len(done.refused):,} refused", done)
        if done.refused:
            if not cli.out.as_json:
                cli.out.table(done.refused.items(), header=["refused", "reason"])
            raise typer.Exit(1)

    leading = keyword("wanted", Any), keyword("yes", options.Yes, False)
    return filters.taken(_named(body, action, *leading))


@filters.taken
async def count(cli: Invocation, wanted: dict[str, Any]) -> None:
    """Count the runs that match."""
    found = await cli.app.runs.matching(**wanted).count()
    cli.out.answer(str(found), {"count": found})


def register(commands: typer.Typer) -> None:
    for action in ACTIONS:
        command(commands)(_on_one(action))
    matching = group("matching", "Act on all runs that match a filter, after asking.")
    commands.add_typer(matching)
    command(matching)(count)
    for action in BULK_ACTIONS:
        command(matching)(_on_many(action))
