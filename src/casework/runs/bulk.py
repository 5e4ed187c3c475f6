"""Acting on all the runs that match a filter, as `app.runs.matching` offers it."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from casework.db import Transaction
from casework.errors import CaseworkError, Conflict, Unavailable
from casework.journal import ledger
from casework.journal.rows import RunRow
from casework.runs import control, listing, repair, retrying
from casework.runs.actions import VERDICT_HINTS, Rule, action, declared_by, perform
from casework.runs.audit import Attribution, AuditStamp
from casework.runs.records import BulkReport
from casework.session import AppSession

Progress = Callable[[int, int], None]
#: By each run's id, what it needed repaired when it matched.
Matches = dict[str, str | None]

# Each run has its own transaction. This many share a commit on SQLite, and leave room for others.
_PORTION = 8


class Matching:
    """The runs that match a filter, as `app.runs.matching` selects them.

    An action covers the runs that match when it begins, oldest first, and commits as it goes. A
    run that refuses does not stop the others. If it is cut short, what was done stays done.
    """

    def __init__(
        self,
        session: AppSession,
        shape_of: repair.ShapeOf,
        wanted: listing.Filter,
        matches: Matches | None = None,
        as_shown: Callable[[RunRow], bool] | None = None,
    ) -> None:
        self._session, self._shape_of = session, shape_of
        self._wanted, self._fixed, self._as_shown = wanted, matches, as_shown

    async def count(self) -> int:
        """Counts the runs.

        Returns:
            How many match now, or are in the snapshot.
        """
        if self._fixed is not None:
            return len(self._fixed)
        return await self._session.query(partial(listing.count, wanted=self._wanted))

    async def snapshot(self) -> "Matching":
        """Fixes the selection, so that an action covers just the runs that a person agreed to.

        Returns:
            The runs that match now, and no run that comes to match later.
        """
        return Matching(self._session, self._shape_of, self._wanted, await self._matches())

    @action()
    async def pause(
        self, *, by: str | None = None, reason: str | None = None, progress: Progress | None = None
    ) -> BulkReport:
        """Pauses each run that matches.

        Args:
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            progress: Is called now and then with the number of runs handled, and their total.

        Returns:
            How many runs it was applied to, and why the others refused.

        Raises:
            Invalid: An argument is malformed. No run is changed.
        """
        return await self._each(await self._matches(), by, reason, control.pause, progress)

    @action()
    async def resume(
        self, *, by: str | None = None, reason: str | None = None, progress: Progress | None = None
    ) -> BulkReport:
        """Resumes each run that matches.

        Args:
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            progress: Is called now and then with the number of runs handled, and their total.

        Returns:
            How many runs it was applied to, and why the others refused.

        Raises:
            Invalid: An argument is malformed. No run is changed.
        """
        return await self._each(await self._matches(), by, reason, control.resume, progress)

    @action()
    async def cancel(
        self,
        *,
        by: str | None = None,
        reason: str | None = None,
        force: bool = False,
        progress: Progress | None = None,
    ) -> BulkReport:
        """Cancels each run that matches, with its descendants.

        Args:
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            force: Runs no more workflow code, and so no compensation.
            progress: Is called now and then with the number of runs handled, and their total.

        Returns:
            How many runs it was applied to, and why the others refused.

        Raises:
            Invalid: An argument is malformed. No run is changed.
        """
        rule = partial(control.cancel, force=bool(force))
        return await self._each(await self._matches(), by, reason, rule, progress)

    @action()
    async def retry(
        self, *, by: str | None = None, reason: str | None = None, progress: Progress | None = None
    ) -> BulkReport:
        """Retries each failed run that matches.

        Args:
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            progress: Is called now and then with the number of runs handled, and their total.

        Returns:
            How many runs it was applied to, and why the others refused.

        Raises:
            Invalid: An argument is malformed. No run is changed.
        """
        matches = await self._matches()
        return await self._each(matches, by, reason, retrying.retry, progress, takes_name=True)

    @action(**VERDICT_HINTS)
    async def repair(
        self,
        verdict: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        result: Any = None,
        progress: Progress | None = None,
    ) -> BulkReport:
        """Gives one verdict on the call in doubt of each run that matches.

        A run refuses if it has had a verdict before, or unless it has just one call in doubt,
        which needed repair when the run matched. Look at such a run, and repair it alone.

        Args:
            verdict: `"succeeded"`, `"failed"`, `"retry"` or `"cancel"`, as for one run.
            by: Who gives it.
            reason: How you know. It must be given.
            result: For `"succeeded"`, what each call would have returned.
            progress: Is called now and then with the number of runs handled, and their total.

        Returns:
            How many runs it was applied to, and why the others refused.

        Raises:
            Invalid: An argument is malformed. No run is changed.
        """
        chosen, matches = repair.check_verdict(verdict, reason, result), await self._matches()

        def rule(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
            if row.doubt is None or row.doubt != matches.get(row.id):
                why = "has changed since it matched" if row.doubt else "has no call to repair"
                raise Conflict(f"run {row.id} {why}", run_id=row.id)
            # Or repeating the action would rule on a doubt that its first time has led to.
            if ledger.load(tx, row, payloads=False)[0].last_repaired:
                problem = f"run {row.id} has had a verdict before: look at it, and repair it alone"
                raise Conflict(problem, run_id=row.id)
            about = repair.About(row.id, None, None, None)
            repair.repair(
                tx, row, stamp, chosen, about=about, result=result, shape_of=self._shape_of
            )

        return await self._each(matches, by, reason, rule, progress)

    async def _matches(self) -> Matches:
        if self._fixed is not None:
            return self._fixed
        return dict(await self._session.query(partial(listing.matches, wanted=self._wanted)))

    async def _each(
        self,
        matches: Matches,
        by: str | None,
        reason: str | None,
        rule: Rule,
        progress: Progress | None,
        *,
        takes_name: bool = False,
    ) -> BulkReport:
        def checked(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
            if self._as_shown and not self._as_shown(row):
                now = listing.trouble(row, detailed=True) or row.status
                raise Conflict(f"run {row.id} has changed since you looked: {now}", run_id=row.id)
            rule(tx, row, stamp)

        ids, refused = list(matches), dict[str, str]()
        act = partial(perform, by=Attribution.of(by, reason), rule=checked, takes_name=takes_name)
        for start in range(0, len(ids), _PORTION):
            portion = ids[start : start + _PORTION]
            outcomes = await asyncio.gather(
                *(act(self._session, run_id) for run_id in portion), return_exceptions=True
            )
            for run_id, outcome in zip(portion, outcomes, strict=True):
                if isinstance(outcome, CaseworkError) and not isinstance(outcome, Unavailable):
                    refused[run_id] = str(outcome)
                elif isinstance(outcome, BaseException):
                    raise outcome
            if progress:
                progress(start + len(portion), len(ids))
        return BulkReport(len(ids) - len(refused), refused)


BULK_ACTIONS = declared_by(Matching)
