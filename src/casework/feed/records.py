"""Changes as users see them."""

from dataclasses import dataclass
from datetime import datetime

from casework.errors import Invalid
from casework.paging import Listing

_EVENTS = {
    "run": "started paused needs_repair resumed completed failed cancelled restarted retried",
    "task": "opened claimed released taken_over approved denied cancelled reopened expired"
    " escalated endorsed amended",
    "case": "opened open awaiting_external awaiting_human escalated closed",
    "deadline": "warned met breached cancelled",
    "schedule": "skipped paused resumed",
    "graph": "published imported activated archived restored",
    "erasure": "done",
}
KINDS = tuple(f"{thing}.{event}" for thing, events in _EVENTS.items() for event in events.split())


def check_kind(kind: str) -> str:
    if kind not in KINDS:
        raise Invalid(f"the feed has no kind {kind!r:.100}; it has: {', '.join(KINDS)}")
    return kind


@dataclass(frozen=True)
class Change:
    """One line of the feed. It has no content: look that up by the id.

    Attributes:
        position: Its place in the tenant's order.
        kind: What happened, such as `run.failed`.
        id: The run, task, case, graph or erasure that it happened to.
        at: When, which may be backdated. Only `position` gives the order.
    """

    position: int
    kind: str
    id: str
    at: datetime


@dataclass(frozen=True)
class Changes(Listing[Change]):
    """What one read of the feed found. It can be used as the sequence of its items.

    Attributes:
        items: The changes, in order.
        cursor: Pass it as `after=` to go on. It moves past changes of other kinds too.
    """

    items: tuple[Change, ...]
    cursor: int


@dataclass(frozen=True)
class Checkpoint:
    """How far a named reader has got. One that was never saved has position and version 0.

    Attributes:
        name: The reader's name.
        position: The last position that it has handled.
        version: What `feed.save` must be given.
    """

    name: str
    position: int
    version: int
