"""A worker takes all the turns that are due in one go, and only then hands them to the writer.

Woken earlier, the writer would commit them in dribs and drabs while fighting for the GIL.
"""

import asyncio
from collections.abc import Callable

from casework.db import Database
from casework.runs import turns
from casework.runs.turns import Receipt, Turn

Answer = Callable[[Receipt | Exception | None], None]


class Rounds:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._due: list[Callable[[], None]] = []
        self._planned: list[tuple[Turn, Answer]] = []

    def schedule(self, take_turn: Callable[[], None]) -> None:
        if not self._due:
            self._loop.call_soon(self._round)
        self._due.append(take_turn)

    def commit(self, turn: Turn, answer: Answer) -> None:
        """For a turn of this round that touches only its own run."""
        self._planned.append((turn, answer))

    def _round(self) -> None:
        due, self._due = self._due[::-1], []
        try:
            while due:
                due.pop()()
        finally:  # Ctrl-C can cut in anywhere, and the worker still has to stop in good order
            for take_turn in reversed(due):
                self.schedule(take_turn)
            planned, self._planned = self._planned, []
            if planned:
                self._database.post_in_bulk(turns.commit_all, planned)
