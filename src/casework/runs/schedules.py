"""Cron schedules. A row tracks each one's progress, and run keys make each slot start once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from casework.clock import SECOND, from_datetime, system_clock, to_datetime
from casework.db import Table, Transaction
from casework.errors import Invalid, NotFound
from casework.feed import log as feed
from casework.journal import rows
from casework.names import check_choice, check_name, check_zone
from casework.runs import copies, starting
from casework.runs.starting import Launch, Start
from casework.session import Scope

#: A slot that a worker sees within this time is not a missed one.
_PUNCTUAL = 60 * SECOND
_SLOTS_AT_ONCE = 100
_MINUTE = 60 * SECOND
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

#: A schedule's tenant, workflow, and expression with its zone.
Key = tuple[str, str, str]


def _expression(cron: str, *, seconds: bool) -> str:
    fields = check_name(cron, "the cron expression").split()
    if fields[0].startswith("@"):
        if (meant := _NICKNAMES.get(" ".join(fields).lower())) is None:
            raise Invalid(f"{cron!r} is not a cron expression, nor one of {', '.join(_NICKNAMES)}")
        return meant
    if len(fields) == 6 and not seconds:
        # Some dialects put seconds first, some last, and some end with the year.
        raise Invalid(
            f"{cron!r} has six fields. Give five (minute, hour, day, month, weekday),"
            " or pass seconds=True if the first is the second"
        )
    if len(fields) == 5 and seconds:
        raise Invalid(f"{cron!r} has five fields, and seconds=True needs the second before them")
    return " ".join(fields)


@dataclass(frozen=True)
class Schedule:
    tenant: str
    workflow: str
    cron: str
    zone: ZoneInfo
    missed: str
    overlap: str
    launch: Callable[[datetime], Launch]

    @classmethod
    def of(
        cls,
        tenant: str,
        workflow: str,
        cron: str,
        tz: str | ZoneInfo,
        missed: str,
        overlap: str,
        launch: Callable[[datetime], Launch],
        *,
        seconds: bool = False,
    ) -> "Schedule":
        schedule = cls(
            tenant,
            workflow,
            _expression(cron, seconds=seconds),
            check_zone(tz),
            check_choice(missed, ("latest", "all", "none"), "missed"),
            check_choice(overlap, ("skip", "allow"), "overlap"),
            launch,
        )
        if next(schedule.slots(system_clock()), None) is None:
            raise Invalid(f"{cron!r} never comes true")
        return schedule

    @property
    def key(self) -> Key:
        """Of its row."""
        return self.tenant, self.workflow, f"{self.cron} {self.zone.key}"

    def slots(self, after: int) -> Iterator[int]:
        from cronsim import CronSim, CronSimError

        start = to_datetime(after - _MINUTE).astimezone(self.zone)
        try:
            seconds = sorted(CronSim(self.cron, start).seconds)
            # Only with five fields does it fire a fixed time once on a day when the clocks change.
            minutes = CronSim(" ".join(self.cron.split()[-5:]), start)
        except CronSimError as error:
            raise Invalid(f"{self.cron!r} is not a cron expression: {error}") from None
        for minute in minutes:
            for second in seconds:
                # Seen from the second half of a repeated hour, its slot comes up again.
                if (slot := from_datetime(minute, "the slot") + second * SECOND) > after:
                    yield (after := slot)

    def offset_at(self, instant: int) -> int:
        offset = to_datetime(instant).astimezone(self.zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def by_own_zone_data(self, instant: int, offset: int | None) -> int:
        """When the zone's clocks show here what they showed to a machine that had this offset.

        Machines disagree after a change of law, until all have the new zone data. Going by the
        clock on the wall, they still neither repeat a slot nor pass one over.
        """
        if offset is None or not (difference := offset - self.offset_at(instant)):
            return instant
        if self.cron.split()[-4] == "*" and difference % 3600 == 0:
            return instant  # it fires in every hour, so both have the same slots
        theirs = to_datetime(instant).astimezone(timezone(timedelta(seconds=offset)))
        return from_datetime(theirs.replace(tzinfo=self.zone), "the slot")

    def latest(self, after: int, now: int) -> list[int]:
        """Finds the latest slot. The window searched grows, so long downtime costs little."""
        span = _PUNCTUAL
        while True:
            found = list(takewhile(now.__ge__, self.slots(max(after, now - span))))
            if found or now - span <= after:
                return found[-1:]
            span *= 2

    def passed(self, after: int, until: int) -> list[int]:
        """The slots in between. Of very many, the first hundred and the last."""
        first = list(islice(takewhile(until.__ge__, self.slots(after)), _SLOTS_AT_ONCE))
        return first + self.latest(first[-1], until) if len(first) == _SLOTS_AT_ONCE else first

    def to_start(self, after: int, now: int) -> list[int]:
        if self.missed == "all":
            return list(islice(takewhile(now.__ge__, self.slots(after)), _SLOTS_AT_ONCE))
        return self.latest(max(after, now - _PUNCTUAL) if self.missed == "none" else after, now)


class State(NamedTuple):
    """A schedule's row, past its key."""

    done_until: int
    utc_offset: int | None = None
    checked_at: int | None = None
    last_run: str | None = None
    paused_by: str | None = None
    pause_reason: str | None = None
    skipped_at: int | None = None
    skipped_why: str | None = None


