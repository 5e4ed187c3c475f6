"""Where in a document a problem lies, and the error that lists them."""

from collections.abc import Sequence
from typing import NoReturn

from casework.errors import Invalid
from casework.graphs.records import Problem

Place = tuple[str | int, ...]


def spell(place: Place) -> str:
    """A long key is cut, since every problem beneath it repeats it."""
    return "".join(f"[{part}]" if type(part) is int else f".{part:.200}" for part in place)[1:]


def refusal(problems: Sequence[Problem]) -> Invalid:
    shown = "; ".join(map(str, problems[:5]))
    more = f"; and {len(problems) - 5:,} more" if len(problems) > 5 else ""
    return Invalid(f"the graph is not valid: {shown}{more}", problems=tuple(problems))


def refuse_unread(code: str, message: str, file: str | None, line: int | None = None) -> NoReturn:
    """For a document that cannot be read far enough to have places."""
    raise refusal([Problem(code, message, "", line, file)])
