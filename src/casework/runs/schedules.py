"""Cron schedules. A row tracks each one's progress, and run keys make each slot start once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from casework.clock import SECOND, from_datetime, system_clock, to_datetime
from casework.db import Transaction
from casework.errors import Invalid, NotFound
from casework.journal import rows
from casework.names import check_choice, check_name, check_zone
from casework.runs import starting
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

    def to_start(self, after: int, now: int) -> list[int]:
        if self.missed == "all":
            return list(islice(takewhile(now.__ge__, self.slots(after)), _SLOTS_AT_ONCE))
        return self.latest(max(after, now - _PUNCTUAL) if self.missed == "none" else after, now)


def advance(tx: Transaction, schedule: Schedule, now: int) -> int | None:
    """Starts what is due, and returns when to come back."""
    key = (schedule.tenant, schedule.workflow, f"{schedule.cron} {schedule.zone.key}")
    [(done_until, offset, last_run)] = tx.all(
        "INSERT INTO schedules (tenant, workflow, cron, done_until) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (tenant, workflow, cron) DO UPDATE SET done_until = schedules.done_until"
        " RETURNING done_until, utc_offset, last_run",
        *(*key, now),
    )
    done_until = schedule.by_own_zone_data(done_until, offset)
    slots = schedule.to_start(done_until, now)
    for slot in slots:
        if schedule.overlap == "allow" or not _was_at_work(tx, schedule.tenant, last_run, slot):
            last_run = _start(tx, schedule, slot, now)
    done_until = slots[-1] if len(slots) == _SLOTS_AT_ONCE else max(now, done_until)
    tx.execute(
        "UPDATE schedules SET done_until = ?, utc_offset = ?, last_run = ?"
        " WHERE tenant = ? AND workflow = ? AND cron = ?",
        *(done_until, schedule.offset_at(done_until), last_run, *key),
    )
    return next(schedule.slots(done_until), None)


def _was_at_work(tx: Transaction, tenant: str, run_id: str | None, slot: int) -> bool:
    """Missed slots that are started together do not overlap one another."""
    try:
        first = rows.get(tx, tenant, run_id or "")
        return first.created_at < slot and not rows.latest(tx, first).is_final
    except NotFound:
        return False


def _start(tx: Transaction, schedule: Schedule, slot: int, now: int) -> str:
    instant = to_datetime(slot)
    key = f"schedule {schedule.workflow[:200]} {instant:%Y-%m-%dT%H:%M:%SZ}"
    # Another of the workflow's schedules may have this slot too, in another time zone.
    if run_id := starting.run_of_key(tx, schedule.tenant, key):
        return run_id
    launch = schedule.launch(instant.astimezone(schedule.zone))
    start = Start(Scope.at(schedule.tenant, now), launch, key=key, by="schedule")
    return starting.start_one(tx, start).id
