"""A worker around the real `RunDriver`. Each thing that it does is an event of its own, so that
a fault can come between any two.
"""

from types import SimpleNamespace

from casework.clock import SECOND
from casework.engine.core.turns import Overruled
from casework.engine.worker.driver import RunDriver
from casework.errors import Unavailable
from casework.journal.records import MUTATING, Record
from casework.runs.ownership import Lost

from simulation.attempts import Check, Effect, Step
from simulation.programs import TRACES, app

LEASE = 15
LATENCY = 0.2


def _nothing(_):
    pass


class Driver(RunDriver):
    """Replaces only what would call a user's function or the database."""

    def _start(self, cls, call, state):
        stand_in = Check if cls.is_check else Effect if call.kind in MUTATING else Step
        request = state.instance.recorded[call.id]
        self.in_flight.running[stand_in(self._services, call, request, self._on_report)] = None

    def _fail(self, error):
        if not isinstance(error, Lost | Overruled | Unavailable):
            raise error
        super()._fail(error)

    def _recover(self):
        self._services.soon(self._reclaim)

    def _reclaim(self):
        worker = self._services
        if worker.store.row.owner == worker.name:
            self.claim = worker.store.claim(worker.name)
            worker.soon(worker.load, self, 0)
        else:
            self.lose()

    def _send_late(self, report: Record):
        self._services.soon(self._services.store.report_late, report)


class Worker:
    """To its driver it is the `WorkerServices`, the event loop and the committer."""

    registry, strict, audit = app._registry, False, None
    #: In place of polling, the history wakes drivers when there is reason to.
    poll_seconds = 10**6
    stragglers = SimpleNamespace(add=_nothing)
    threads = SimpleNamespace(free=(100, 0), take=_nothing, give_back=_nothing)

    def __init__(self, name, history):
        self.name, self.history = name, history
        self.world, self.store, self.bank = history.world, history.store, history.bank
        self.loop = self.committer = self
        self.clock = self.world.clock
        self.is_dead = self.stopping = self.loses_a_reply = False
        self.frozen_until = 0
        #: When its lease runs out, if it is not being renewed.
        self.lease_ends = None
        self.dismissed_at = None
        self.driver = self._cached = self._next_poll = None

    def time(self):
        return self.world.now / SECOND

    def call_later(self, seconds, action, *arguments):
        return self.world.after(seconds, action, *arguments, process=self)

    def call_soon(self, action, *arguments):
        return self.call_later(0, action, *arguments)

    def soon(self, action, *arguments):
        return self.call_later(self.world.up_to(LATENCY), action, *arguments)

    def spawn(self, _):
        """`Driver` has made plain functions of the coroutines."""

    def may_start(self):
        return not self.stopping and (self.lease_ends is None or self.world.now < self.lease_ends)

    def is_stopping(self):
        return self.stopping

    # Claiming

    def poll_in(self, seconds):
        if self._next_poll:
            self._next_poll.cancel()
        self._next_poll = self.call_later(seconds + self.world.up_to(LATENCY), self._poll)

    def _poll(self):
        row = self.store.row
        if self.driver:
            if row.owner == self.name and row.unread:
                self.driver.wake(mail=True)
        elif not row.owner and row.wake_at and self.may_start():
            if row.ready or row.wake_at <= self.clock():
                state, self._cached = self._cached if self.world.chance(0.7) else None, None
                self.driver = Driver(self, self.store.claim(self.name), state, self._on_release)
                self.soon(self.load, self.driver, state.position[0] if state else 0)
            else:
                self.poll_in((row.wake_at - self.clock()) / SECOND)

    def load(self, driver, after):
        driver.begin(self.store.load(after) if driver.claim.holds(self.store.row) else Lost())

    def _on_release(self, driver, state, has_ended):
        self.driver, self._cached = None, state
        if not has_ended:
            self.poll_in(0)

    # Committing

    def schedule(self, driver):
        self.call_soon(driver.take_turn)

    def commit(self, turn, driver):
        """A commit that is on its way arrives even if its worker has died, or has given it up."""
        world, seen = self.world, tuple(TRACES.get(driver._state.instance.loop, ()))
        if not self.loses_a_reply:
            world.after(world.up_to(LATENCY), self._arrive, turn, seen, driver)
            return
        self.loses_a_reply = False
        self.soon(driver.on_commit, Unavailable("the connection was cut"))
        if world.chance(0.8):
            world.after(world.up_to(5 * LATENCY), self._arrive, turn, seen, None)

    def _arrive(self, turn, seen, driver):
        try:
            outcome = self.store.commit(turn)
            self.history.committed_traces.append(seen)
        except (Lost, Overruled) as refusal:
            outcome = refusal
        if driver:
            self.soon(driver.on_commit, outcome)
