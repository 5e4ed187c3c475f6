"""Erasing, holding and expiring memories, through `app.memory` and `ctx.memory`."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from casework import codec
from casework.db import Table, Transaction
from casework.erasure import holds, receipts
from casework.erasure.plans import Plan
from casework.erasure.records import Erased, Erasure
from casework.erasure.service import check_hold, check_switches
from casework.errors import Corrupt
from casework.journal.rows import FINAL
from casework.memory import references, rows, service, writing
from casework.memory.records import Derivation, MemorySweep
from casework.names import check_name
from casework.paging import LOWEST
from casework.runs.audit import Attribution, AuditStamp
from casework.session import AppSession, Operation, Scope
from casework.sweeping import Portion, sweep_all

_BATCH = 200
_STATUS = Table.of("runs", "tenant id status", key=2)
_RECORDS = codec.Shape(Erased | Derivation)


class KeptMemory(NamedTuple):
    tenant: str
    id: str
    run_id: str
    expired_at: int


class Memories(service.Memories):
    """Versioned memories about subjects. In a run, the journal keeps only references to them."""

    async def preview(self, id: str, *, cascade: bool = False, runs: bool = False) -> Erased:
        """Shows what `forget` would erase now, and changes nothing.

        Args:
            id: The memory's id.
            cascade: Also erases all that was derived from it, to any depth.
            runs: Also erases the payloads of the runs that wrote or read what goes.

        Returns:
            The ids of all that would lose its content.

        Raises:
            OnHold: A legal hold would block the erasure.
        """
        check_switches(cascade=cascade, runs=runs)

        def work(tx: Transaction, scope: Scope) -> Erased:
            plan = Plan(tx, scope, locking=False)
            plan.add_memory(id, cascade=cascade)
            if runs:
                plan.add_readers()
            return plan.preview()

        identity = {"id": check_name(id, "the memory's id"), "cascade": cascade, "runs": runs}
        return await self._session.read(Operation("memory.preview", identity, _RECORDS, work))

    async def forget(
        self,
        id: str,
        *,
        cascade: bool = False,
        runs: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> Erasure:
        """Erases every version of a memory, for good.

        Args:
            id: The memory's id.
            cascade: Also erases all that was derived from it, to any depth.
            runs: Also erases the payloads of the runs that wrote or read what goes.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The receipt.

        Raises:
            Outstanding: A run that it would touch is still live. Nothing was erased.
            OnHold: A legal hold covers something that it would touch. Nothing was erased.
        """
        check_switches(cascade=cascade)
        identity = {"id": check_name(id, "the memory's id"), "cascade": cascade}
        gather = partial(Plan.add_memory, memory_id=id, cascade=cascade)
        return await self._erase("forget", identity, gather, Attribution.of(by, reason), runs=runs)

    async def forget_subject(
        self, subject: str, *, runs: bool = False, by: str | None = None, reason: str | None = None
    ) -> Erasure:
        """Erases all of a subject's memories, under every purpose.

        Args:
            subject: Whom or what they are about.
            runs: Also erases the payloads of the runs that wrote or read what goes.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The receipt.

        Raises:
            Outstanding: A run that it would touch is still live. Nothing was erased.
            OnHold: A legal hold covers something that it would touch. Nothing was erased.
        """
        identity = {"about": codec.digest(check_name(subject, "the subject"))}
        gather = partial(Plan.add_memories_of, subject=subject)
        return await self._erase(
            "forget_subject", identity, gather, Attribution.of(by, reason), runs=runs
        )

    async def _erase(
        self,
        name: str,
        identity: dict[str, Any],
        gather: Callable[[Plan], object],
        attribution: Attribution,
        *,
        runs: bool,
    ) -> Erasure:
        check_switches(runs=runs)

        def work(tx: Transaction, scope: Scope) -> Erasure:
            gather(plan := Plan(tx, scope))
            if runs:
                plan.add_readers()
            return plan.erase(attribution.at(scope.now))

        operation = Operation(f"memory.{name}", {**identity, "runs": runs}, _RECORDS, work)
        return await receipts.scrubbed(self._session, await self._session.write(operation))

    async def hold(self, id: str, *, by: str | None = None, reason: str | None = None) -> bool:
        """Places a legal hold, which blocks every way of erasing the memory.

        Args:
            id: The memory's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why it must be kept. It is required.

        Returns:
            False if it was held already. That hold stands.

        Raises:
            NotFound: There is no such memory.
            Forgotten: It has been erased.
        """
        return await self._change_hold("hold", id, check_hold(by, reason), holds.place)

    async def release_hold(
        self, id: str, *, by: str | None = None, reason: str | None = None
    ) -> bool:
        """Lifts the memory's legal hold.

        Args:
            id: The memory's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            Whether it was held.

        Raises:
            NotFound: There is no such memory.
        """
        return await self._change_hold("release_hold", id, Attribution.of(by, reason), holds.lift)

    async def _change_hold(
        self, name: str, id: str, attribution: Attribution, change: Callable[..., bool]
    ) -> bool:
        def work(tx: Transaction, scope: Scope) -> bool:
            head = rows.lock_heads(tx, scope.tenant, [id]).get(id)
            # One that has expired can be held for as long as it is stored.
            rows.require_live(head and head._replace(ends_at=None), id, scope.now)
            changed = change(tx, scope.tenant, "memory", id, attribution.at(scope.now))
            writing.schedule_sweep(tx, scope.tenant, id)
            return changed

        identity = {"id": check_name(id, "the memory's id")}
        return await self._session.write(Operation(f"memory.{name}", identity, _RECORDS, work))

    async def sweep(self, *, at: datetime | None = None) -> MemorySweep:
        """Forgets expired memories, but not held ones, nor those that a live run needs.

        Args:
            at: The instant to take as now, in place of the clock's.

        Returns:
            What this sweep did. Workers sweep by themselves.
        """
        swept = await self._expire(at)
        if swept.forgotten and isinstance(self._session, AppSession):
            await receipts.scrub(self._session.database)
        return swept

    async def _expire(self, at: datetime | None = None) -> MemorySweep:
        return await sweep_all(self._session, "memory.sweep", _sweep, MemorySweep, at)


def _sweep(tx: Transaction, scope: Scope, after: tuple[int, str] | None) -> Portion[MemorySweep]:
    """Forgets expired memories, except those that are held or that a live run needs."""
    tenant = scope.tenant
    found = tx.all(
        "SELECT sweep_at, id FROM memories WHERE tenant = ? AND sweep_at <= ?"
        " AND (sweep_at, id) > (?, ?) ORDER BY sweep_at, id LIMIT ?",
        *(tenant, scope.now, *(after or (LOWEST, "")), _BATCH),
    )
    expired, unreadable = {}, []
    for head in rows.lock_heads(tx, tenant, [memory_id for _, memory_id in found]).values():
        try:
            if head.has_expired(scope.now):
                expired[head.id] = head
        except Corrupt as damage:
            unreadable.append(damage.row)
    for memory_id, _ in holds.among(tx, tenant, "memory", list(expired)):
        del expired[memory_id]
    needed = _needed_by_live_runs(tx, tenant, list(expired))
    if due := [head for head in expired.values() if head.id not in needed]:
        plan = Plan(tx, scope)
        plan.add_memories(due)
        plan.erase(AuditStamp("sweep", "expired", scope.real_now))
    swept = MemorySweep(len(due), len(needed), tuple(unreadable))
    return Portion(swept, found[-1] if len(found) == _BATCH else None)


def kept_past_expiry(tx: Transaction, tenant: str | None, now: int) -> list[KeptMemory]:
    """The expired memories that are still stored because a run at rest needs them to replay."""
    whose, values = ("", ()) if tenant is None else ("AND m.tenant = ?", (tenant,))
    found = tx.all(
        "SELECT DISTINCT m.tenant, m.id, r.run_id, m.sweep_at FROM memories m"
        f" CROSS JOIN memory_readers r CROSS JOIN runs WHERE m.sweep_at <= ? {whose}"
        " AND r.tenant = m.tenant AND r.id = m.id AND r.journaled = 1"
        " AND runs.tenant = r.tenant AND runs.id = r.run_id"
        " AND status || '' IN ('waiting', 'paused', 'needs_repair')",
        *(now, *values),
    )
    return sorted(KeptMemory(*columns) for columns in found)


def _needed_by_live_runs(tx: Transaction, tenant: str, ids: list[str]) -> set[str]:
    readers = [each for each in references.readers(tx, tenant, ids) if each[2]]
    statuses = tx.fetch(_STATUS, sorted({(tenant, run_id) for _, run_id, _ in readers}))
    live = {run_id for _, run_id, status in statuses if status not in FINAL}
    return {version[0] for version, run_id, _ in readers if run_id in live}
