"""An event log, checked whole and then grouped by case, in bounded memory."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from casework.clock import from_datetime
from casework.errors import Invalid
from casework.names import check_name, check_optional_name
from casework.tabular import totals as sums
from casework.tabular.dates import Dates
from casework.tabular.records import Row
from casework.tabular.sheets import Sheet
from casework.tabular.sources import Source

DEFAULT_ACTOR = "org:resource"

_NEEDED = ("case", "activity", "time")
_TIMES = ("time", "deadline", "closed")
_CASES_IN_A_PORTION = 100
_EVENTS_IN_A_PORTION = 2000


class Columns(NamedTuple):
    """Each is named as the option that sets it."""

    case: str
    activity: str
    time: str
    actor: str | None
    deadline: str | None
    closed: str | None


class Event(NamedTuple):
    id: str
    at: int
    line: int
    activity: str
    actor: str | None
    attributes: dict[str, str]


class Trace(NamedTuple):
    """A case's events. A long case comes in several traces, of which only one is the last."""

    name: str
    opened_at: int
    due: int | None
    closed_at: int | None
    events: list[Event]
    last: bool = True


class EventLog:
    """Rows are sorted in a temporary SQLite database, since cases may be interleaved."""

    def __init__(
        self, file: Source, columns: Columns, dates: Dates, names: Sequence[str] | None
    ) -> None:
        import sqlite3  # here, to keep it out of `import casework`

        given = {role: name for role, name in columns._asdict().items() if name is not None}
        needed = {name: f"name it with --{role}" for role, name in given.items()}
        sheet = Sheet(file, needed, names)
        found = {
            role: sheet.column(name, needed)
            for role, name in {"actor": DEFAULT_ACTOR, **given}.items()
        }
        self._columns = {role: column for role, column in found.items() if column}
        self._sheet, self._dates = sheet, dates
        self._spool = sqlite3.connect("", check_same_thread=False)
        self.size = 0

    def close(self) -> None:
        self._spool.close()

    def load(self, totals: str | None) -> None:
        """Raises `Invalid` at the first row that cannot be read."""
        times = [self._columns[role] for role in _TIMES if role in self._columns]
        last = None
        for row in self._sheet.rows():
            last = row
            for column in () if row.flaw else times:
                self._dates.observe(row.cells[column])
        skipped = sums.to_skip(self._sheet.file, self._totals(last), totals)
        rows = (row for row in self._sheet.rows() if row.number not in skipped)
        spool = self._spool
        spool.execute("CREATE TABLE log (line, name, activity, actor, rest, at, deadline, closed)")
        self.size = spool.executemany(
            "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(self._read, rows)
        ).rowcount
        for role in ("deadline", "closed"):
            # Beside a lone max(), SQLite gives the other columns of that same row.
            differing = spool.execute(
                f"SELECT name, line, max({role}) FROM log WHERE name IN (SELECT name FROM log"
                f" GROUP BY name HAVING count(DISTINCT {role}) > 1 LIMIT 1) GROUP BY name"
            ).fetchone()
            if differing:
                name, line, _ = differing
                problem = f"case {name!r} has another {self._columns[role]} in another row"
                raise self._sheet.file.problem(line, f"{problem}: --{role} needs one a case")

    def _totals(self, last: Row | None) -> Iterator[tuple[int, str]]:
        """A row with a case, an activity and a time is an event, whatever its numbers add up to."""
        case, needed = self._columns["case"], [self._columns[role] for role in _NEEDED]
        if last and (label := sums.label_of(last, case, loosely=False)):
            yield last.number, label
        elif last and not all(last.cells[column] for column in needed):
            others = [name for name in self._sheet.names if name and name not in needed]
            found = sums.find(self._sheet.rows(), case, others)
            yield from (each for each in found if each[0] == last.number)

    def _read(self, row: Row) -> tuple[str | int | None, ...]:
        used = self._columns.values()
        rest = {name: text for name, text in row.cells.items() if text and name not in used}
        try:
            if row.flaw:
                raise Invalid(row.flaw)
            cells = {role: row.text(column) for role, column in self._columns.items()}
            return (
                row.number,
                check_name(cells["case"], self._columns["case"]),
                check_name(cells["activity"], self._columns["activity"]),
                check_optional_name(cells.get("actor") or None, "the actor"),
                json.dumps(rest),
                *(self._instant(role, cells.get(role, "")) for role in _TIMES),
            )
        except (Invalid, ValueError) as error:
            raise self._sheet.file.problem(row.number, error) from None

    def _instant(self, role: str, text: str) -> int | None:
        if not text and role != "time":
            return None
        try:
            return from_datetime(self._dates.instant(text), "the time")
        except ValueError as error:
            raise Invalid(f"in {self._columns[role]}, {error}") from None

    def portions(self) -> Iterator[list[Trace]]:
        found = self._spool.execute(
            "SELECT name, min(at) OVER whole, max(deadline) OVER whole, max(closed) OVER whole,"
            " at, activity, actor, rest, row_number() OVER (PARTITION BY name ORDER BY line),"
            " row_number() OVER (PARTITION BY name, at, activity, actor ORDER BY line)"
            " FROM log WINDOW whole AS (PARTITION BY name) ORDER BY name, line"
        )
        traces: list[Trace] = []
        size = 0
        for name, opened_at, due, closed_at, at, activity, actor, rest, line, repeat in found:
            same_case = bool(traces) and traces[-1].name == name
            if size >= _EVENTS_IN_A_PORTION or (
                len(traces) >= _CASES_IN_A_PORTION and not same_case
            ):
                yield [*traces[:-1], traces[-1]._replace(last=not same_case)]
                traces, size, same_case = [], 0, False
            if not same_case:
                traces.append(Trace(name, opened_at, due, closed_at, []))
            # Not of the other columns: they hold text that a later export spells or fills anew.
            identity = hashlib.sha256(json.dumps([at, activity, actor, repeat]).encode())
            event = Event(identity.hexdigest()[:32], at, line, activity, actor, json.loads(rest))
            traces[-1].events.append(event)
            size += 1
        if traces:
            yield traces
