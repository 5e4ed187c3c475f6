"""One erasure: gather what it reaches, refuse if any of that is held, and then erase it all."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from casework import subjects
from casework.cases import store as cases
from casework.db import Transaction
from casework.erasure import holds, payloads, receipts
from casework.erasure.records import Erased, Erasure
from casework.errors import Corrupt, NotFound, Outstanding
from casework.events import matching
from casework.journal import mailbox, rows
from casework.journal.ledger import SPOILED
from casework.journal.records import Spoiled
from casework.journal.rows import UNFINISHED, Cancel, RunRow
from casework.memory import lineage, references
from casework.memory import rows as memories
from casework.memory.rows import Version
from casework.runs import control, ending
from casework.runs.audit import AuditStamp
from casework.session import Scope

_GOING_ON = f"AND spoiled = 0 AND {UNFINISHED}"


class Plan:
    """What one erasure reaches. With `locking`, it all stays locked until the transaction ends."""

    def __init__(self, tx: Transaction, scope: Scope, *, locking: bool = True) -> None:
        self._tx, self._scope, self._tenant = tx, scope, scope.tenant
        self._locking = locking
        self._versions: set[Version] = set()
        self._runs: dict[str, RunRow] = {}
        self._cases: list[str] = []
        self._events: list[matching.EventRow] = []
        self._tasks: list[str] = []
        self._subject: str | None = None

    # Gathering

    def add_memory(self, memory_id: str, *, cascade: bool) -> None:
        tx, tenant = self._tx, self._tenant
        if head := (lineage.lock if self._locking else memories.head_of)(tx, tenant, memory_id):
            doomed = lineage.cascade(tx, tenant, head) if cascade else lineage.every_version(head)
            self._versions.update(doomed)

    def add_memories(self, heads: Iterable[memories.Head]) -> None:
        """The caller holds their subjects' locks."""
        self._versions.update(version for head in heads for version in lineage.every_version(head))

    def add_memories_of(self, subject: str) -> None:
        if self._locking:
            self._tx.lock_names([memories.subject_lock(self._tenant, subject)])
        ids = memories.ids_of(self._tx, self._tenant, subject)
        self.add_memories(memories.heads(self._tx, self._tenant, ids).values())

    def add_readers(self) -> None:
        self.add_runs({run_id for run_id, _ in self._readers()})

    def _readers(self) -> set[tuple[str, bool]]:
        found = references.readers(self._tx, self._tenant, sorted({v[0] for v in self._versions}))
        return {(run_id, needed) for version, run_id, needed in found if version in self._versions}

    def add_runs(self, ids: Iterable[str]) -> None:
        """Adds runs and their descendants, skipping those that no longer exist."""
        wanted, column = sorted(ids), "id"
        while wanted:
            found = [row for row in self._read_runs(column, wanted) if row.id not in self._runs]
            self._runs.update((row.id, row) for row in found)
            wanted, column = [row.id for row in found], "parent_id"

    def _read_runs(self, column: str, values: list[str], only: str = "") -> list[RunRow]:
        found = self._tx.among(
            f"SELECT {rows.COLUMNS} FROM runs WHERE tenant = ? AND {column} IN ({{}}) {only}"
            + (" FOR UPDATE" if self._locking else ""),
            (self._tenant,),
            values,
        )
        return [rows.hold(self._tx, columns) for columns in found]

    def add_cases(self, ids: list[str]) -> None:
        sql = "SELECT run_id FROM case_runs WHERE tenant = ? AND case_id IN ({})"
        self.add_runs({run_id for (run_id,) in self._tx.among(sql, (self._tenant,), ids)})
        self._cases += ids

    def add_event(self, event: matching.EventRow) -> None:
        if not event.erased:
            self._events.append(event)

    def add_subject(self, subject: str) -> None:
        self._subject = subject
        self.add_memories_of(subject)
        about = subjects.about(self._tx, self._tenant, subject)
        self.add_runs(about["run"])  # among them, all that wrote or read its memories
        self.add_cases(about["case"])
        sql = f"SELECT {matching.EVENT_COLUMNS} FROM events WHERE position IN ({{}})"
        for columns in self._tx.among(sql, (), [int(position) for position in about["event"]]):
            self.add_event(matching.EventRow(*columns))
        self._tasks += about["task"]

    # Checking

    @property
    def live(self) -> list[RunRow]:
        return [row for row in self._runs.values() if not row.is_final]

    def _losses(self) -> dict[str, tuple[int, ...]]:
        ids = sorted({memory_id for memory_id, _ in self._versions})
        lost: defaultdict[str, list[int]] = defaultdict(list)
        stored = lineage.existing(self._tx, self._tenant, ids)
        # An id whose current version is missing through damage still names its subject.
        heads = memories.heads(self._tx, self._tenant, {v[0] for v in self._versions - stored})
        stored.update((head.id, head.version) for head in heads.values() if head.subject)
        for memory_id, version in sorted(self._versions & stored):
            lost[memory_id].append(version)
        return {memory_id: tuple(versions) for memory_id, versions in lost.items()}

    def _refuse_if_held(self, losses: Iterable[str]) -> None:
        tx, tenant = self._tx, self._tenant
        runs = [row for row in self._runs.values() if not row.erased]
        holds.refuse_if_held(tx, tenant, "memory", list(losses))
        # A hold on a run covers its descendants, and one on a case its runs and tasks.
        owners = tx.among(
            "SELECT run_id, case_id FROM tasks WHERE tenant = ? AND id IN ({})",
            (tenant,),
            self._tasks,
        )
        covering = {row.id for row in runs} | {run_id for run_id, _ in owners if run_id}
        above = [row.parent_id for row in runs] + [run_id for run_id, _ in owners]
        seen = {row.id for row in runs}
        while wanted := sorted({each for each in above if each} - seen):
            seen.update(wanted)
            above = [row.parent_id for row in self._read_runs("id", wanted)]
            covering.update(wanted)
        holds.refuse_if_held(tx, tenant, "run", sorted(covering))
        sql = "SELECT case_id FROM case_runs WHERE tenant = ? AND run_id IN ({})"
        attached = [case_id for (case_id,) in tx.among(sql, (tenant,), sorted(covering))]
        case_ids = sorted({*self._cases, *attached, *(each for _, each in owners if each)})
        for case_id in case_ids if self._locking else ():
            cases.lock(tx, tenant, case_id)
        holds.refuse_if_held(tx, tenant, "case", case_ids)

    def preview(self) -> Erased:
        """Raises `OnHold`, as the erasure itself would."""
        losses = self._losses()
        self._refuse_if_held(losses)
        return self._summary(losses)

    def _summary(self, losses: dict[str, tuple[int, ...]]) -> Erased:
        tx, tenant = self._tx, self._tenant
        ended = sorted(row.id for row in self._runs.values() if row.is_final and not row.erased)
        pending = {row.id for row in self.live}
        tasks = {
            task_id
            for column, values in (("id", self._tasks), ("case_id", self._cases), ("run_id", ended))
            for task_id in payloads.unerased_tasks(tx, tenant, column, values)
        }
        events = sorted((event.source, event.id) for event in self._events)
        return Erased(
            memories=losses,
            runs=tuple(ended),
            cases=tuple(sorted(self._cases)),
            events=tuple(events),
            tasks=tuple(sorted(tasks)),
            pending=tuple(sorted(pending)),
        )

    # Acting

    def cancel_live(self, stamp: AuditStamp) -> list[RunRow]:
        self._refuse_if_held(self._losses())
        for row in self.live:
            control.cancel_tree(self._tx, row, stamp, force=False)
        return self.live

    def erase(self, stamp: AuditStamp, *, leave_pending: bool = False) -> Erasure:
        tx, tenant, losses = self._tx, self._tenant, self._losses()
        self._refuse_if_held(losses)
        if (live := self.live) and not leave_pending:
            raise Outstanding(
                f"{len(live)} run(s) are still live, such as {live[0].id}, and nothing was erased:"
                " let them end, or cancel them",
                count=len(live),
                runs=[row.id for row in live[:100]],
            )
        self._stop_readers(stamp.now)
        payloads.erase_memories(tx, tenant, losses)
        erased = self._summary(losses)
        payloads.erase_tasks(tx, self._scope, list(erased.tasks), stamp.by)
        payloads.erase_runs(tx, tenant, [self._runs[run_id] for run_id in erased.runs])
        for case_id in erased.cases:
            payloads.erase_case(tx, tenant, case_id)
        for event in self._events:
            payloads.erase_event(tx, event)
        subjects.unlink(tx, tenant, "run", [row.id for row in self._runs.values() if row.is_final])
        # A repeat must find the pending runs, and the cases that they can still write to.
        for run_id in erased.pending:
            subjects.link(tx, tenant, "run", run_id, self._subject)
        for case_id in erased.cases if erased.pending else ():
            subjects.link(tx, tenant, "case", case_id, self._subject)
        return receipts.issue(tx, tenant, stamp, erased)

    def _stop_readers(self, now: int) -> None:
        """Stops the runs whose replay needs an erased memory, even if a worker has them cached."""
        needing = sorted({run_id for run_id, needed in self._readers() if needed})
        for row in self._read_runs("id", needing, _GOING_ON):
            row.spoiled = 1
            if row.cancel:
                row.cancel = int(Cancel.FORCED)
            elif row.owner is None:
                row.problem, row.detail, row.ready, row.wake_at = SPOILED, None, 0, None
            mailbox.post(self._tx, row, Spoiled(now))
            if row.cancel:
                with suppress(Corrupt, NotFound):
                    ending.end_without_a_worker(self._tx, row, now)
