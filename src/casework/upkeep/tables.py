"""Every table, and how its rows refer to others. Copying, pruning and the doctor use this.

Columns are not listed: they are read from the database.
"""

from collections.abc import Iterator
from typing import NamedTuple

from casework.db import Transaction
from casework.erasure import keys


class Link(NamedTuple):
    """A column that names a row of another table, of the same tenant."""

    column: str
    table: str
    key: str = "id"
    #: Whether this row is pruned with that one.
    owned: bool = True
    #: Whether that row must exist.
    required: bool = True
    #: Which of this table's rows it holds for.
    when: str = "1 = 1"
    #: Whether the column holds a number as text.
    as_text: bool = False


class Declared(NamedTuple):
    links: tuple[Link, ...] = ()
    #: Why pruning leaves it alone. Every other table is pruned by age, or with what it links to.
    stays: str | None = None


def _of(*links: Link) -> Declared:
    return Declared(links)


def _stays(why: str, *links: Link) -> Declared:
    return Declared(tuple(link._replace(owned=False) for link in links), why)


_RUN, _CASE = Link("run_id", "runs"), Link("case_id", "cases")
_EVENT = Link("event", "events", "position")
_THREAD = Link("thread_id", "threads")
_BATCH = Link("batch_id", "batches")
_AS_RUN_KEYS = "its items' keys are run keys, which outlive their runs"
_MEMORY = "memories expire by their own rules"
_RECORD = "it is the record that an auditor asks for"
_DEFINITION = "it is a definition, and no run's data"
_INBOX = "entries expire by themselves"

#: What pruning chooses by age. Of an event, it leaves the identity.
BY_AGE = ("runs", "cases", "tasks", "events", "changes")

#: The tables that hold tenants' data.
TABLES = {
    "runs": _of(
        Link("parent_id", "runs", owned=False),
        Link("successor_id", "runs", owned=False, when="parent_id IS NULL"),
        _CASE._replace(owned=False),
    ),
    "run_keys": _stays("a key outlives its run, so that old work is never done again"),
    "journal": _of(_RUN),
    "mailbox": _of(_RUN),
    "watches": _of(_RUN),
    "locks": _of(_RUN),
    "tallies": _of(_RUN),
    "operations": _of(_RUN),
    "external_ids": _of(_RUN),
    "chunks": _of(_RUN),
    "updates": _of(_RUN),
    "once_names": _stays("a name outlives its run, so that its effect is never made again"),
    "tenant_secrets": _stays("it has one row a tenant"),
    "rates": _stays("it has one row a rate"),
    "run_tags": _of(_RUN),
    # A parent may give up on a child that a limit kept from starting.
    "cancellations": _of(_RUN._replace(required=False)),
    "schedules": _stays("it has one row a schedule"),
    "copies": _stays("its row goes when an operator answers"),
    "changes": _of(),
    "feed_heads": _stays("a position is never given out twice"),
    "feed_checkpoints": _stays("it has one row a reader"),
    "events": _of(),
    "event_offers": _of(_EVENT),
    "event_waits": _of(_RUN),
    "event_receipts": _of(_EVENT._replace(owned=False), _RUN),
    "cases": _of(),
    "case_keys": _of(_CASE),
    # A case that was restored from its file lists runs that stayed behind.
    "case_runs": _of(_CASE, _RUN._replace(required=False)),
    "case_attachments": _of(_CASE),
    "case_history": _of(_CASE),
    "imported_closings": _of(_CASE),
    "deadlines": _of(_CASE),
    "tasks": _of(_RUN, _CASE, Link("escalation", "task_log", "position", owned=False)),
    "task_log": _of(Link("task_id", "tasks")),
    "threads": _of(_RUN),
    "thread_runs": _of(_THREAD, _RUN),
    "checkpoints": _of(_THREAD),
    "checkpoint_values": _of(_THREAD),
    "checkpoint_writes": _of(_THREAD),
    "subjects": _of(
        Link("id", "runs", when="kind IN ('run', 'copy')"),
        Link("id", "memories", owned=False, when="kind = 'memory'"),
        Link("id", "cases", when="kind = 'case'"),
        Link("id", "tasks", when="kind = 'task'"),
        Link("id", "threads", when="kind = 'thread'"),
        Link("id", "events", "position", when="kind = 'event'", as_text=True),
    ),
    "batches": _stays(_AS_RUN_KEYS),
    "batch_items": _stays(_AS_RUN_KEYS, _BATCH),
    "batch_refusals": _stays(_AS_RUN_KEYS, _BATCH),
    "memories": _stays(_MEMORY),
    "memory_versions": _stays(_MEMORY, Link("id", "memories")),
    "memory_lineage": _stays(_MEMORY, Link("id", "memories"), Link("source_id", "memories")),
    "memory_readers": _of(_RUN, Link("id", "memories", owned=False)),
    "holds": _stays(
        _RECORD,
        *(
            Link("id", table, when=f"kind = '{kind}' AND released_at IS NULL")
            for kind, table in {"run": "runs", "case": "cases", "memory": "memories"}.items()
        ),
    ),
    "erasures": _stays(_RECORD),
    "tombstones": _stays("an old log or outbox could otherwise bring back what was erased"),
    "content_keys": _stays("a backup holds what was pruned, so an erasure must find its keys"),
    "doomed_keys": _stays("its rows go as their keys are destroyed"),
    "erasure_waits": _stays("its rows go as their runs end", Link("erasure_id", "erasures")),
    "tokens": _stays(_RECORD),
    "outbox_receipts": _stays("a frozen process could otherwise move its row again"),
    "inbox": _stays(_INBOX),
    "inbox_quotes": _stays(_INBOX),
    "graphs": _stays(_DEFINITION),
    "graph_drafts": _stays(_DEFINITION),
    "graph_contents": _stays(_DEFINITION),
    "graph_revisions": _stays(
        _DEFINITION, Link("name", "graphs", "name"), Link("digest", "graph_contents", "digest")
    ),
    "graph_log": _stays(_RECORD),
    "graph_presets": _stays(_DEFINITION),
    "graph_packages": _stays(_DEFINITION),
    "graph_queues": _stays(_DEFINITION),
}

