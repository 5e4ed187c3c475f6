"""Which runs an erasure reaches, and why.

A run that is *about* the subject takes with it the children that it started from then on. A run
that only holds a *copy* loses its own payloads and nothing else. Both reach their ancestors, as
copies, and the runs that have taken something of theirs.
"""

from collections.abc import Iterable, Mapping

from casework import subjects
from casework.db import Transaction
from casework.journal import records, rows
from casework.journal.rows import RunRow

#: The reasons of runs that only hold a copy. Every other reason makes a run the subject's own.
COPIES = frozenset({"event", "task", "case", "child", "once", "run", "restart"})

#: Each reason in words, for the CLI and the console.
WORDS = {
    "named": "was named",
    "subject": "is about the subject",
    "memory": "used the subject's memories",
    "attached": "belongs to an erased case",
    "parent": "was started by a run that is erased",
    "event": "holds an event about the subject",
    "task": "holds a task or a decision about the subject",
    "case": "holds something of the subject's case",
    "child": "holds a child's input or result",
    "once": "got an erased run's result, through an effect with once=",
    "restart": "was given text by the run that restarted as it",
    "run": "read the payloads of an erased run",
}

# A `recall` link only lets an erasure find the run. It stands for no further subject.
_OF_LINK = {"memory": "memory", "recall": "memory"}


def reason_of(link: subjects.Link) -> str:
    return (link.why or "event") if link.kind == "copy" else _OF_LINK.get(link.why or "", "subject")


