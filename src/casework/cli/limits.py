"""A run's limits as people type them."""

from decimal import Decimal
from typing import Annotated, Any

import typer

from casework.cli import instants
from casework.names import check_choice
from casework.runs.limits import NAMES, Limits

LISTED = f"{', '.join(NAMES[:-1])} or {NAMES[-1]}"

Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--limits",
        metavar="NAME=VALUE",
        help=f"Such as spend=2.50 or deadline=2h. Repeat it, for {LISTED}.",
    ),
]


def read(name: str, text: str) -> Any:
    check_choice(name, NAMES, "the limit")
    if name == "deadline":
        return instants.read(text)
    if name == "ceiling":
        return text
    try:
        return Decimal(text) if name.endswith("spend") else int(text)
    except (ArithmeticError, ValueError):
        example = "2.50" if name.endswith("spend") else "1000"
        problem = f"the limit {name} takes a number such as {example}, not {text!r}"
        raise typer.BadParameter(problem) from None


def from_settings(settings: list[str] | None) -> Limits | None:
    given: dict[str, Any] = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise typer.BadParameter(f"{setting!r} is not a limit such as spend=2.50")
        if name in given:
            raise typer.BadParameter(f"the limit {name} is given twice")
        given[name] = read(name, text)
    return Limits(**given) if given else None
