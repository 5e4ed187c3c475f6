"""`app.deadlines` and `ctx.deadlines`."""

from datetime import datetime
from functools import partial

from casework import codec
from casework.cases.deadlines import store
from casework.cases.deadlines.calendar import Calendar
from casework.cases.deadlines.records import Deadline, DeadlineState, DeadlineSweep
from casework.cases.deadlines.store import DEADLINE
from casework.clock import Duration, check_when, to_datetime
from casework.db import Transaction
from casework.errors import Invalid
from casework.names import MAX_NOTE_BYTES, check_name, check_optional_name
from casework.paging import Page, check_limit
from casework.session import Operation, Scope, Session
from casework.subjects import Thing
from casework.sweeping import sweep_all

_PAGE = codec.Shape(Page[Deadline])


def check_deadline(case_id: str, name: str) -> dict[str, str]:
    return {
        "case_id": check_name(case_id, "the case id"),
        "name": check_name(name, "the deadline's name"),
    }


def _quoted(*deadlines: Deadline) -> list[Thing]:
    """Of a deadline, only the note and the later accounts are its case's content."""
    return [
        ("case", each.case_id)
        for each in deadlines
        if each.acknowledgement and (each.acknowledgement.note or each.later_acknowledgements)
    ]


class Deadlines:
    """The deadlines of cases. Workers sweep them; everything else works without one."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def add(
        self,
        case_id: str,
        name: str,
        due: datetime | Duration,
        *,
        warn_at: datetime | Duration | None = None,
        calendar: Calendar | None = None,
    ) -> Deadline:
        """Registers a deadline. The first registration of a name stands.

        Args:
            case_id: The id of the case.
            name: The deadline's name in that case.
            due: An instant, or a duration from now.
            warn_at: When it becomes `warned`, likewise.
            calendar: Records which calendar gave `due`.

        Returns:
            The deadline, as it was first registered.

        Raises:
            NotFound: There is no such case.
            Conflict: The case is closed.
        """
        which = check_deadline(case_id, name)
        due_at = check_when(due, "due")
        warning = None if warn_at is None else check_when(warn_at, "warn_at")
        if calendar is not None and not isinstance(calendar, Calendar):
            raise Invalid(f"calendar must be a Calendar, not {type(calendar).__name__}")
        digest = None if calendar is None else calendar.digest

        def work(tx: Transaction, scope: Scope) -> Deadline:
            warn = to_datetime(warning(scope.now)) if warning else None
            new = Deadline(
                case_id, name, to_datetime(due_at(scope.now)), warn, digest, DeadlineState.PENDING
            )
            return store.add(tx, scope.tenant, new)

        # The instants are left out of the call's identity, so a changed calendar breaks no replay.
        return await self._session.write(Operation("deadlines.add", which, DEADLINE, work))

    async def get(self, case_id: str, name: str) -> Deadline:
        """Reads one deadline.

        Args:
            case_id: The id of the case.
            name: The deadline's name in that case.

        Returns:
            The deadline.

        Raises:
            NotFound: The case has no such deadline.
        """
        return await self._session.read(
            Operation(
                "deadlines.get",
                check_deadline(case_id, name),
                DEADLINE,
                lambda tx, scope: store.get(tx, scope.tenant, case_id, name),
                quotes=_quoted,
            )
        )

    async def meet(self, case_id: str, name: str, *, at: datetime | None = None) -> Deadline:
        """Records that what was due has been done.

        Args:
            case_id: The id of the case.
            name: The deadline's name in that case.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The deadline as `met`, or as `breached` if this comes after its due instant.

        Raises:
            NotFound: The case has no such deadline.
            AlreadyFinal: It has been cancelled.
        """
        return await self._end("deadlines.meet", case_id, name, DeadlineState.MET, at)

    async def cancel(self, case_id: str, name: str, *, at: datetime | None = None) -> Deadline:
        """Records that a deadline no longer applies.

        Args:
            case_id: The id of the case.
            name: The deadline's name in that case.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The deadline as `cancelled`, or as `breached` if this comes after its due instant.

        Raises:
            NotFound: The case has no such deadline.
            AlreadyFinal: It has been met.
        """
        return await self._end("deadlines.cancel", case_id, name, DeadlineState.CANCELLED, at)

    async def _end(
        self, operation: str, case_id: str, name: str, state: DeadlineState, at: datetime | None
    ) -> Deadline:
        work = partial(store.end, case_id=case_id, name=name, wanted=state)
        return await self._session.write(
            Operation(operation, check_deadline(case_id, name), DEADLINE, work, at=at)
        )

    async def acknowledge(
        self,
        case_id: str,
        name: str,
        *,
        by: str,
        note: str | None = None,
        at: datetime | None = None,
    ) -> bool:
        """Accounts for a breach, which takes it off the list of `breached`.

        Args:
            case_id: The id of the case.
            name: The deadline's name in that case.
            by: Who accounts for it.
            note: What they have to say.
            at: The instant to take as now, in place of the clock's.

        Returns:
            False if somebody already has. The first account stands, and this one joins the
            deadline's `later_acknowledgements`, unless it only repeats one.

        Raises:
            NotFound: The case has no such deadline.
            Conflict: The deadline is not breached, or has 100 later accounts.
        """
        account = {
            "by": check_name(by, "by"),
            "note": check_optional_name(note, "the note", MAX_NOTE_BYTES),
        }
        return await self._session.write(
            Operation(
                "deadlines.acknowledge",
                {**check_deadline(case_id, name), **account},
                codec.ANY,
                lambda tx, scope: store.acknowledge(tx, scope, case_id, name, by, note),
                quotes=lambda _: [("case", case_id)] if note else [],
                at=at,
            )
        )

    async def list(
        self, case_id: str, *, limit: int = 1000, after: str | None = None
    ) -> Page[Deadline]:
        """Lists a case's deadlines, in any state.

        Args:
            case_id: The id of the case.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, by due instant.
        """
        arguments = {"case_id": check_name(case_id, "the case id"), "limit": check_limit(limit)}
        return await self._session.read(
            Operation(
                "deadlines.list",
                {**arguments, "after": after},
                _PAGE,
                lambda tx, scope: store.of_case(tx, scope.tenant, case_id, limit, after),
                quotes=lambda page: _quoted(*page),
            )
        )

    async def due(
        self, *, at: datetime | None = None, limit: int = 100, after: str | None = None
    ) -> Page[Deadline]:
        """Lists the outstanding deadlines whose warning or due instant has come.

        Args:
            at: The instant to take as now, in place of the clock's.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, the earliest first.
        """
        return await self._session.read(
            Operation(
                "deadlines.due",
                {"limit": check_limit(limit), "after": after},
                _PAGE,
                lambda tx, scope: store.due(tx, scope, limit, after),
                at=at,
            )
        )

    async def breached(self, *, limit: int = 100, after: str | None = None) -> Page[Deadline]:
        """Lists the breaches that nobody has acknowledged, those of closed cases too.

        Args:
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, longest overdue first.
        """
        return await self._session.read(
            Operation(
                "deadlines.breached",
                {"limit": check_limit(limit), "after": after},
                _PAGE,
                lambda tx, scope: store.breached(tx, scope.tenant, limit, after),
            )
        )

    async def sweep(self, *, at: datetime | None = None) -> DeadlineSweep:
        """Warns and breaches all that are due, in small transactions, as workers do.

        Args:
            at: The instant to take as now, in place of the clock's.

        Returns:
            What this sweep did.
        """
        return await sweep_all(self._session, "deadlines.sweep", store.sweep, DeadlineSweep, at)
