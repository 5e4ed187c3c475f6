"""Instants as people type them."""

from datetime import UTC, datetime, timedelta
from typing import Any

import typer

from casework.cli import options
from casework.clock import from_duration

_FORMS = "An instant such as 2030-01-31T17:00+01:00, or a duration from now such as 3d."


def when(summary: str) -> Any:
    """An option that gives an instant or a duration, which the library counts from its own now."""
    return typer.Option(parser=read, metavar="WHEN", help=f"{summary} {_FORMS}")


def instant(summary: str) -> Any:
    """The same for where the library takes no duration."""
    return typer.Option(parser=read_instant, metavar="WHEN", help=f"{summary} {_FORMS}")


def read_instant(text: str) -> datetime:
    given = read(text)
    return given if isinstance(given, datetime) else datetime.now(UTC) + given


def read(text: str) -> datetime | timedelta:
    text = text.strip()
    if text.endswith(tuple("smhd")):  # with its unit, or 20300131 would be read as seconds
        return timedelta(microseconds=from_duration(options.seconds(text), "the duration"))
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
