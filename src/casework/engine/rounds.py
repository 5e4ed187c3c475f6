"""A worker takes all the turns that are due in one go, so that they share their commits."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from casework.db import Database
from casework.db.transaction import draw_salts
from casework.runs import turns
from casework.runs.turns import End, Receipt, Turn


class Player(Protocol):
    """Neither method may raise."""

    def take_turn(self) -> None: ...

    def hear(self, answer: Receipt | Exception | bool | None) -> None:
        """`True` if its appendage was stored. If false, the turn needs a transaction of its own."""


class Rounds:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._appender = database.appender()
        self._salts = draw_salts()
        self._due: list[Player] = []
        self._moving: list[tuple[Turn, Callable[[Any], None]]] = []

    def schedule(self, player: Player) -> None:
        if not self._due:
            self._loop.call_soon(self._round)
        self._due.append(player)

    def append(self, turn: Turn, player: Player) -> End:
        """For a turn of this round that `only_appends`. Returns where its journal will end."""
        new = turns.append_request(turn, self._salts)
        self._appender.add(new, player.hear)
        return End(new.updated_at, new.length, new.head)

    def move(self, turn: Turn, player: Player) -> None:
        """For any other that touches only its own run."""
        self._moving.append((turn, player.hear))

    def close(self) -> None:
        self._appender.close()

    def _round(self) -> None:
        due, self._due = self._due[::-1], []
        try:
            while due:
                due.pop().take_turn()
        finally:  # Ctrl-C can cut in anywhere, and the worker still has to stop in good order
            for player in reversed(due):
                self.schedule(player)
            moving, self._moving = self._moving, []
            try:
                self._appender.flush()
            finally:
                if moving:
                    self._database.post_in_bulk(turns.commit_all, moving)
