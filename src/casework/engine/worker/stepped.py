"""A worker that a test can wait for, and kill. The test harness drives it."""

from casework.engine.worker import sweeps
from casework.engine.worker.attempts import Invocation
from casework.engine.worker.worker import Worker
from casework.runs import claiming, exclusives, locks, operations, triggers

PATIENCE_SECONDS = 30


class SteppedWorker(Worker):
    @property
    def is_stopping(self) -> bool:
        return self._stopping

    async def next_due(self) -> int | None:
        """Returns once nothing can move, with the time at which something next can."""
        while True:
            self._wake.set()
            await self._until(self._is_at_rest, PATIENCE_SECONDS)
            own = (self._discover, self._sweeper.keep_schedules, self._sweeper.sweep)
            for chore in (*own, *self._registry.chores):
                await chore()
            for chore in self._further_chores:
                await chore()
            await self._observer.start_due()
            await self._look_at_quarantine()
            now, worker = self._clock(), self._lease.worker
            await self._until(self._is_at_rest, PATIENCE_SECONDS)
            # A look that ends during the read could have news that the read has missed.
            takes = self._observer.takes
            backlog, owed, *chores = await self._database.read(
                lambda tx, now=now, worker=worker: (  # type: ignore[misc]
                    claiming.look(tx, worker),
                    tx.one("SELECT 1 FROM runs WHERE owner IS NOT NULL LIMIT 1")
                    or exclusives.overlooked(tx)
                    or locks.overlooked(tx)
                    or triggers.behind(tx, self._registry.triggers.values()),
                    sweeps.next_due(tx, now),
                    operations.next_look(tx, self._observer.known),
                )
            )
            times = [now if queue.ready else queue.first for queue in backlog.queues]
            chores += self._sweeper.slots.values()
            first = min([*times, *(time for time in chores if time is not None)], default=None)
            still = self._is_at_rest() and takes == self._observer.takes
            if still and not owed and (first is None or first > now):
                return first

    def _is_at_rest(self) -> bool:
        # It cannot see the runs of a workflow that was registered since its last poll.
        informed = self._died or self._advertised == self._registry.version
        has_work = not self._died and (self._has_stranded or self._suspects_since is not None)
        return informed and not (
            has_work or self._drivers or self._background or self._observer.is_busy
        )

    def die(self) -> None:
        """From this instant, nothing more of this worker reaches the database."""
        self._stopping = self._died = self._stragglers.is_silenced = True
        self._lease.close()
        for driver in list(self._drivers):
            for running in driver.abandon():
                if isinstance(running, Invocation):
                    running.task.cancel()