_ROWS = Table("schedules", ("tenant", "workflow", "cron", *State._fields), key=3)


def read(tx: Transaction, tenant: str, workflow: str | None = None) -> dict[Key, State]:
    sql = f"SELECT {', '.join(_ROWS.columns)} FROM schedules WHERE tenant = ?"
    found = tx.all(f"{sql} AND workflow = ?", tenant, workflow) if workflow else tx.all(sql, tenant)
    return {row[:3]: State(*row[3:]) for row in found}


def lock(
    tx: Transaction, tenant: str, workflow: str, declared: Iterable[Schedule], now: int
) -> dict[Key, State]:
    """Locks a workflow's schedules, and adds the rows that the declared ones lack."""
    tx.lock_names([f"schedule\0{tenant}\0{workflow}"])
    states = read(tx, tenant, workflow)
    for schedule in declared:
        if schedule.key not in states:
            # A pause is the workflow's, so that deploying another expression does not lift it.
            paused = next((each for each in states.values() if each.paused_by), State(now))
            new = State(now, paused_by=paused.paused_by, pause_reason=paused.pause_reason)
            tx.insert(_ROWS, (*schedule.key, *new))
            states[schedule.key] = new
    return states


def save(tx: Transaction, key: Key, state: State) -> None:
    tx.update(_ROWS, (*key, *state))


def advance(tx: Transaction, schedule: Schedule, now: int) -> int | None:
    """Starts what is due, and returns when to come back."""
    state = lock(tx, schedule.tenant, schedule.workflow, [schedule], now)[schedule.key]
    if (state.checked_at or state.done_until) > now + _PUNCTUAL:
        # A clock was ahead. Going back repeats no slot, since each one's run has a key.
        back_to = now if copies.held(tx, schedule.tenant) else now - _PUNCTUAL
        state = state._replace(done_until=back_to, utc_offset=None)
        if (state.skipped_at or 0) > now:
            state = state._replace(skipped_at=None, skipped_why=None)
    done_until = schedule.by_own_zone_data(state.done_until, state.utc_offset)
    slots = [] if state.paused_by else schedule.to_start(done_until, now)
    passed = schedule.passed(done_until, slots[0] - 1 if slots else now)
    state = _skip(tx, schedule, state, passed, "paused" if state.paused_by else "missed")
    for slot in slots:
        if schedule.overlap == "allow" or not is_live(tx, schedule.tenant, state.last_run, slot):
            state = state._replace(last_run=_start(tx, schedule, slot, now))
        else:
            state = _skip(tx, schedule, state, [slot], "overlap")
    done_until = slots[-1] if len(slots) == _SLOTS_AT_ONCE else max(now, done_until)
    offset = schedule.offset_at(done_until)
    save(tx, schedule.key, state._replace(done_until=done_until, utc_offset=offset, checked_at=now))
    return next(schedule.slots(done_until), None)


def stored(key: Key) -> Schedule:
    """As much of a schedule as its row tells: enough to work out its slots, but to start none."""
    tenant, workflow, (cron, _, zone) = *key[:2], key[2].rpartition(" ")

    def launch(slot: datetime) -> Launch:
        raise Invalid(f"this app does not declare a schedule for {workflow}")

    return Schedule(tenant, workflow, cron, check_zone(zone), "none", "skip", launch)


def _skip(tx: Transaction, schedule: Schedule, state: State, slots: list[int], why: str) -> State:
    """Puts these slots on record, but for any that another schedule or worker has started."""
    keys = {_run_key(schedule, slot): slot for slot in slots}
    sql = "SELECT key FROM run_keys WHERE tenant = ? AND key IN ({})"
    for (key,) in tx.among(sql, (schedule.tenant,), list(keys)):
        del keys[key]
    for slot in keys.values():
        feed.note(tx, schedule.tenant, "schedule.skipped", schedule.workflow, slot)
        state = state._replace(skipped_at=slot, skipped_why=why)
    return state


def _run_key(schedule: Schedule, slot: int) -> str:
    return f"schedule {schedule.workflow[:200]} {to_datetime(slot):%Y-%m-%dT%H:%M:%SZ}"


def is_live(tx: Transaction, tenant: str, run_id: str | None, since: int | None = None) -> bool:
    """With `since`, a later run does not count: missed slots that start together do not overlap."""
    try:
        first = rows.get(tx, tenant, run_id or "")
        return (since is None or first.created_at < since) and not rows.latest(tx, first).is_final
    except NotFound:
        return False


def _start(tx: Transaction, schedule: Schedule, slot: int, now: int) -> str:
    key = _run_key(schedule, slot)
    # Another of the workflow's schedules may have this slot too, in another time zone.
    if run_id := starting.run_of_key(tx, schedule.tenant, key):
        return run_id
    launch = schedule.launch(to_datetime(slot).astimezone(schedule.zone))
    start = Start(Scope.at(schedule.tenant, now), launch, key=key, by="schedule")
    return starting.start_one(tx, start).id
