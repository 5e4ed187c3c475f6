"""What a planner works from, and what it gives its execution."""

from collections import deque
from dataclasses import dataclass, field

from msgspec import Struct

from casework.engine.attempts import Finding, Job
from casework.engine.requests import Request
from casework.journal.calls import CallState
from casework.journal.entries import Entry, Kind
from casework.runs.turns import Turn


@dataclass
class Desk:
    """What an owner holds beside the journal. It outlives a replica that has to be rebuilt."""

    jobs: dict[Job, None] = field(default_factory=dict)
    reports: deque[Entry | Finding] = field(default_factory=deque)


class Plan(Struct):
    turn: Turn
    #: For each of the turn's intents, the request that it was made from, if it is a new call.
    requests: list[Request | None] = []
    #: The attempts that its other intents begin, each by call and number.
    retries: tuple[tuple[int, int], ...] = ()
    #: Attempts that the database is to decide on. Those that may go come back as results.
    applications: tuple[Entry, ...] = ()
    checks: tuple[CallState, ...] = ()
    preparations: tuple[Request, ...] = ()
    #: The reports that it used, which are needed again if the commit fails.
    reports: list[Entry | Finding] = []
    #: Whether there is more to do at once.
    more: bool = False

    def attempts(self) -> list[tuple[int, int]]:
        intents = self.turn.intents
        first = [each for each in intents if each.kind is Kind.CALLED and "worker" in each.facts]
        return [*self.retries, *((each.call or 0, 1) for each in first)]
