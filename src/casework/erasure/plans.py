"""One erasure: gather what it reaches, refuse if any of that is held, and then erase it all."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from casework import subjects, tombstones
from casework.cases import store as cases
from casework.clock import system_clock
from casework.db import Transaction
from casework.erasure import holds, keys, payloads, receipts, responses
from casework.erasure.reach import Reach, reason_of
from casework.erasure.records import Erased, Erasure
from casework.errors import Corrupt, NotFound, Outstanding
from casework.events import matching
from casework.journal import mailbox
from casework.journal.ledger import SPOILED
from casework.journal.records import Ended, Spoiled
from casework.journal.rows import UNFINISHED, Cancel, RunRow, RunStatus
from casework.memory import filing, lineage, references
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
        self._reach = Reach(tx, scope.tenant, locking=locking)
        self._runs = self._reach.runs
        self._cases: list[str] = []
        self._events: dict[int, matching.EventRow] = {}
        self._tasks: list[str] = []
        self._threads: list[str] = []
        self._digest: str | None = None

    # Gathering

    def add_memory(self, memory_id: str, *, cascade: bool) -> None:
        tx, tenant = self._tx, self._tenant
        if head := (lineage.lock if self._locking else memories.head_of)(tx, tenant, memory_id):
            doomed = lineage.cascade(tx, tenant, head) if cascade else lineage.every_version(head)
            self._versions.update(doomed)

    def add_memories(self, heads: Iterable[memories.Head]) -> None:
        """The caller holds their subjects' locks."""
        self._versions.update(version for head in heads for version in lineage.every_version(head))

    def add_memories_of(self, subject: str) -> list[str]:
        """Returns the subject, and those of the namespaces below it."""
        tx, tenant = self._tx, self._tenant
        below = filing.below_subject(tx, tenant, subject)
        names = [subject, *sorted(set(below.values()))]
        if self._locking:
            tx.lock_names([memories.subject_lock(tenant, name) for name in names])
        ids = [*memories.ids_of(tx, tenant, subject), *below]
        self.add_memories(memories.heads(tx, tenant, ids).values())
        return names

    def add_readers(self) -> None:
        self._reach.add({run_id: "memory" for run_id, _ in self._readers()})

    def _readers(self) -> set[tuple[str, bool]]:
        found = references.readers(self._tx, self._tenant, sorted({v[0] for v in self._versions}))
        return {(run_id, needed) for version, run_id, needed in found if version in self._versions}

    def add_runs(self, ids: Iterable[str]) -> None:
        """Adds runs and their descendants, skipping those that no longer exist."""
        self._reach.add(dict.fromkeys(ids, "named"))

    def add_cases(self, ids: list[str]) -> None:
        sql = "SELECT run_id FROM case_runs WHERE tenant = ? AND case_id IN ({})"
        found = self._tx.among(sql, (self._tenant,), ids)
        self._reach.add({run_id: "attached" for (run_id,) in found})
        self._cases += ids

    def add_event(self, event: matching.EventRow) -> None:
        if not event.erased:
            self._events[event.position] = event

    def add_subject(self, subject: str) -> None:
        names = self.add_memories_of(subject)
        self._reach.digests.update(map(subjects.digest, names), [references.asked_about(subject)])
        self._digest = subjects.digest(subject)
        self._add_linked(self._links())

    def add_leftovers(self, reasons: dict[str, str], digests: list[str]) -> None:
        """Adds runs that an erasure had to leave, and what they have made about its subject.

        Whatever else has come to be about the subject since is new data, and stays.
        """
        self._reach.digests.update(digests)
        self._digest = next(iter(digests), None)
        links = self._links()
        since = {link.id: link.since for link in links if link.kind == "run"}
        self._reach.add(reasons, since)
        if not digests and not any(map(self._reach.is_own, self._runs)):
            return  # runs were erased, and no subject: that does not go up to ancestors
        made = [link for link in links if link.made_by in {*reasons, *self._runs}]
        written = [link.id for link in made if link.kind == "memory"]
        self.add_memories(memories.lock_heads(self._tx, self._tenant, written).values())
        self.add_readers()
        kinds = {link.kind for link in made}
        self._add_linked(
            made + [each for each in links if each.kind == "copy" and each.why in kinds]
        )

    def _links(self) -> list[subjects.Link]:
        return [
            link
            for digest in sorted(self._reach.digests)
            for link in subjects.links_to(self._tx, self._tenant, digest, locking=self._locking)
        ]

    def _add_linked(self, links: list[subjects.Link]) -> None:
        tx, tenant = self._tx, self._tenant
        of: defaultdict[str, list[subjects.Link]] = defaultdict(list)
        for link in sorted(links, key=lambda link: -link.since):  # so that the earliest counts
            of[link.kind].append(link)
        self._reach.add(
            {link.id: reason_of(link) for link in of["run"]},
            {link.id: link.since for link in of["run"]},
        )
        self.add_cases(sorted({link.id for link in of["case"]}))
        self.add_threads([link.id for link in of["thread"]])
        self._reach.add(dict.fromkeys(self._writers_of(self._threads), "subject"))
        self._reach.add({link.id: reason_of(link) for link in of["copy"]})
        self._reach.add_ancestors()
        sql = f"SELECT {matching.EVENT_COLUMNS} FROM events WHERE position IN ({{}})"
        for columns in tx.among(sql, (), [int(link.id) for link in of["event"]]):
            self.add_event(matching.EventRow(*columns))
        # A run may have taken these before it knew its subject.
        for key in self._reach.events_taken():
            event = matching.find(tx, tenant, *key)
            if event and not (
                event.broadcast or subjects.digest_of(tx, tenant, "event", str(event.position))
            ):
                self.add_event(event)
        self._tasks += [link.id for link in of["task"]]

    def add_threads(self, ids: list[str]) -> None:
        self._threads += ids

    def _writers_of(self, threads: list[str]) -> list[str]:
        sql = "SELECT run_id FROM thread_runs WHERE tenant = ? AND thread_id IN ({})"
        return sorted({run_id for (run_id,) in self._tx.among(sql, (self._tenant,), threads)})

    def _doomed_threads(self) -> list[str]:
        """A thread holds what its runs were told, so it goes with any of them."""
        ended = [row.id for row in self._runs.values() if row.is_final]
        sql = "SELECT thread_id FROM thread_runs WHERE tenant = ? AND run_id IN ({})"
        written = self._tx.among(sql, (self._tenant,), ended)
        return sorted({*self._threads, *(thread_id for (thread_id,) in written)})

    # Checking

    @property
    def live(self) -> list[RunRow]:
        """Those that must end or be cancelled first. Runs that only hold a copy are waited for."""
        return [
            row for row in self._runs.values() if not row.is_final and self._reach.is_own(row.id)
        ]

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
        # A hold on a run covers its descendants and threads, and one on a case its runs and tasks.
        owners = tx.among(
            "SELECT run_id, case_id FROM tasks WHERE tenant = ? AND id IN ({})",
            (tenant,),
            self._tasks,
        )
        owners += [(run_id, None) for run_id in self._writers_of(self._doomed_threads())]
        covering = {row.id for row in runs} | {run_id for run_id, _ in owners if run_id}
        above = [row.parent_id for row in runs] + [run_id for run_id, _ in owners]
        seen = {row.id for row in runs}
        while wanted := sorted({each for each in above if each} - seen):
            seen.update(wanted)
            above = [row.parent_id for row in self._reach.read("id", wanted)]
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
        summary = self._summary(losses)
        if self._scope.run_id:  # its journal would come to name them
            return summary
        others = self._reach.others()
        return replace(summary, others={id: others[id] for id in summary.reasons if id in others})

    def _summary(self, losses: dict[str, tuple[int, ...]]) -> Erased:
        tx, tenant = self._tx, self._tenant
        ended = sorted(row.id for row in self._runs.values() if row.is_final and not row.erased)
        pending = sorted(row.id for row in self._runs.values() if not row.is_final)
        tasks = {
            task_id
            for column, values in (("id", self._tasks), ("case_id", self._cases), ("run_id", ended))
            for task_id in payloads.unerased_tasks(tx, tenant, column, values)
        }
        events = sorted((event.source, event.id) for event in self._events.values())
        return Erased(
            memories=losses,
            runs=tuple(ended),
            cases=tuple(sorted(self._cases)),
            events=tuple(events),
            tasks=tuple(sorted(tasks)),
            pending=tuple(pending),
            threads=tuple(self._doomed_threads()),
            blocking=tuple(sorted(row.id for row in self.live)),
            reasons={run_id: self._reach.reasons[run_id] for run_id in ended + pending},
        )

    # Acting

    def cancel_live(self, stamp: AuditStamp) -> list[RunRow]:
        self._refuse_if_held(self._losses())
        for row in self.live:
            control.cancel_tree(self._tx, row, stamp, force=False)
        return self.live

    def erase(self, stamp: AuditStamp, *, leave_pending: bool = False) -> Erasure:
        erased = self._remove(stamp, leave_pending=leave_pending)
        receipt = receipts.issue(self._tx, self._tenant, stamp, erased)
        self._leave_open(receipt.id, erased)
        if self._digest:
            tombstones.leave(self._tx, self._tenant, [("subject", self._digest)], system_clock())
        return receipt

    def go_on(self, stamp: AuditStamp, receipt: Erasure, ended: list[str]) -> None:
        """Erases as a further part of an open erasure, which waited for the `ended` runs."""
        erased = self._remove(stamp, leave_pending=True)
        self._leave_open(receipt.id, erased, sorted({*receipt.blocking} - {*ended}))
        receipts.extend(self._tx, self._tenant, receipt, erased, ended, stamp.now)

    def _leave_open(
        self, receipt_id: str, erased: Erased, still_blocking: Iterable[str] = ()
    ) -> None:
        tx, tenant = self._tx, self._tenant
        reasons = {run_id: erased.reasons[run_id] for run_id in erased.pending}
        digests = sorted(self._reach.digests, key=lambda digest: digest != self._digest)
        receipts.wait_for(tx, tenant, receipt_id, reasons, digests)
        # A repeat must find the live runs, and the cases that they can still write to.
        for run_id, why in reasons.items():
            kind: subjects.Kind = "run" if run_id in erased.blocking else "copy"
            subjects.link_digest(tx, tenant, kind, run_id, self._digest, why=why)
        writer = next(iter([*erased.blocking, *still_blocking]), None)
        for case_id in erased.cases if writer else ():
            subjects.link_digest(tx, tenant, "case", case_id, self._digest, made_by=writer)

    def _remove(
        self, stamp: AuditStamp, *, leave_pending: bool, heeding_holds: bool = True
    ) -> Erased:
        tx, tenant, losses = self._tx, self._tenant, self._losses()
        if heeding_holds:
            self._refuse_if_held(losses)
        if (live := self.live) and not leave_pending:
            raise Outstanding(
                f"{len(live)} run(s) are still live, such as {live[0].id}, and nothing was erased:"
                " let them end, or cancel them",
                count=len(live),
                runs=[row.id for row in live[:100]],
            )
        self._stop_readers(stamp.now)
        self._keep_readers_findable()
        payloads.erase_memories(tx, tenant, losses)
        erased = self._summary(losses)
        self._doom_keys(erased)
        payloads.erase_tasks(tx, self._scope, list(erased.tasks), stamp.by)
        payloads.erase_runs(tx, tenant, [self._runs[run_id] for run_id in erased.runs])
        payloads.erase_threads(tx, tenant, list(erased.threads))
        for case_id in erased.cases:
            payloads.erase_case(tx, tenant, case_id)
        for event in self._events.values():
            payloads.erase_event(tx, event)
        self._reach.unlink()
        return erased

    def repeat(self, erased: Erased, stamp: AuditStamp) -> None:
        """Erases exactly this, whose keys are gone. A live run among it ends as cancelled."""
        tx, tenant = self._tx, self._tenant
        self._versions.update((id, each) for id, lost in erased.memories.items() for each in lost)
        self._reach.add_alone(erased.runs)
        self._cases += erased.cases
        self._tasks += erased.tasks
        self._threads += erased.threads
        for key in erased.events:
            self.add_event(matching.get(tx, tenant, *key))
        sql = "DELETE FROM event_offers WHERE tenant = ? AND event IN ({})"
        tx.among(sql, (tenant,), list(self._events))  # since their routes cannot be worked out
        live = self.live
        # A parent must not act on a cancellation, where its child may in truth have succeeded.
        self._spoil({row.parent_id for row in live if row.parent_id} - {*self._runs}, stamp.now)
        for row in live:
            ending.end(tx, row, Ended(stamp.now, status=RunStatus.CANCELLED))
        removed = self._remove(stamp, leave_pending=True, heeding_holds=False)
        receipts.issue(tx, tenant, stamp, removed)

    def _doom_keys(self, erased: Erased) -> None:
        tx, tenant = self._tx, self._tenant
        if not tx.is_encrypted:
            return
        ended = [row for row in self._runs.values() if row.is_final]
        keys.doom(tx, tenant, "run", [row.id for row in ended])
        payloads.erase_runs(tx, tenant, [row for row in ended if row.erased])  # whatever came late
        sql = "DELETE FROM operations WHERE tenant = ? AND run_id IN ({})"
        tx.among(sql, (tenant,), [row.id for row in ended])  # nobody could read their receipts
        keys.doom(tx, tenant, "case", erased.cases)
        keys.doom(tx, tenant, "thread", erased.threads)
        keys.doom(tx, tenant, "task", erased.tasks)
        keys.doom(tx, tenant, "event", [responses.event_name(*each) for each in erased.events])
        keys.doom(tx, tenant, "subject", self._reach.digests)
        keys.doom(tx, tenant, "subject", [subjects.of_run(row.id) for row in ended])
        for memory_id, versions in erased.memories.items():
            keys.doom(tx, tenant, "memory", [memory_id], map(str, versions))

    def _keep_readers_findable(self) -> None:
        """Once a namespace's items have gone, nothing else says which subjects it was below."""
        tx, tenant = self._tx, self._tenant
        found = references.readers(tx, tenant, sorted({v[0] for v in self._versions}))
        staying = {(id, run_id) for (id, _), run_id, _ in found if run_id not in self._runs}
        above = filing.subjects_above(tx, tenant, sorted({id for id, _ in staying}))
        for run_id, name in {(run, name) for id, run in staying for name in above.get(id, ())}:
            subjects.link_digest(tx, tenant, "run", run_id, subjects.digest(name), why="recall")

    def _stop_readers(self, now: int) -> None:
        """Stops the runs whose replay needs an erased memory, even if a worker has them cached."""
        self._spoil({run_id for run_id, needed in self._readers() if needed}, now)

    def _spoil(self, ids: set[str], now: int) -> None:
        for row in self._reach.read("id", sorted(ids), _GOING_ON):
            row.spoiled = 1
            if row.cancel:
                row.cancel = int(Cancel.FORCED)
            elif row.owner is None:
                row.problem, row.detail, row.ready, row.wake_at = SPOILED, None, 0, None
            mailbox.post(self._tx, row, Spoiled(now))
            if row.cancel:
                with suppress(Corrupt, NotFound):
                    ending.end_without_a_worker(self._tx, row, now)
