"""`app.schedules`: looking at schedules, pausing them, and starting a run out of turn."""

import builtins
from collections.abc import Sequence
from typing import Any

from casework.clock import to_datetime
from casework.db import Transaction
from casework.errors import Conflict, NotFound
from casework.feed import log as feed
from casework.names import check_name
from casework.runs import copies, schedules, starting
from casework.runs.audit import Attribution
from casework.runs.records import ScheduleStatus
from casework.runs.schedules import Key, Schedule, State
from casework.runs.service import Looking, RunHandle
from casework.runs.starting import Start, Started
from casework.session import AppSession, Scope


class Schedules:
    """The tenant's schedules, by the names of their workflows. `app.schedule` declares one."""

    def __init__(self, session: AppSession, declared: Sequence[Schedule], runs: Looking) -> None:
        self._session, self._all_declared, self._runs = session, declared, runs

    async def list(self) -> builtins.list[ScheduleStatus]:
        """Lists the schedules that this app declares, or that any worker has ever had.

        Returns:
            The schedules, in the order of their workflows' names.
        """
        return await self._session.query(self._statuses)

    async def pause(
        self, workflow: str, *, by: str | None = None, reason: str | None = None
    ) -> builtins.list[ScheduleStatus]:
        """Skips a workflow's slots until it is resumed. Its live runs go on.

        Args:
            workflow: The workflow's name.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The workflow's schedules as they are now.

        Raises:
            NotFound: The workflow has no schedule.
        """
        name, who = check_name(workflow, "the workflow"), Attribution.of(by, reason)

        def work(tx: Transaction, scope: Scope) -> builtins.list[ScheduleStatus]:
            states = self._lock(tx, scope, name)
            if not any(state.paused_by for state in states.values()):
                for key, state in states.items():
                    paused = state._replace(paused_by=who.by, pause_reason=who.reason)
                    schedules.save(tx, key, paused)
                feed.note(tx, scope.tenant, "schedule.paused", name, scope.now)
            return self._statuses(tx, scope, name)

        return await self._session.change(work)

    async def resume(self, workflow: str) -> builtins.list[ScheduleStatus]:
        """Lifts a pause. The slots that passed during it stay skipped.

        Args:
            workflow: The workflow's name.

        Returns:
            The workflow's schedules as they are now.

        Raises:
            NotFound: The workflow has no schedule.
        """
        name = check_name(workflow, "the workflow")

        def work(tx: Transaction, scope: Scope) -> builtins.list[ScheduleStatus]:
            paused = [key for key, state in self._lock(tx, scope, name).items() if state.paused_by]
            for key in paused:  # skips what no worker was there to see
                schedules.advance(tx, self._schedule(key), scope.now)
            tx.execute(
                "UPDATE schedules SET paused_by = NULL, pause_reason = NULL"
                " WHERE tenant = ? AND workflow = ?",
                *(scope.tenant, name),
            )
            if paused:
                feed.note(tx, scope.tenant, "schedule.resumed", name, scope.now)
            return self._statuses(tx, scope, name)

        return await self._session.change(work)

    async def trigger(self, workflow: str, *, by: str | None = None) -> RunHandle[Any]:
        """Starts a run now, even while paused, as if this instant were a slot.

        Args:
            workflow: The name of a workflow that this app declares a schedule for.
            by: Who starts it. Defaults to the system user.

        Returns:
            The run.

        Raises:
            NotFound: This app declares no schedule for the workflow.
            Conflict: The schedule's last run is live and it allows no overlap, or the store is a
                copy.
        """
        name, who = check_name(workflow, "the workflow"), Attribution.of(by, None)
        declared = self._declared(tenant := self._session.tenant(), name)
        if not declared:
            raise NotFound(f"this app declares no schedule for {name!r}", what="schedule", id=name)

        def work(tx: Transaction, scope: Scope) -> Started:
            if copies.held(tx, tenant):
                raise Conflict(f"this store is a copy, and starts no schedule: {copies.ADVICE}")
            states = self._lock(tx, scope, name)
            for schedule in declared:
                last = states[schedule.key].last_run
                if schedule.overlap == "skip" and schedules.is_live(tx, tenant, last):
                    problem = (
                        f"run {last} of {name} is still live, and its schedule allows no overlap"
                    )
                    raise Conflict(problem, run_id=last)
            launch = declared[0].launch(to_datetime(scope.now).astimezone(declared[0].zone))
            started = starting.start_one(tx, Start(scope, launch, by=who.by))
            for schedule in declared:
                schedules.save(tx, schedule.key, states[schedule.key]._replace(last_run=started.id))
            return started

        return RunHandle((await self._session.change(work)).id, True, tenant, self._runs)

    def _declared(self, tenant: str, workflow: str | None) -> builtins.list[Schedule]:
        mine = (each for each in self._all_declared if each.tenant == tenant)
        return [each for each in mine if workflow in (None, each.workflow)]

    def _schedule(self, key: Key) -> Schedule:
        return next(
            (each for each in self._all_declared if each.key == key), None
        ) or schedules.stored(key)

    def _lock(self, tx: Transaction, scope: Scope, name: str) -> dict[Key, State]:
        states = schedules.lock(
            tx, scope.tenant, name, self._declared(scope.tenant, name), scope.now
        )
        if not states:
            raise NotFound(f"no workflow named {name!r} has a schedule", what="schedule", id=name)
        return states

    def _statuses(
        self, tx: Transaction, scope: Scope, workflow: str | None = None
    ) -> builtins.list[ScheduleStatus]:
        unseen = {each.key: State(scope.now) for each in self._declared(scope.tenant, workflow)}
        states = unseen | schedules.read(tx, scope.tenant, workflow)
        return [_status(self._schedule(key), states[key]) for key in sorted(states)]


def _status(schedule: Schedule, state: State) -> ScheduleStatus:
    next_slot = next(schedule.slots(state.done_until), None)
    return ScheduleStatus(
        workflow=schedule.workflow,
        cron=schedule.cron,
        tz=str(schedule.zone.key),
        next_at=None if next_slot is None else to_datetime(next_slot),
        last_run=state.last_run,
        paused_by=state.paused_by,
        pause_reason=state.pause_reason,
        skipped_at=None if state.skipped_at is None else to_datetime(state.skipped_at),
        skipped_why=state.skipped_why,
    )
