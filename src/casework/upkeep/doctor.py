"""Reads a whole store on one snapshot, and says what is wrong with it."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from casework import codec
from casework.cases import links
from casework.cases import store as cases
from casework.cases.deadlines import store as deadlines
from casework.clock import describe
from casework.db import Transaction, home
from casework.db.raw import RawStore
from casework.db.transaction import Row, marks
from casework.erasure import receipts
from casework.erasure.memories import kept_past_expiry
from casework.errors import Corrupt, NotFound, Unavailable
from casework.events import matching
from casework.journal import rows as run_rows
from casework.memory import rows as memories
from casework.runs import copies, updates
from casework.runs.workers import LiveWorkers
from casework.tasks import rows as tasks
from casework.upkeep import adopting, symptoms
from casework.upkeep.records import Ailment, Checkup, Finding, Progress
from casework.upkeep.symptoms import RESTORE
from casework.upkeep.tables import TABLES, Link

MAX_LISTED = 1000

_PAGE = 200
_SQLITE_TYPES = {"TEXT": "text", "BLOB": "blob", "BIGINT": "integer"}


def _read_event(tx: Transaction, tenant: str, source: str, event_id: str) -> object:
    event = matching.get(tx, tenant, source, event_id)
    return event.pairs, codec.parse(event.payload, event.name)


def _read_memory(tx: Transaction, tenant: str, memory_id: str) -> object:
    head = memories.head_of(tx, tenant, memory_id)
    return head and head.subject and memories.get(tx, tenant, head, head.version)


def _read_version(tx: Transaction, tenant: str, memory_id: str, version: int) -> object:
    head = memories.head_of(tx, tenant, memory_id)
    return head and version != head.version and memories.load(tx, tenant, [(memory_id, version)])


# Each table's identity, and the function through which casework itself reads such a row.
_READERS: dict[str, tuple[str, Callable[..., object]]] = {
    "cases": ("id", cases.get),
    "case_attachments": ("case_id, digest", links.attachment),
    "deadlines": ("case_id, name", deadlines.get),
    "tasks": ("id", lambda *which: tasks.describe(tasks.get(*which))),
    "events": ("source, id", _read_event),
    "memories": ("id", _read_memory),
    "memory_versions": ("id, version", _read_version),
    "erasures": ("id", receipts.get),
}
# Further columns of JSON, each with the column that says whose it is.
_JSON = {
    "case_history": ("attributes", "case_id"),
    "chunks": ("body", "run_id"),
    "event_waits": ("keys", "run_id"),
    "operations": ("content", "run_id"),
    "graph_contents": ("content", "digest"),
    "graph_packages": ("digests", "name"),
    "graph_presets": ("content", "name"),
    "graph_queues": ("needs", "queue"),
    "graph_revisions": ("titles", "name"),
    "inbox": ("response", "id"),
    "tokens": ("grants", "id"),
}


def examine(store: RawStore, tenant: str | None, now: int, progress: Progress) -> Checkup:
    store.state().require_current()
    store.end_snapshot()  # a copy is told by evidence that is older than the snapshot
    return _Examination(store, tenant, now, progress).run()


class _Examination:
    def __init__(self, store: RawStore, tenant: str | None, now: int, progress: Progress) -> None:
        self._store, self._now, self._progress = store, now, progress
        self._tenant = tenant
        self._whose = "1 = 1" if tenant is None else "t.tenant = ?"
        self._values = [] if tenant is None else [tenant]
        self._counts: Counter[Ailment] = Counter()
        self._findings: list[Finding] = []
        self._runs = self._done = self._total = 0

    def run(self) -> Checkup:
        checks: list[Callable[[], None]] = [self._check_home, self._check_file]
        checks += [self._count, self._check_runs, self._check_updates, self._check_expiry]
        checks += [partial(self._check_rows, table) for table in _READERS]
        checks += [partial(self._check_json, table) for table in _JSON]
        for table, declared in TABLES.items():
            checks += [partial(self._check_link, table, link) for link in declared.links]
            if self._store.dialect == "sqlite":
                checks.append(partial(self._check_types, table))
        for check in checks:
            try:
                with self._store.explaining():
                    check()
            except (Corrupt, Unavailable) as error:
                if self._store.dialect != "sqlite":  # its transaction is over
                    raise
                self._note(Ailment.DAMAGED_FILE, None, f"a check ended early: {error}", RESTORE)
            self._progress(self._done, self._total)
        order = list(Ailment)
        findings = sorted(self._findings, key=lambda finding: order.index(finding.kind))
        counts = {kind: self._counts[kind] for kind in order if self._counts[kind]}
        return Checkup(not counts, self._runs, counts, tuple(findings))

    def _note(self, kind: Ailment, tenant: Any, problem: str, advice: str) -> None:
        self._counts[kind] += 1
        if self._counts[kind] <= MAX_LISTED:
            self._findings.append(Finding(kind, tenant and str(tenant), problem, advice))

    def _count(self) -> None:
        for table in ("runs", *_READERS):
            sql = f"SELECT count(*) FROM {table} t WHERE {self._whose}"
            self._total += self._store.tx.all(sql, *self._values)[0][0]

    def _pages(self, table: str, identity: str, columns: str = "") -> Iterator[list[Row]]:
        """Pages through a table. Each row begins with its tenant and identity."""
        key = ["tenant", *identity.split(", ")]
        # With the tenant fixed, SQLite seeks only if the comparison leaves it out.
        varying = ", ".join(key[len(self._values) :])
        after: Row = ()
        while found := self._store.tx.all(
            f"SELECT {columns or ', '.join(key)} FROM {table} t WHERE {self._whose}"
            + (f" AND ({varying}) > ({marks(after)})" if after else "")
            + f" ORDER BY {varying} LIMIT {_PAGE}",
            *self._values,
            *after,
        ):
            yield found
            after, self._done = found[-1][len(self._values) : len(key)], self._done + len(found)
            self._progress(self._done, self._total)

    def _check_home(self) -> None:
        tx = self._store.tx
        if suspicion := home.examine(tx, self._store.detector):
            self._note(Ailment.COPY, None, adopting.noticed(suspicion.reason), copies.ADVICE)
        elif home.read(tx):  # else it is a backup that is being checked, and not one in use
            for tenant, (reason, _) in copies.held(tx, self._tenant).items():
                self._note(Ailment.COPY, tenant, reason, copies.ADVICE)

    def _check_file(self) -> None:
        for problem in self._store.damage():
            self._note(Ailment.DAMAGED_FILE, None, problem, RESTORE)

    def _check_runs(self) -> None:
        live = LiveWorkers(self._store.tx)
        for page in self._pages("runs", "id", run_rows.COLUMNS):
            self._runs += len(page)
            for finding in symptoms.of_runs(self._store, page, live, self._now):
                self._note(*vars(finding).values())

    def _check_updates(self) -> None:
        for update in updates.lost(self._store.tx, self._tenant):
            problem = f"run {update.run_id} would never answer the update {update.id!r}"
            self._note(Ailment.NEVER_WAKES, update.tenant, problem, RESTORE)

    def _check_expiry(self) -> None:
        for kept in kept_past_expiry(self._store.tx, self._tenant, self._now):
            problem = (
                f"memory {kept.id!r} expired at {describe(kept.expired_at)}, and is still stored"
                f" because run {kept.run_id} needs it"
            )
            advice = f"let the run end, or `casework runs cancel {kept.run_id}`"
            self._note(Ailment.KEPT_MEMORY, kept.tenant, problem, advice)

    def _check_rows(self, table: str) -> None:
        identity, read = _READERS[table]
        for page in self._pages(table, identity):
            for key in page:
                try:
                    read(self._store.tx, *key)
                except Corrupt as damage:
                    self._note(Ailment.UNREADABLE, key[0], str(damage), RESTORE)
                except NotFound:
                    continue  # what it belongs to is gone, which its link shows

    def _check_json(self, table: str) -> None:
        column, owner = _JSON[table]
        sql = f"SELECT tenant, {owner}, {column} FROM {table} t WHERE {self._whose}"
        with self._store.stream(f"{sql} AND {column} IS NOT NULL", *self._values) as found:
            for tenant, whose, text in found:
                try:
                    codec.parse(text, f"a row of {table} with the {owner} {whose!r}")
                except Corrupt as damage:
                    self._note(Ailment.UNREADABLE, tenant, str(damage), RESTORE)

    def _check_link(self, table: str, link: Link) -> None:
        if not link.required:
            return
        value = f"CAST({link.column} AS BIGINT)" if link.as_text else link.column
        # One probe for each value: a join would be planned from statistics, which may be stale.
        named = (
            f"SELECT tenant, {value} AS named, count(*) AS many FROM {table} t WHERE {self._whose}"
            f" AND {link.when} AND {link.column} IS NOT NULL GROUP BY 1, 2"
        )
        sql = (
            f"SELECT tenant, named, many FROM ({named}) t WHERE (SELECT 1 FROM {link.table} o"
            f" WHERE o.tenant = t.tenant AND o.{link.key} = t.named LIMIT 1) IS NULL"
        )
        advice = f"{RESTORE}; if it was deleted on purpose, delete what names it too"
        with self._store.stream(sql, *self._values) as found:
            for tenant, missing, count in found:
                problem = f"{count:,} row(s) of {table} name {missing!r}, which is not in"
                self._note(Ailment.DANGLING, tenant, f"{problem} {link.table}", advice)

    def _check_types(self, table: str) -> None:
        """SQLite lets any column hold any type."""
        columns = [each for each in self._store.columns(table) if each.type in _SQLITE_TYPES]
        wrong = " ".join(
            f"WHEN typeof({name}) NOT IN ('null', '{_SQLITE_TYPES[kind]}') THEN '{name}'"
            for name, kind in columns
        )
        sql = (
            f"SELECT tenant, rowid, CASE {wrong} END AS wrong FROM {table} t"
            f" WHERE {self._whose} AND wrong IS NOT NULL"
        )
        with self._store.stream(sql, *self._values) as found:
            for tenant, rowid, column in found:
                problem = f"row {rowid} of {table} holds a value of the wrong type in {column}"
                self._note(Ailment.UNREADABLE, tenant, problem, RESTORE)
