"""Erasing and holding, as `app.runs`, `app.cases`, `app.events` and `app.erasures` offer them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from casework import codec, tombstones
from casework.cases import links
from casework.cases import service as cases_service
from casework.cases import store as cases
from casework.cases.importing import LogImport
from casework.db import Transaction
from casework.erasure import finishing, holds, keys, receipts, responses
from casework.erasure.plans import Plan
from casework.erasure.records import Erased, Erasure, Hold
from casework.errors import CaseworkError, Invalid, Unavailable
from casework.events import matching
from casework.events import service as events_service
from casework.journal import rows
from casework.names import check_name
from casework.paging import Page, check_limit
from casework.runs import service as runs_service
from casework.runs import steering
from casework.runs.audit import Attribution
from casework.runs.results import Results
from casework.runs.workers import LiveWorkers
from casework.session import AppSession, Operation, Scope

Gather = Callable[[Transaction, Scope, Plan], None]

_CANCEL_TIMEOUT_SECONDS = 5
_RECEIPT = codec.Shape(Erasure)


async def _erase(
    session: AppSession, attribution: Attribution, gather: Gather, *, leave_pending: bool = False
) -> Erasure:
    def work(tx: Transaction, scope: Scope) -> Erasure:
        tombstones.exclude_latecomers(tx, scope.tenant)
        gather(tx, scope, plan := Plan(tx, scope))
        return plan.erase(attribution.at(scope.now), leave_pending=leave_pending)

    return await receipts.scrubbed(session, await session.change(work))


async def _preview(session: AppSession, gather: Gather) -> Erased:
    def work(tx: Transaction, scope: Scope) -> Erased:
        gather(tx, scope, plan := Plan(tx, scope, locking=False))
        return plan.preview()

    return await session.query(work)


def _run_tree(run_id: str) -> Gather:
    check_name(run_id, "the run id")
    return lambda tx, scope, plan: plan.add_runs([rows.get(tx, scope.tenant, run_id).id])


def check_hold(by: str | None, reason: str | None) -> Attribution:
    if reason is None:
        raise Invalid("a legal hold needs a reason")
    return Attribution.of(by, reason)


def check_switches(**switches: bool) -> None:
    for name, given in switches.items():
        if not isinstance(given, bool):  # the text "no" would count as true, and erase more
            raise Invalid(f"{name} must be True or False, not {given!r:.40}")


class _Holdable:
    _kind: ClassVar[holds.Kind]
    _app_session: AppSession
    _lock: ClassVar[Callable[[Transaction, str, str], object]]

    async def hold(self, id: str, *, by: str | None = None, reason: str | None = None) -> bool:
        """Places a legal hold, which blocks every way of erasing or pruning it.

        Args:
            id: The id of the run or the case.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why it must be kept. It is required.

        Returns:
            False if it was held already. That hold stands.

        Raises:
            NotFound: It does not exist.
        """
        return await self._change_hold(id, check_hold(by, reason), holds.place)

    async def release_hold(
        self, id: str, *, by: str | None = None, reason: str | None = None
    ) -> bool:
        """Lifts its legal hold.

        Args:
            id: The id of the run or the case.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            Whether it was held.

        Raises:
            NotFound: It does not exist.
        """
        return await self._change_hold(id, Attribution.of(by, reason), holds.lift)

    async def _change_hold(
        self, thing: str, attribution: Attribution, change: Callable[..., bool]
    ) -> bool:
        check_name(thing, f"the {self._kind} id")

        def work(tx: Transaction, scope: Scope) -> bool:
            type(self)._lock(tx, scope.tenant, thing)
            return change(tx, scope.tenant, self._kind, thing, attribution.at(scope.now))

        return await self._app_session.change(work)


class Runs(steering.Runs, _Holdable):
    __doc__ = steering.Runs.__doc__
    _kind, _lock = "run", rows.lock

    def __init__(
        self, session: AppSession, annotations: runs_service.Annotations, waiting: Results
    ) -> None:
        super().__init__(session, annotations, waiting)
        self._app_session = session

    async def erase(self, id: str, *, by: str | None = None, reason: str | None = None) -> Erasure:
        """Erases the payloads and tasks of a finished run and its descendants. Its chain stays.

        A run that got the result of one of their effects with `once=` loses its payloads too, once
        it has ended.

        Args:
            id: The run's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The receipt.

        Raises:
            NotFound: There is no such run.
            Outstanding: A run that it would touch is still live. Nothing was erased.
            OnHold: A legal hold covers something that it would touch. Nothing was erased.
        """
        gather = _run_tree(id)
        return await _erase(self._app_session, Attribution.of(by, reason), gather)

    async def preview_erasure(self, id: str) -> Erased:
        """Shows what `erase` would erase now, and changes nothing.

        Args:
            id: The run's id.

        Returns:
            The ids of all that would lose its content.

        Raises:
            NotFound: There is no such run.
            OnHold: A legal hold would block the erasure.
        """
        return await _preview(self._app_session, _run_tree(id))


class RunCases(cases_service.Cases):
    __doc__ = cases_service.Cases.__doc__

    async def erase_attachment(
        self, id: str, digest: str, *, by: str | None = None, reason: str | None = None
    ) -> bool:
        """Erases one attachment. Another case's copy stays whole.

        Args:
            id: The case's id.
            digest: What `attach` returned.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            Whether the case had it.

        Raises:
            NotFound: There is no such case.
            OnHold: The case is on legal hold.
        """
        arguments = {
            "id": check_name(id, "the case id"),
            "digest": check_name(digest, "the digest"),
        }
        attribution = Attribution.of(by, reason)

        def work(tx: Transaction, scope: Scope) -> Erasure | None:
            cases.lock(tx, scope.tenant, id)
            holds.refuse_if_held(tx, scope.tenant, "case", [id])
            if not links.erase_attachment(tx, scope.tenant, id, digest):
                return None
            responses.erase(tx, scope.tenant, "case", [id])
            keys.doom(tx, scope.tenant, "case", [id], [digest])
            return receipts.issue(
                tx, scope.tenant, attribution.at(scope.now), Erased(attachments=(id,))
            )

        operation = Operation("cases.erase_attachment", arguments, _RECEIPT, work)
        if receipt := await self._session.write(operation):
            await receipts.scrubbed(self._session, receipt)
        return receipt is not None


class Cases(RunCases, LogImport, _Holdable):
    __doc__ = cases_service.Cases.__doc__
    _kind, _lock = "case", cases.lock

    def __init__(self, session: AppSession) -> None:
        super().__init__(session)
        self._app_session = session

    async def erase(self, id: str, *, by: str | None = None, reason: str | None = None) -> Erasure:
        """Erases the case's state, keys, attachments, history and tasks, and its runs' payloads.

        Args:
            id: The case's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The receipt.

        Raises:
            NotFound: There is no such case.
            Outstanding: A run that it would touch is still live. Nothing was erased.
            OnHold: A legal hold covers something that it would touch. Nothing was erased.
        """
        check_name(id, "the case id")

        def gather(tx: Transaction, scope: Scope, plan: Plan) -> None:
            cases.status_of(tx, scope.tenant, id)
            plan.add_cases([id])

        return await _erase(self._app_session, Attribution.of(by, reason), gather)


class Events(events_service.Events):
    __doc__ = events_service.Events.__doc__

    def __init__(self, session: AppSession) -> None:
        super().__init__(session)
        self._app_session = session

    async def erase(
        self, id: str, *, source: str = "app", by: str | None = None, reason: str | None = None
    ) -> Erasure:
        """Erases an event's payload and keys. Its identity stays, so a repeat is a duplicate.

        Args:
            id: The event's id.
            source: The event's source.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The receipt.

        Raises:
            NotFound: There is no such event.
            Outstanding: A run that it would touch is still live. Nothing was erased.
            OnHold: A legal hold covers something that it would touch. Nothing was erased.
        """
        identity = check_name(source, "the source"), check_name(id, "the event's id")

        def gather(tx: Transaction, scope: Scope, plan: Plan) -> None:
            plan.add_event(matching.get(tx, scope.tenant, *identity))

        return await _erase(self._app_session, Attribution.of(by, reason), gather)


class Erasures:
    """Erasure receipts, legal holds, and previews of an erasure."""

    def __init__(self, session: AppSession) -> None:
        self._session = session

    async def get(self, id: str) -> Erasure:
        """Reads the receipt of an erasure.

        Args:
            id: The receipt's id.

        Returns:
            The receipt.

        Raises:
            NotFound: There is no such receipt.
        """
        check_name(id, "the erasure's id")
        return await self._session.query(lambda tx, scope: receipts.get(tx, scope.tenant, id))

    async def list(self, *, limit: int = 100, after: str | None = None) -> Page[Erasure]:
        """Lists the receipts of the tenant's erasures.

        Args:
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, newest first.
        """
        check_limit(limit)
        return await self._session.query(
            lambda tx, scope: receipts.page(tx, scope.tenant, limit, after)
        )

    async def holds(
        self, *, released: bool = False, limit: int = 100, after: str | None = None
    ) -> Page[Hold]:
        """Lists the legal holds that are in force.

        Args:
            released: Lists the lifted ones too.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, oldest first.
        """
        check_limit(limit)
        return await self._session.query(
            lambda tx, scope: holds.page(tx, scope.tenant, limit, after, released=released)
        )

    async def preview(self, subject: str) -> Erased:
        """Shows what `app.erase_subject` would erase now, and changes nothing.

        Args:
            subject: Whom to erase.

        Returns:
            The ids of all that would lose its content.

        Raises:
            OnHold: A legal hold would block the erasure.
        """
        check_name(subject, "the subject")
        return await _preview(self._session, lambda tx, scope, plan: plan.add_subject(subject))


async def erase_subject(
    session: AppSession,
    results: Results,
    subject: str,
    attribution: Attribution,
    *,
    cancel_live: bool,
) -> Erasure:
    check_switches(cancel_live=cancel_live)

    def cancel(tx: Transaction, scope: Scope) -> list[rows.RunKey]:
        plan = Plan(tx, scope)
        plan.add_subject(subject)
        live, live_workers = plan.cancel_live(attribution.at(scope.now)), LiveWorkers(tx)
        return [(row.tenant, row.id) for row in live if row.queue in live_workers.queues]

    if cancel_live:
        # They get a moment to compensate while the memories that they need still exist.
        ending = await session.change(cancel)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CANCEL_TIMEOUT_SECONDS):
                for key in ending:
                    with suppress(CaseworkError):
                        await results.wait(key)
    # So that a repeat closes the earlier erasure, even where no worker runs.
    tenant = session.tenant()
    earlier = [each for each in await session.database.read(finishing.due) if each[0] == tenant]
    receipt = await _erase(
        session,
        attribution,
        lambda tx, scope, plan: plan.add_subject(subject),
        leave_pending=cancel_live,
    )
    with suppress(Unavailable):
        await finishing.finish(session.database, earlier, session.clock())
    return receipt
