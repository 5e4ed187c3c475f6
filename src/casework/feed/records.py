"""Changes as users see them."""

from dataclasses import dataclass
from datetime import datetime

from casework.paging import Listing


@dataclass(frozen=True)
class Change:
    """`kind` is such as `run.failed`, and `id` names the run, task, case or erasure."""

    position: int
    kind: str
    id: str
    at: datetime


@dataclass(frozen=True)
class Changes(Listing[Change]):
    """Pass `cursor` as `after=` to go on. It moves past changes of other kinds too."""

    items: tuple[Change, ...]
    cursor: int


@dataclass(frozen=True)
class Checkpoint:
    """How far a named reader has got. One that was never saved has position and version 0."""

    name: str
    position: int
    version: int