class Reach:
    def __init__(self, tx: Transaction, tenant: str, *, locking: bool) -> None:
        self._tx, self._tenant, self._locking = tx, tenant, locking
        self.runs: dict[str, RunRow] = {}
        self.reasons: dict[str, str] = {}
        #: The subjects that are being erased, if that is what the erasure goes by.
        self.digests: set[str] = set()
        self._descended: dict[str, int] = {}

    def read(self, column: str, values: list[str], only: str = "") -> list[RunRow]:
        found = self._tx.among(
            f"SELECT {rows.COLUMNS} FROM runs WHERE tenant = ? AND {column} IN ({{}}) {only}"
            + (" FOR UPDATE" if self._locking else ""),
            (self._tenant,),
            values,
        )
        return [rows.hold(self._tx, columns) for columns in found]

    def is_own(self, run_id: str) -> bool:
        return self.reasons[run_id] not in COPIES

    def add(self, reasons: Mapping[str, str], since: Mapping[str, int] | None = None) -> None:
        """Skips runs that no longer exist. `since` spares the children from before a record."""
        while reasons:
            before = {*self.runs}
            self._add_trees(reasons, since)
            new = [self.runs[run_id] for run_id in self.runs.keys() - before]
            reasons, since = self._copiers(new) | self._successors(new), None

    def _successors(self, sources: list[RunRow]) -> dict[str, str]:
        """One may have started since the subject's links were read, or its erasure began."""
        before = {row.successor_id: row.id for row in sources if row.successor_id and self.digests}
        return {
            run_id: reason_of(link)
            for run_id, link in reversed(self._links(before.keys() - self.runs.keys()))
            if link.digest in self.digests and link.made_by == before[run_id]
        }

    def _copiers(self, sources: list[RunRow]) -> dict[str, str]:
        """Nothing shows who got a `once=` result, so every way of erasing a run follows that."""
        ids = {id for row in sources for id in (row.id, row.first_id) if id}
        followed = ("once", "run") if self.digests else ("once",)
        return {
            link.id: reason_of(link)
            for link in subjects.copiers_of(self._tx, self._tenant, ids)
            if link.why in followed and link.id not in self.runs
        }

    def _add_trees(self, reasons: Mapping[str, str], since: Mapping[str, int] | None) -> None:
        found = self.read("id", sorted(reasons))
        while found:
            parents = {}
            for row in found:
                self.runs[row.id] = row
                why, start = reasons.get(row.id, "parent"), (since or {}).get(row.id, 0)
                if row.id not in self.reasons or (why not in COPIES and not self.is_own(row.id)):
                    self.reasons[row.id] = why
                if why not in COPIES and start < self._descended.get(row.id, start + 1):
                    parents[row.id] = self._descended[row.id] = start
            found, reasons, since = self._children(parents), {}, None

    def add_alone(self, ids: Iterable[str]) -> None:
        for row in self.read("id", sorted(ids)):
            self.runs[row.id], self.reasons[row.id] = row, "named"

    def _children(self, parents: dict[str, int]) -> list[RunRow]:
        children = self.read("parent_id", sorted(parents))
        spared = {
            (parent, call)
            for parent in {row.parent_id for row in children if row.parent_id}
            if parents[parent]
            for (call,) in self._tx.all(
                "SELECT call FROM journal WHERE tenant = ? AND run_id = ? AND seq <= ?"
                " AND kind = 'called'",
                *(self._tenant, parent, parents[parent]),
            )
        }
        children = [row for row in children if (row.parent_id, row.parent_call) not in spared]
        if not self.digests:
            return children
        # A child that was given a subject of its own is reached only through its own links.
        firsts = sorted({row.first_id or row.id for row in children})
        links = subjects.links_of(self._tx, self._tenant, "run", firsts)
        return [
            row
            for row in children
            if not any(link.why == "given" for link in links[row.first_id or row.id])
        ]

    def add_ancestors(self) -> None:
        while wanted := {row.parent_id for row in self.runs.values() if row.parent_id} - {
            *self.runs
        }:
            before = len(self.runs)
            self.add(dict.fromkeys(wanted, "child"))
            if len(self.runs) == before:
                return

    def events_taken(self) -> list[tuple[str, str]]:
        """The source and id of each event in the journals and mailboxes of the subject's runs."""
        own = sorted(filter(self.is_own, self.runs))
        found = (
            records.event_of(records.decode(f"a record of run {run_id}", *columns))
            for table in ("journal", "mailbox")
            for run_id, *columns in self._tx.among(
                f"SELECT run_id, kind, at, call, facts, NULL FROM {table}"
                " WHERE tenant = ? AND kind = 'succeeded' AND facts LIKE ? AND run_id IN ({})",
                (self._tenant, '%"event"%'),
                own,
            )
        )
        return sorted({event for event in found if event})

    def others(self) -> dict[str, tuple[str, ...]]:
        """For each run, the other subjects that it or one of its descendants is linked to."""
        tx, tenant = self._tx, self._tenant
        concerns: dict[str, set[str]] = {run_id: set() for run_id in self.runs}
        above: dict[str, str | None] = {row.id: row.parent_id for row in self.runs.values()}
        wanted = sorted(self.runs)
        while wanted:
            sql = "SELECT id, parent_id FROM runs WHERE tenant = ? AND parent_id IN ({})"
            below = {id: up for id, up in tx.among(sql, (tenant,), wanted) if id not in above}
            above |= below
            wanted = sorted(below)
        for run_id, link in self._links(above):
            is_subject = link.why != "recall" and not subjects.is_of_run(link.digest)
            if is_subject and link.digest not in self.digests:
                holder: str | None = run_id
                while holder in above:
                    concerns.get(holder or "", set()).add(link.digest)
                    holder = above[holder or ""]
        names = {
            digest: subjects.name_of(tx, tenant, digest) or f"sha256:{digest}"
            for digest in set().union(*concerns.values())
        }
        return {
            run_id: tuple(sorted(names[digest] for digest in digests))
            for run_id, digests in sorted(concerns.items())
            if digests
        }

    def _links(self, ids: Iterable[str]) -> list[tuple[str, subjects.Link]]:
        kinds: tuple[subjects.Kind, ...] = ("run", "copy")
        return [
            (run_id, link)
            for kind in kinds
            for run_id, links in subjects.links_of(self._tx, self._tenant, kind, [*ids]).items()
            for link in links
        ]

    def unlink(self) -> None:
        """An ended run keeps other subjects' digests while they lead to relatives that stay."""
        tx, tenant = self._tx, self._tenant
        ended = {row.id for row in self.runs.values() if row.is_final}
        sql = "SELECT id, parent_id FROM runs WHERE tenant = ? AND erased + 0 = 0 AND {} IN ({{}})"
        leads = {up for id, up in tx.among(sql.format("parent_id"), (tenant,), sorted(ended))}
        parents = {row.parent_id for row in self.runs.values() if row.parent_id}
        whole = {id for id, _ in tx.among(sql.format("id"), (tenant,), sorted(parents))}
        for run_id in ended:
            row: RunRow | None = self.runs[run_id]
            while row and row.parent_id not in whole:
                row = self.runs.get(row.parent_id or "")
            if row:
                leads.add(run_id)
        kinds: tuple[subjects.Kind, ...] = ("run", "copy")
        for kind in kinds:
            subjects.unlink(tx, tenant, kind, sorted(ended - leads))
            subjects.unname(tx, tenant, kind, sorted(leads))
            for digest in self.digests:
                subjects.unlink(tx, tenant, kind, sorted(leads), digest)
