"""Arguments and options that several commands have, and how their text is read."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import typer

from casework.clock import from_duration
from casework.codec import values
from casework.names import check_choice
from casework.runs.limits import NAMES, Limits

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
    """An option that gives an age for pruning, in seconds. It must be typed with a unit."""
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
RunKey = Annotated[
    str | None,
    typer.Option("--key", metavar="KEY", help="Starting again with it gives the same run."),
]
Starter = Annotated[str | None, typer.Option(metavar="NAME", help="Who starts it.")]
ActorName = Annotated[
    str, typer.Option(metavar="NAME", help="Who acts. It is taken on trust, as are the roles.")
]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="NAME", help="A role of the actor. Repeat it.")
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="NAME=VALUE", help="A tag, such as customer=c1. Repeat it."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask. Needed without a terminal.")]


_FORMS = "An instant such as 2030-01-31T17:00+01:00, or a duration from now such as 3d."


def when(summary: str) -> Any:
    """An option that gives an instant, or a duration to count from the app's clock."""
    return typer.Option(parser=read_when, metavar="WHEN", help=f"{summary} {_FORMS}")


def instant(summary: str) -> Any:
    """Like `when`, but a duration is turned into an instant here."""
    return typer.Option(parser=read_instant, metavar="WHEN", help=f"{summary} {_FORMS}")


def read_instant(text: str) -> datetime:
    given = read_when(text)
    return given if isinstance(given, datetime) else datetime.now(UTC) + given


def read_when(text: str) -> datetime | timedelta:
    text = text.strip()
    if text.endswith(tuple("smhd")):  # with its unit, or 20300131 would be read as seconds
        return timedelta(microseconds=from_duration(seconds(text), "the duration"))
    try:
        given = datetime.fromisoformat(text.upper())
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not an instant such as 2030-01-31T17:00Z or 3d"
        ) from None
    if given.tzinfo is None:
        raise typer.BadParameter(
            f"{text!r} needs a time and its zone, as in 2030-01-31T17:00+01:00"
        )
    return given


_LIMIT_NAMES = f"{', '.join(NAMES[:-1])} or {NAMES[-1]}"

LimitSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--limits",
        metavar="NAME=VALUE",
        help=f"Such as spend=2.50 or deadline=2h. Repeat it, for {_LIMIT_NAMES}.",
    ),
]


def read_limit(name: str, text: str) -> Any:
    check_choice(name, NAMES, "the limit")
    if name == "deadline":
        return read_when(text)
    if name == "ceiling":
        return text
    try:
        return Decimal(text) if name.endswith("spend") else int(text)
    except (ArithmeticError, ValueError):
        example = "2.50" if name.endswith("spend") else "1000"
        problem = f"the limit {name} takes a number such as {example}, not {text!r}"
        raise typer.BadParameter(problem) from None


def read_limits(settings: list[str] | None) -> Limits | None:
    given: dict[str, Any] = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise typer.BadParameter(f"{setting!r} is not a limit such as spend=2.50")
        if name in given:
            raise typer.BadParameter(f"the limit {name} is given twice")
        given[name] = read_limit(name, text)
    return Limits(**given) if given else None


# For the commands that read a table from a file.
Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="The file's encoding, such as cp1252 or utf-16.")
]
DateOrder = Annotated[
    str | None,
    typer.Option(metavar="ORDER", help="How to read a date such as 01/02/03: dmy, mdy or ymd."),
]
Zone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The zone of times that have none, such as Europe/Berlin."),
]
SheetName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which sheet, if a workbook has several.")
]
ColumnNames = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help="For a file with no header: its columns, as in id,amount."),
]
SkipTotals = Annotated[
    bool, typer.Option("--skip-totals", help="Leave out rows that look like totals.")
]
KeepTotals = Annotated[
    bool, typer.Option("--keep-totals", help="Take rows that look like totals as any other.")
]


def totals_policy(skip: bool, keep: bool) -> str | None:
    if skip and keep:
        raise typer.BadParameter("give --skip-totals or --keep-totals, not both")
    return "skip" if skip else "keep" if keep else None
