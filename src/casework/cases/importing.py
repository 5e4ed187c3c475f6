"""Importing an event log. Each portion of cases is one transaction, and adds only what is new."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING

from casework import codec, tombstones
from casework.cases import links, store
from casework.cases.deadlines import store as deadlines
from casework.cases.deadlines.records import Deadline, DeadlineState
from casework.cases.records import CaseStatus
from casework.clock import to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import marks
from casework.errors import AlreadyFinal, Outstanding
from casework.names import check_name, check_optional_name
from casework.session import AppSession, Scope

if TYPE_CHECKING:
    from casework.tabular.logs import Trace

DEADLINE = "deadline"

_EVENT_IDS = Table.of("case_history", "tenant case_id id", key=3)
_CLOSINGS = Table.of("imported_closings", "tenant case_id", key=2)
_DEADLINE_STATES = Table.of("deadlines", "tenant case_id name state", key=3)
_STATUSES = Table.of("cases", "tenant id status", key=2)


@dataclass(frozen=True)
class LogTotals:
    """Counts for the cases that a log names, whether this import or an earlier one brought them.

    Attributes:
        cases: How many there are.
        events: The events in their histories.
        breached: Those whose deadline is breached.
        open: Those that are not closed.
        erased: Those that were left out, and not counted above, since they have been erased.
    """

    cases: int
    events: int
    breached: int
    open: int
    erased: int = 0


class LogImport:
    """Adds `import_log` to `app.cases`. It reads a file, so `ctx.cases` does not have it."""

    _app_session: AppSession

    async def import_log(
        self,
        path: str | os.PathLike[str],
        *,
        case: str = "case:concept:name",
        activity: str = "concept:name",
        time: str = "time:timestamp",
        actor: str | None = None,
        deadline: str | None = None,
        closed: str | None = None,
        kind: str = "case",
        tz: str | None = None,
        dates: str | None = None,
        encoding: str = "utf-8",
        sheet: str | None = None,
        columns: Sequence[str] | None = None,
        totals: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> LogTotals:
        """Gives each case of a log its rows as history. Importing again adds only what is new.

        A case that has been erased is left out.

        Args:
            path: A CSV file or an `.xlsx` workbook, with one row an event.
            case: The column of the case that a row belongs to.
            activity: The column of what happened.
            time: The column of when it happened.
            actor: The column of who did it. By default `org:resource`, if it is there.
            deadline: The column of when the case is due.
            closed: The column of when the case closed.
            kind: The cases' kind. A case has the key `{kind: name}`.
            tz: The zone of times that have none, such as `Europe/Berlin`.
            dates: How to read a date such as 01/02/03: `dmy`, `mdy` or `ymd`.
            encoding: The encoding of a CSV file.
            sheet: Which sheet to read, if a workbook has several.
            columns: The names of the columns, in order, if the file has no header.
            totals: For a last row that looks like totals: `skip` it, or `keep` it as an event.
            progress: Hears how many events are done, of how many.

        Returns:
            The counts for the cases that the log names.

        Raises:
            Invalid: The file or one of its rows cannot be read. Nothing has been written.
        """
        from casework.tabular.dates import Dates
        from casework.tabular.logs import Columns, EventLog
        from casework.tabular.sources import open_file
        from casework.tabular.totals import check_policy

        session = self._app_session
        session.scope()  # refuses workflow code that uses the app
        check_name(kind, "the cases' kind")
        check_optional_name(sheet, "the sheet")
        check_policy(totals)
        roles, notation = Columns(case, activity, time, actor, deadline, closed), Dates(dates, tz)

        def load() -> EventLog:
            log = EventLog(open_file(path, encoding, sheet, case), roles, notation, columns)
            try:
                log.load(totals)
            except BaseException:
                log.close()
                raise
            return log

        counts: Counter[str] = Counter()
        with closing(await asyncio.to_thread(load)) as log:
            done = 0
            for traces in log.portions():
                counts += await session.change(partial(_import, kind=kind, traces=traces))
                done += sum(len(trace.events) for trace in traces)
                if progress:
                    progress(done, log.size)
        return LogTotals(*(counts[field.name] for field in fields(LogTotals)))


def _import(tx: Transaction, scope: Scope, kind: str, traces: Sequence["Trace"]) -> Counter[str]:
    tenant, names = scope.tenant, [trace.name for trace in traces]
    tombstones.exclude_erasures(tx, tenant)
    tx.lock_names(store.key_locks(tenant, tuple((kind, name) for name in names)))
    ids, new = _imported_before(tx, tenant, kind, names), set()
    erased = _erased(tx, tenant, kind, traces, ids)
    left_out = Counter(erased=sum(trace.last for trace in traces if trace.name in erased))
    traces = [trace for trace in traces if trace.name not in erased]
    for trace in traces:
        if trace.name not in ids:
            spec = store.CaseSpec(kind, ((kind, trace.name),))
            ids[trace.name], opened = store.open_or_find(
                tx, scope._replace(now=trace.opened_at), spec
            )
            if opened:
                new.add(trace.name)
    cases = [(ids[trace.name], trace) for trace in traces]
    _add_events(tx, tenant, cases)
    whole = [(case_id, trace) for case_id, trace in cases if trace.last]
    keys = [(tenant, case_id) for case_id, _ in whole]
    dated = {row[1] for row in tx.fetch(_DEADLINE_STATES, [(*key, DEADLINE) for key in keys])}
    closed_once = {case_id for _, case_id in tx.fetch(_CLOSINGS, keys)}
    for case_id, trace in whole:
        closes = trace.closed_at is not None and case_id not in closed_once
        if case_id not in dated:
            _add_deadline(tx, scope, case_id, trace, is_new=trace.name in new)
        elif closes:
            _meet_deadline(tx, scope, case_id, trace)
        if closes:
            _close(tx, scope, case_id)
    return _totals(tx, tenant, [case_id for case_id, _ in whole]) + left_out


def _erased(
    tx: Transaction, tenant: str, kind: str, traces: Sequence["Trace"], ids: dict[str, str]
) -> set[str]:
    """A case that began after the erasure is another one, as is one that was there beside it."""
    times = tombstones.find(tx, tenant, [("key", (kind, trace.name)) for trace in traces])
    sql = "SELECT 1 FROM cases WHERE tenant = ? AND id = ? AND opened_at <= ?"
    return {
        trace.name
        for trace in traces
        if (at := times.get(("key", (kind, trace.name)))) is not None
        and trace.opened_at <= at
        and not (trace.name in ids and tx.one(sql, tenant, ids[trace.name], at))
    }


def _imported_before(tx: Transaction, tenant: str, kind: str, names: list[str]) -> dict[str, str]:
    """Finds the cases, open or closed, that have these keys. One with imported history wins."""
    with_history = (
        "SELECT value, case_id FROM case_keys k WHERE tenant = ? AND namespace = ?"
        f" AND value IN ({marks(names)}) AND held = {{}} AND (SELECT 1 FROM case_history h"
        " WHERE h.tenant = k.tenant AND h.case_id = k.case_id LIMIT 1) = 1"
    )
    # One statement, so that a case that somebody closes meanwhile is on one side or the other.
    sql = f"{with_history.format(0)} UNION ALL {with_history.format(1)}"
    return dict(sorted(tx.all(sql, *(tenant, kind, *names) * 2), reverse=True))


def _add_events(tx: Transaction, tenant: str, cases: Sequence[tuple[str, "Trace"]]) -> None:
    events = {(tenant, case_id, each.id): each for case_id, trace in cases for each in trace.events}
    stored = set(tx.fetch(_EVENT_IDS, list(events)))
    for key, event in events.items():
        if key not in stored:
            attributes = codec.store(event.attributes, None, "an event's attributes")
            tx.insert(
                links.HISTORY, (*key, event.at, event.line, event.activity, event.actor, attributes)
            )


def _add_deadline(
    tx: Transaction, scope: Scope, case_id: str, trace: "Trace", *, is_new: bool
) -> None:
    if trace.due is None:
        return
    deadline = Deadline(
        case_id, DEADLINE, to_datetime(trace.due), None, None, DeadlineState.PENDING
    )
    if trace.closed_at is not None:
        deadline = deadlines.ended(deadline, DeadlineState.MET, scope._replace(now=trace.closed_at))
    if is_new:  # nobody else can see the case yet
        deadlines.insert(tx, scope.tenant, deadline)
    elif store.lock(tx, scope.tenant, case_id) is not CaseStatus.CLOSED:
        deadlines.add(tx, scope.tenant, deadline)
    elif trace.closed_at is not None and not deadlines.find(tx, scope.tenant, case_id, DEADLINE):
        deadlines.insert(tx, scope.tenant, deadline)  # it has ended, so the case stays closed


def _meet_deadline(tx: Transaction, scope: Scope, case_id: str, trace: "Trace") -> None:
    if trace.closed_at is not None:
        with suppress(AlreadyFinal):  # somebody has cancelled it
            at_closing = scope._replace(now=trace.closed_at)
            deadlines.end(tx, at_closing, case_id, DEADLINE, DeadlineState.MET)


def _close(tx: Transaction, scope: Scope, case_id: str) -> None:
    with suppress(Outstanding):  # it has a deadline that the log knows nothing of
        store.set_status(tx, scope, case_id, CaseStatus.CLOSED)
        tx.insert(_CLOSINGS, (scope.tenant, case_id))


def _totals(tx: Transaction, tenant: str, ids: list[str]) -> Counter[str]:
    if not ids:
        return Counter()
    sql = f"SELECT count(*) FROM case_history WHERE tenant = ? AND case_id IN ({marks(ids)})"
    states = tx.fetch(_DEADLINE_STATES, [(tenant, case_id, DEADLINE) for case_id in ids])
    statuses = tx.fetch(_STATUSES, [(tenant, case_id) for case_id in ids])
    return Counter(
        cases=len(ids),
        events=tx.all(sql, tenant, *ids)[0][0],
        breached=sum(state == DeadlineState.BREACHED for *_, state in states),
        open=sum(status != CaseStatus.CLOSED for *_, status in statuses),
    )
