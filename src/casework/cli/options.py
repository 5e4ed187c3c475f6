"""Arguments and options that several commands have, and how their text is read."""

import re
from typing import Annotated, Any

import typer

from casework.codec import values

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds(text: str | float) -> float:
    match = re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+) ?([smhd]?)", str(text).strip())
    if not match:
        raise typer.BadParameter(f"{text!r} is not a duration such as 30, 1.5s, 5m, 2h or 7d")
    return float(match[1]) * _UNITS[match[2]]


def _age(text: str) -> float:
    """A bare 90 would be seconds, and is far likelier to mean days."""
    age = seconds(text)
    if age and text.strip()[-1] not in "smhd":
        raise typer.BadParameter(f"{text!r} needs a unit, such as {text.strip()}d for days")
    return age


def _json(text: str) -> Any:
    try:
        return values.from_json(text)
    except values.Unquoted as error:
        raise typer.BadParameter(f"{error}, which a shell may have removed") from None
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def duration(summary: str) -> Any:
    """An option that gives seconds."""
    return typer.Option(parser=seconds, metavar="DURATION", help=summary)


def age(summary: str) -> Any:
    """The same for how old something must be to be removed, which needs a unit."""
    return typer.Option(parser=_age, metavar="DURATION", help=summary)


def json_value(summary: str) -> Any:
    return typer.Option(parser=_json, metavar="JSON", help=summary)


def pairs(keys: list[str] | None) -> list[tuple[str, str]]:
    """Business keys, as the `Keys` argument gives them."""
    parts = [key.partition("=") for key in keys or ()]
    for namespace, equals, _ in parts:
        if not equals:
            raise typer.BadParameter(f"{namespace!r} is not a key such as invoice=INV-7")
    return [(namespace, value) for namespace, _, value in parts]


AppName = Annotated[
    str,
    typer.Argument(
        metavar="APP",
        help="module:attribute or file.py:attribute. It keeps its database unless --db is given.",
    ),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Keys = Annotated[
    list[str] | None,
    typer.Argument(metavar="NAME=VALUE", help="Business keys, such as invoice=INV-7."),
]
By = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who acts. The default is the system user.")
]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")]
Subject = Annotated[str | None, typer.Option(metavar="NAME", help="Whom it is about, for erasure.")]
Limit = Annotated[int, typer.Option(metavar="N", help="The size of a page, up to 1000.")]
After = Annotated[
    str | None, typer.Option(metavar="CURSOR", help="Go on from where another page ended.")
]
