"""A file's conventions, such as writing the day first, which settle its ambiguous cells."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class Ambiguous(ValueError):
    """A cell has two meanings. An option settles it for the whole file."""


class Convention:
    """Given by an option, or else inferred from the cells that have only one reading."""

    def __init__(self, stated: str | None, advice: str) -> None:
        self.stated, self._advice = stated, advice
        self._shown: set[str] = set()

    def observe(self, meanings: Mapping[str, object]) -> None:
        if len(meanings) == 1:
            self._shown.update(meanings)

    def choose(self, text: str, meanings: Mapping[str, T], what: str) -> T:
        """Picks a reading. `meanings` has the text's value under each convention that fits it."""
        if self.stated:
            meanings = {
                convention: value
                for convention, value in meanings.items()
                if convention == self.stated
            }
            what += f" in the form that was given ({self.stated})"
        if not meanings:
            raise ValueError(f"{text!r:.80} is not {what}")
        values = list(dict.fromkeys(meanings.values()))
        if len(values) == 1:
            return values[0]
        if len(self._shown) == 1 and (convention := min(self._shown)) in meanings:
            return meanings[convention]
        raise Ambiguous(f"{text!r:.80} could be {' or '.join(map(str, values))}: {self._advice}")
