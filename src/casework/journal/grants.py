"""An approval given in advance, as a run's records leave it."""

from dataclasses import dataclass

from casework.journal.entries import Entry


@dataclass(slots=True)
class GrantState:
    given: Entry
    used: int = 0
    revoked: bool = False

    def has_lapsed(self, now: int) -> bool:
        return self.revoked or bool(now >= self.given.facts.get("expires", 2**62))

    def uses_left(self, now: int) -> int:
        return 0 if self.has_lapsed(now) else int(self.given.facts.get("uses", 2**62)) - self.used