#: The index of memories' words, which each database keeps in its own way.
WORDS = "memory_words"
#: These describe one store and its processes, and are carried to no other.
LOCAL = (
    "casework_format",
    "casework_seal",
    "casework_seed",
    "casework_keys",
    "casework_receipts",
    "casework_home",
    "casework_anchor",
    "casework_lanes",
    "logins",
    "workers",
    "worker_queues",
)

_OWNERS = {link.table for declared in TABLES.values() for link in declared.links if link.owned}


def delete(tx: Transaction, tenant: str, table: str, ids: list[str]) -> None:
    """These rows, and all that belongs to them."""
    keys.bequeath(tx, tenant, table, ids)
    for name, declared in TABLES.items():
        for link in declared.links:
            if link.owned and link.table == table:
                where = f"FROM {name} WHERE tenant = ? AND {link.when} AND {link.column} IN ({{}})"
                if name in _OWNERS:
                    found = tx.among(f"SELECT id {where}", (tenant,), ids)
                    delete(tx, tenant, name, [owned for (owned,) in found])
                else:
                    tx.among(f"DELETE {where}", (tenant,), ids)
    tx.among(f"DELETE FROM {table} WHERE tenant = ? AND id IN ({{}})", (tenant,), ids)


_NEXT_TENANT = " UNION ALL ".join(
    f"SELECT min(tenant) FROM {name} WHERE tenant > ?" for name in BY_AGE
)


def tenants(tx: Transaction) -> Iterator[str]:
    """The tenants that have prunable rows. No table lists them, so this steps through indexes."""
    tenant = ""
    while found := [name for (name,) in tx.all(_NEXT_TENANT, *[tenant] * len(BY_AGE)) if name]:
        yield (tenant := min(found))
