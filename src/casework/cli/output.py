"""Three ways to answer: JSON on request, tables for people, and tab-separated lines for pipes.

Whatever is printed passes through `shown`, so users' text never acts as markup or escape codes.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from casework.codec import values
from casework.paging import Page

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

#: Control characters, line separators, overrides of the writing direction, and lone surrogates.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_COLOURS = {
    "green": "completed succeeded delivered",
    "red": "failed",
    "bold yellow": "needs_repair in_doubt unknown",
    "cyan": "running",
    "dim": "cancelled abandoned",
}
_STYLES = {status: style for style, statuses in _COLOURS.items() for status in statuses.split()}


class Aside(str):
    """A cell that people see dimmed."""


def shown(value: Any) -> str:
    """A value as one line that is safe in a terminal."""
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    text = "" if value is None else str(value)
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def inline(value: Any) -> str:
    """A user's value as one line of JSON, with its letters left readable."""
    text = values.to_json(value, ensure_ascii=False)
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def note(message: str) -> None:
    """One line on standard error, where it cannot be taken for part of an answer."""
    print(shown(mask_passwords(message)), file=sys.stderr)


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.for_people = sys.stdout.isatty() and not as_json

    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console

        return Console(markup=False, emoji=False, highlight=False)

    def json(self, value: Any) -> None:
        print(values.to_json(value, indent=2 if sys.stdout.isatty() else None))

    def answer(self, line: str, record: Any) -> None:
        """A command's whole answer: the line, or with `--json` the record."""
        if self.as_json:
            self.json(record)
        else:
            print(shown(line))

    def row(self, cells: Sequence[Any], record: Any) -> None:
        """Like `answer`, for a line of several cells."""
        if self.as_json:
            self.json(record)
        else:
            self.table([cells])

    def page(self, page: Page[T], columns: Mapping[str, Callable[[T], Any]], *, empty: str) -> None:
        if self.as_json:
            self.json(page)
            return
        self.items(page, columns, empty=empty)
        if page.next:
            note(f"There are more: add --after {page.next}")

    def items(
        self, items: Sequence[T], columns: Mapping[str, Callable[[T], Any]], *, empty: str
    ) -> None:
        """A listing that comes whole, with its most telling columns first."""
        if self.as_json:
            self.json({"items": items})
        elif items:
            rows = [[cell(item) for cell in columns.values()] for item in items]
            self.table(rows, header=list(columns))
        elif self.for_people:
            self.text(empty)

    def text(self, text: str = "", style: str = "") -> None:
        """A paragraph, wrapped for people."""
        if self.for_people:
            self._console.print(shown(text), style=style)
        else:
            print(shown(text))

    def verbatim(self, line: str, style: str = "bold") -> None:
        """A line to copy, which only the terminal may wrap."""
        if self.for_people:
            self._console.print(shown(line), style=style, soft_wrap=True)
        else:
            print(shown(line))

    def facts(self, facts: Mapping[str, Any]) -> None:
        """Names and values, leaving out those that are `None`."""
        self.table([Aside(name), value] for name, value in facts.items() if value is not None)

    def table(self, rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
        if not self.for_people:
            for row in rows:
                print("\t".join(map(shown, row)))
            return
        from rich.text import Text

        from casework.cli.terminal import print_table

        cells = [[Text(_readable(cell), _style(cell)) for cell in row] for row in rows]
        print_table(self._console, cells, header)


def _readable(cell: Any) -> str:
    """People get an instant as its distance from now, which is shorter and needs no time zone."""
    if not isinstance(cell, datetime):
        return shown(cell)
    seconds = (datetime.now(UTC) - cell).total_seconds()
    for unit, size in {"d": 86_400, "h": 3600, "m": 60, "s": 1}.items():
        if count := int(abs(seconds) // size):
            return f"{count}{unit} ago" if seconds > 0 else f"in {count}{unit}"
    return "now"


def _style(cell: Any) -> str:
    if isinstance(cell, Enum):
        return _STYLES.get(cell.value, "")
    return "dim" if isinstance(cell, Aside) else ""


# A database's password. It runs up to the last "@", since people leave one unescaped.
_IN_MESSAGE = re.compile(r"(://[^:/\s]*):\S*@")
_IN_AUTHORITY = re.compile(r"^(\w+://[^:/]*):[^/]*@")
_IN_QUERY = re.compile(r"(?<=[?&])\w*password=[^&]*&?")
_AS_SETTING = re.compile(r"(password ?= ?)('[^']*'|[^\s&]+)", re.IGNORECASE)


def without_password(url: str) -> str:
    """An address that still works for whoever gives the password in another way."""
    if "://" not in url or url.startswith("sqlite:"):
        return url
    return _IN_QUERY.sub("", _IN_AUTHORITY.sub(r"\1@", url)).rstrip("?&")


def mask_passwords(message: str) -> str:
    """An error can quote anything that was typed, such as a URL in the wrong place."""
    return _IN_MESSAGE.sub(r"\1:***@", _AS_SETTING.sub(r"\1***", message))


@contextmanager
def progress_bar(out: Output, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the number done and the total. Pipes get no bar."""
    if not (out.for_people and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), unit
    with progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
