"""Schedules. A row says how far each has got, and a run's key makes each slot happen once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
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
    ) -> "Schedule":
        schedule = cls(
            tenant,
            workflow,
            " ".join(check_name(cron, "the cron expression").split()),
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

        try:
            moments = CronSim(self.cron, to_datetime(after).astimezone(self.zone))
        except CronSimError as error:
            raise Invalid(f"{self.cron!r} is not a cron expression: {error}") from None
        for moment in moments:
            # Seen from the second half of a repeated hour, its slot comes up again.
            if (slot := from_datetime(moment, "the slot")) > after:
                yield (after := slot)

    def latest(self, after: int, now: int) -> list[int]:
        """Looks back ever further, so that years of downtime cost little."""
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
    [(done_until, last_run)] = tx.all(
        "INSERT INTO schedules (tenant, workflow, cron, done_until) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (tenant, workflow, cron) DO UPDATE SET done_until = schedules.done_until"
        " RETURNING done_until, last_run",
        *(*key, now),
    )
    slots = schedule.to_start(done_until, now)
    for slot in slots:
        if schedule.overlap == "allow" or not _was_at_work(tx, schedule.tenant, last_run, slot):
            last_run = _start(tx, schedule, slot, now)
    done_until = slots[-1] if len(slots) == _SLOTS_AT_ONCE else max(now, done_until)
    tx.execute(
        "UPDATE schedules SET done_until = ?, last_run = ?"
        " WHERE tenant = ? AND workflow = ? AND cron = ?",
        *(done_until, last_run, *key),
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
