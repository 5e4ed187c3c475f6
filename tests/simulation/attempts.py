"""Attempts and checks, with outcomes by chance. They report what `engine/worker` would."""

from decimal import Decimal

from casework import codec
from casework.clock import SECOND
from casework.codec import failures
from casework.engine.core.policy import CheckResult
from casework.journal.records import Cause, Doubted, Missed, Succeeded

from simulation.programs import TIMEOUT, Busy, Declined
from simulation.world import LONGEST_TRAVEL, Transfer

ERRORS = {cls: failures.capture(cls()) for cls in (Busy, Declined, ConnectionError)}
BROKEN = ERRORS[ConnectionError]


class Invocation:
    """The core's `Running`."""

    is_check = is_effect = holds_locks = overdue = over = False
    spent = Decimal(0)

    def __init__(self, worker, call, request, report):
        self.worker, self.world, self._report = worker, worker.world, report
        self.call, self.number, self._failures = call.id, len(call.attempts), call.failures
        self.ref, self._key = request.given.values.get("ref"), call.key(request.key)
        self._definition = request.definition
        self._next = worker.soon(self._begin)

    def _begin(self):
        if self.worker.may_start():
            self._run()
        else:
            self._end(None if self.is_check else self._setback(Missed, Cause.UNSENT))

    def _then(self, seconds, action, *arguments):
        self._next = self.worker.call_later(seconds, action, *arguments)

    def _end(self, report):
        self.over = True
        self._next.cancel()
        self._report(self, report)

    def _succeed(self, result):
        self._end(Succeeded(self.world.clock(), self.call, codec.dump(result), attempt=self.number))

    def _setback(self, cls, cause, body=None):
        record = cls(self.world.clock(), self.call, body, attempt=self.number, cause=cause)
        if cause in (Cause.ERROR, Cause.TIMEOUT):
            jitter, in_doubt = self.world.random.random(), cls is Doubted
            record.due = record.at + self._definition.wait(
                self._failures, jitter, in_doubt=in_doubt
            )
        return record

    def _miss(self, cause, body=None):
        self._end(self._setback(Missed, cause, body))


class Step(Invocation):
    def _run(self):
        world = self.world
        if world.chance(world.trouble):
            self._then(world.up_to(TIMEOUT), self._miss, Cause.ERROR, BROKEN)
        else:
            self._then(world.up_to(TIMEOUT), self._succeed, world.random.randrange(1000))

    def stop(self):
        self._miss(Cause.STOPPED)


class Check(Invocation):
    is_check = True

    def _run(self):
        answer = CheckResult(self.call, self.number, self.world.clock(), self.world.now)
        self._then(self.world.up_to(TIMEOUT / 2), self._look, answer)

    def _look(self, answer):
        if self.world.chance(self.world.trouble):
            answer = answer._replace(error=BROKEN)
        elif self.worker.bank.payments(self.ref):
            answer = answer._replace(result=codec.dump(self.ref))
        self._then(self.world.up_to(TIMEOUT / 2), self._end, answer)

    def stop(self):
        self._end(None)


class Effect(Invocation):
    is_effect = True

    def _run(self):
        """The lease has been looked at. A freeze may still come before the request goes out."""
        self.worker.history.effects.append(self)
        if self.world.chance(self.world.trouble / 6):
            self._then(TIMEOUT, self._outlive_timeout)
        else:
            self._then(0, self._send)

    def _outlive_timeout(self):
        """As a thread does, which cannot be cancelled."""
        self.overdue = True
        self._then(self.world.random.uniform(0, 6 * TIMEOUT), self._send)
        record = self._setback(Doubted, Cause.TIMEOUT, BROKEN)
        record.presumed = True
        self._report(self, record)

    def _send(self):
        world, worker = self.world, self.worker
        fate = "paid"
        if world.chance(world.trouble):
            fate = world.random.choice(["declined", "busy", "lost", "no reply", "late", "late"])
        world.say(worker.name, "sends", self.ref, "attempt", self.number, f"({fate})")
        wait, lands_in = world.up_to(TIMEOUT), None
        if fate == "paid":
            lands_in = wait / 2
            self._then(wait, self._succeed, self.ref)
        elif fate in ("declined", "busy"):
            cls = Declined if fate == "declined" else Busy
            self._then(wait, self._miss, self._definition.meaning(cls()), ERRORS[cls])
        else:
            late = wait + world.random.uniform(0, LONGEST_TRAVEL - wait)
            lands_in = {"no reply": wait / 2, "late": late}.get(fate)
            self._then(wait, self._doubt)
        past_limits = world.now > (worker.dismissed_at or world.now) + TIMEOUT * SECOND
        about = self.ref, self._key, bool(self._definition.idempotent_for), self.call, self.number
        worker.bank.send(Transfer(*about, worker.store.row.length, past_limits), lands_in)

    def _doubt(self):
        record = self._setback(Doubted, Cause.ERROR, BROKEN)
        record.quiet = record.at
        self._end(record)
