"""Changes as users see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import overload


@dataclass(frozen=True)
class Change:
    """`kind` is such as `run.failed`, and `id` names the run, task, case or erasure."""

    position: int
    kind: str
    id: str
    at: datetime


@dataclass(frozen=True)
class Changes(Sequence[Change]):
    """Pass `cursor` as `after=` to go on. It moves past changes of other kinds too."""

    items: tuple[Change, ...]
    cursor: int

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Change]: ...
    def __getitem__(self, index: int | slice) -> Change | Sequence[Change]:
        return self.items[index]

    def __len__(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Checkpoint:
    """How far a named reader has got. One that was never saved has position and version 0."""

    name: str
    position: int
    version: int
