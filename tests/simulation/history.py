"""One history: a program, two workers, an honest but slow operator, and faults for a while."""

from contextlib import suppress
from itertools import count

from casework import codec
from casework.clock import SECOND
from casework.errors import Conflict
from casework.journal.records import ENGINE, Started, Verdict
from casework.runs import repair

from simulation import programs
from simulation.store import Store
from simulation.workers import LEASE, Worker
from simulation.world import HOUR, Bank, World

#: Faults stop after so many events or faults, and the run must then come to rest.
STORMY_EVENTS, MOST_FAULTS = 600, 8
MOST_EVENTS = 20_000
FAULTS = ("crash", "freeze", "stop", "make_room", "lose_a_reply", "jump", "pause", "cancel")


class History:
    def __init__(self, seed, narrate=None):
        self.world = world = World(seed, narrate=narrate)
        self.program = programs.generate(world.random)
        self.bank, self.store = Bank(world), Store(world, self._started(), self._on_change)
        #: For the checker: the attempts of effects, and what the code had seen at each commit.
        self.effects, self.committed_traces = [], []
        self.faults, self.is_at_rest = [], False
        self._operator = Operator(self)
        self._names, self._workers = (f"worker-{number}" for number in count(1)), []

    def _started(self):
        world = self.world
        limits = {"concurrency": world.random.randint(1, 2)} if world.chance(0.2) else {}
        if world.chance(0.1):
            limits["deadline"] = world.clock() + round(world.up_to(200) * SECOND)
        body = {"secret": world.random.randbytes(32).hex(), "digest": "", "input": self.program}
        started = Started(world.clock(), 0, codec.dump(body), workflow="interpret", engine=ENGINE)
        started.limits = limits or None
        return started

    def play(self):
        """Each history has only some kinds of fault, so that none crowds the others out."""
        world, random = self.world, self.world.random
        world.say("the program is", self.program)
        kinds = random.sample(FAULTS, random.randint(1, 4))
        rate, world.trouble = random.choice([0.02, 0.05, 0.12]), random.choice([0.1, 0.4, 0.7])
        self._hire()
        self._hire()
        for events in range(MOST_EVENTS):
            if events > STORMY_EVENTS:
                world.trouble = 0
            elif random.random() < rate and len(self.faults) < MOST_FAULTS:
                self._strike(random.choice(kinds))
            if not world.step():
                self.is_at_rest = True
                break

    def _hire(self):
        self._workers.append(worker := Worker(next(self._names), self))
        worker.poll_in(0)

    def _on_change(self):
        row = self.store.row
        if row.unread or row.wake_at:
            for worker in self._workers:
                worker.poll_in(0)
        self._operator.notice()

    def _dismiss(self, worker, died=False):
        self.world.say(worker.name, "is dismissed")
        worker.dismissed_at = self.world.now
        self._workers.remove(worker)
        self.store.dismiss(worker.name, died=died)
        self._hire()

    # Faults

    def _strike(self, kind):
        well = [each for each in self._workers if each.may_start() and each.lease_ends is None]
        if well and not self.store.row.is_final:
            worker = next((each for each in well if each.driver), well[0])
            self.world.say("FAULT:", kind, f"({worker.name})")
            self.faults.append(kind)
            getattr(self, f"_{kind}")(worker)

    def _crash(self, worker):
        """On SQLite a lock file proves the death. Else the lease has to run out."""
        worker.is_dead, worker.lease_ends = True, self.world.now
        died = self.world.chance(0.5)
        self.world.after(self.world.up_to(1 if died else LEASE), self._dismiss, worker, died)

    def _freeze(self, worker):
        world = self.world
        seconds, lease_left = world.up_to(20 * LEASE), world.up_to(LEASE)
        worker.frozen_until = world.now + round(seconds * SECOND)
        worker.lease_ends = world.now + round(lease_left * SECOND)
        renews_in, noticed_in = seconds + world.up_to(2), lease_left + world.up_to(5)
        if noticed_in < renews_in:
            world.after(noticed_in, self._dismiss, worker)
        worker.call_later(renews_in, self._renew, worker)

    def _renew(self, worker):
        if worker.dismissed_at is None:
            worker.lease_ends = None
            self._wake(worker)
        elif worker.driver:
            worker.driver.lose()

    def _wake(self, worker):
        worker.poll_in(0)
        if worker.driver:
            worker.call_soon(worker.driver.wake)

    def _stop(self, worker):
        """It hands the run back if it can, and exits when its grace is over."""

        def leave():
            worker.is_dead = True
            self._dismiss(worker)

        worker.stopping = True
        if worker.driver:
            worker.driver.stop_running(effects=False)
        self.world.after(self.world.up_to(30), leave)

    def _make_room(self, worker):
        """Another run wants its place."""
        if worker.driver:
            worker.driver.yield_place()

    def _lose_a_reply(self, worker):
        worker.loses_a_reply = True

    def _jump(self, _):
        """All jumps back together are less than the hour that `idempotent=True` leaves spare."""
        seconds = self.world.random.choice([-300, -20, 20, 300, 30 * HOUR])
        self.world.skew += seconds * SECOND
        for worker in self._workers:
            self._wake(worker)

    def _pause(self, _):
        self.store.pause()
        longest = self.world.random.choice([1, 100, 100 * HOUR])
        self.world.after(self.world.up_to(longest), self.store.resume)

    def _cancel(self, _):
        self.store.cancel(force=self.world.chance(0.3))


class Operator:
    """Finds out the truth about a doubt, and may give the verdict much later, or again."""

    def __init__(self, history):
        self._history, self._world, self._store = history, history.world, history.store
        self._is_looking = False

    def notice(self):
        """A doubt that the engine could still settle by itself draws a look only now and then."""
        if not self._is_looking and (self._store.row.doubt or self._world.chance(0.15)):
            self._is_looking = True
            self._world.after(self._world.up_to(60), self._look)

    def _look(self):
        self._is_looking = False
        if self._store.row.is_final:
            return
        state, _ = self._store.fold()
        for call in state.open.values():
            if doubt := repair.doubt_of(self._store.row, state, call):
                self._find_out(call, doubt)
        if self._store.row.doubt:
            self._is_looking = True
            self._world.after(60, self._look)

    def _find_out(self, call, doubt):
        world, bank = self._world, self._history.bank
        ref = codec.parse(call.made.body, call)["arguments"]["ref"]
        at_work = (each for each in self._history.effects if not (each.over or each.worker.is_dead))
        on_the_way = (each for each in bank.transfers if each.is_on_its_way)
        if any(each.ref == ref for each in (*at_work, *on_the_way)):
            return
        unpaid = world.random.choice([Verdict.RETRY, Verdict.RETRY, Verdict.FAILED])
        verdict = Verdict.SUCCEEDED if bank.payments(ref) else unpaid
        verdict = Verdict.CANCEL if world.chance(0.05) else verdict
        named = (len(call.attempts), None) if world.chance(0.5) else (None, doubt)
        about = repair.About(self._store.row.id, call.id, *named)
        world.after(world.up_to(100), self._give, verdict, about, ref)

    def _give(self, verdict, about, ref):
        world = self._world
        with suppress(Conflict):
            if self._store.repair(verdict, about, ref) and world.chance(0.5):
                unnamed = about._replace(attempt=None, doubt=None)
                for again in (about, unnamed):
                    world.after(world.random.uniform(0, 40), self._give, verdict, again, ref)
