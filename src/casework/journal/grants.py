"""An approval given in advance, as a run's records leave it."""

from dataclasses import dataclass

from casework.journal.entries import Entry


@dataclass(slots=True)
class GrantState:
    given: Entry
    used: int = 0
    revoked: bool = False

    def uses_left(self, now: int) -> int:
        expires = self.given.facts.get("expires")
        if self.revoked or (expires is not None and now >= expires):
            return 0
        return int(self.given.facts.get("uses", 2**62)) - self.used
