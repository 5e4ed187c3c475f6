"""Simulated time, and a bank that pays whatever it is asked."""

import heapq
import random
from dataclasses import dataclass
from itertools import count

from casework.clock import SECOND

HOUR = 3600
#: What the bank does, and so what the effects may declare. In seconds.
LONGEST_TRAVEL = 20
KEY_LIFE = 24 * HOUR


class Event:
    __slots__ = ("action", "arguments", "cancelled", "process")

    def __init__(self, process, action, arguments):
        self.process, self.action, self.arguments = process, action, arguments
        self.cancelled = False

    def cancel(self):
        self.cancelled = True


class World:
    """Whatever happens is an event in one queue, and all chance comes from one seed."""

    def __init__(self, seed, *, narrate=None):
        self.random = random.Random(seed)
        #: True time, which is also the steady clock. The app's clock is off by `skew`.
        self.now, self.skew = 1_900_000_000 * SECOND, 0
        #: How often the bank, a step or a check misbehaves.
        self.trouble = 0.0
        self._queue, self._order, self._narrate = [], count(), narrate
        self._began = self.now

    def clock(self):
        return self.now + self.skew

    def say(self, *words):
        if self._narrate:
            self._narrate(f"{(self.now - self._began) / SECOND:14.6f}", *words)

    def chance(self, probability):
        return self.random.random() < probability

    def up_to(self, seconds):
        """Mostly a small part of so many seconds, and sometimes nearly all."""
        return seconds * self.random.random() ** 3

    def after(self, seconds, action, *arguments, process=None):
        """An event of a process waits while that is frozen, and dies with it."""
        event = Event(process, action, arguments)
        at = self.now + max(round(seconds * SECOND), 0)
        heapq.heappush(self._queue, (at, next(self._order), event))
        return event

    def step(self):
        """Runs the next event. False if there is none."""
        while self._queue:
            at, _, event = heapq.heappop(self._queue)
            process = event.process
            if event.cancelled or (process and process.is_dead):
                continue
            if process and process.frozen_until > at:
                heapq.heappush(self._queue, (process.frozen_until, next(self._order), event))
                continue
            self.now = at
            event.action(*event.arguments)
            return True
        return False


@dataclass
class Transfer:
    """A request to the bank."""

    ref: str
    key: str
    #: Whether the bank drops it if it has paid under the same key.
    is_idempotent: bool
    call: int
    attempt: int
    #: How many records the journal had when it was sent.
    journal_length: int
    #: Whether its worker sent it more than `timeout` after being replaced. Nothing can stop that.
    is_past_limits: bool
    is_on_its_way: bool = False
    paid_at: int | None = None


class Bank:
    def __init__(self, world):
        self._world = world
        self.transfers = []

    def send(self, transfer, seconds):
        """It lands after so long, or never if that is `None`."""
        self.transfers.append(transfer)
        if seconds is not None:
            transfer.is_on_its_way = True
            self._world.after(seconds, self._land, transfer)

    def _land(self, transfer):
        transfer.is_on_its_way, now = False, self._world.now
        remembered = (
            each.key for each in self.payments() if now - each.paid_at < KEY_LIFE * SECOND
        )
        if not (transfer.is_idempotent and transfer.key in remembered):
            transfer.paid_at = now
            self._world.say("the bank pays", transfer.ref, "for attempt", transfer.attempt)

    def payments(self, ref=None):
        return [each for each in self.transfers if each.paid_at and ref in (None, each.ref)]
