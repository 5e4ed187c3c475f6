"""Instants as people type them."""

from datetime import UTC, datetime, timedelta
from typing import Any

import typer

from casework.cli import options
from casework.clock import from_duration


def when(summary: str) -> Any:
    """An option that gives an instant."""
    forms = "An instant such as 2030-01-31T17:00+01:00, or a duration from now such as 3d."
    return typer.Option(parser=_read, metavar="WHEN", help=f"{summary} {forms}")


def _read(text: str) -> datetime:
    text = text.strip()
    if text.endswith(tuple("smhd")):  # with its unit, or 20300131 would be read as seconds
        micros = from_duration(options._seconds(text), "the duration")
        return datetime.now(UTC) + timedelta(microseconds=micros)
    try:
        instant = datetime.fromisoformat(text.upper())
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not an instant such as 2030-01-31T17:00Z or 3d"
        ) from None
    if instant.tzinfo is None:
        raise typer.BadParameter(
            f"{text!r} needs a time and its zone, as in 2030-01-31T17:00+01:00"
        )
    return instant
