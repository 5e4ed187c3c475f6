"""Edits the graph of a live run. The edit is journaled, so a replay applies it too."""

import asyncio
from typing import Any, NamedTuple

import msgspec

from casework import codec
from casework.db import Transaction
from casework.engine.definitions.registry import Registry
from casework.engine.worker.current import current
from casework.errors import AlreadyFinal, Conflict, Denied, Invalid
from casework.graphs import plans, publishing, reading, setups, values
from casework.graphs.interpreter import INTERPRETER
from casework.graphs.plans import Plan
from casework.graphs.progress import Progress
from casework.graphs.publishing import Callees, Prepared, Publisher
from casework.graphs.queues import Needs
from casework.graphs.reading import Document, refusal
from casework.journal import mailbox, rows
from casework.journal.records import MUTATING, Noted
from casework.journal.rows import RunRow
from casework.runs.audit import Attribution
from casework.session import AppSession, Scope
from casework.tasks import store as tasks


class Edit(NamedTuple):
    run_id: str
    id: str | None
    revision: int
    attribution: Attribution


class _Ends(msgspec.Struct, forbid_unknown_fields=True, rename={"source": "from"}, frozen=True):
    source: str
    to: str


class _Removals(msgspec.Struct, forbid_unknown_fields=True):
    nodes: list[str] = []
    edges: list[_Ends] = []


class _Changes(msgspec.Struct, forbid_unknown_fields=True):
    nodes: dict[str, Any] = {}
    edges: list[Any] = []
    remove: _Removals = msgspec.field(default_factory=_Removals)
    entries: list[Any] | None = None
    exits: list[Any] | None = None


async def edit(session: AppSession, publisher: Publisher, edit: Edit, document: Document) -> int:
    tenant, call = session.tenant(), current.get()
    if call and (call.tenant, call.run_id) != (tenant, edit.run_id):
        raise Denied(f"a task may edit only its own run, {call.run_id}")
    source = await asyncio.to_thread(reading.read, document)
    if source.problems:
        raise refusal(source.problems)
    try:
        changes = msgspec.convert(source.data, _Changes)
    except msgspec.ValidationError as error:
        raise Invalid(f"these are no changes to a graph: {error}") from None
    fingerprint = values.digest(source.data)

    def read(tx: Transaction, scope: Scope) -> Progress | int:
        return _editable(tx, rows.get(tx, tenant, edit.run_id), edit, fingerprint)

    if isinstance(seen := await session.query(read), int):
        return seen
    whole = source.embedded_in(_changed(seen.plan, changes))
    [prepared] = await publisher.prepare([whole], _callees(seen), seen.plan)
    _refuse_new_entries(seen.plan, prepared.plan, changes)

    def write(tx: Transaction, scope: Scope) -> tuple[int, Needs | None]:
        row = rows.lock(tx, tenant, edit.run_id)
        if isinstance(progress := _editable(tx, row, edit, fingerprint), int):
            return progress, None
        _check_ceiling(progress, prepared, publisher.registry)
        return progress.revision + 1, _post(tx, scope, row, progress, prepared, edit, fingerprint)

    if publisher.registry:  # a worker of this app may meet the run's new queue at once
        _needs(seen, prepared).serve(publisher.registry, INTERPRETER)
    revision, needs = await session.change(write)
    if needs and publisher.registry:
        needs.serve(publisher.registry, INTERPRETER)
    return revision


def _editable(tx: Transaction, row: RunRow, edit: Edit, fingerprint: str) -> Progress | int:
    """The run's progress, or for a repeated edit, the revision that it made."""
    progress = Progress(tx, row)
    for noted, earlier in progress.edits:
        if edit.id is not None and noted.edit == edit.id:
            if earlier["fingerprint"] != fingerprint:
                raise Conflict(f"run {row.id} has had another edit with the id {edit.id!r}")
            return noted.revision
    if row.is_final or progress.closing:
        raise AlreadyFinal(
            f"run {row.id} has come to its end, and cannot be edited", status=row.status
        )
    if row.cancel:
        raise Conflict(f"run {row.id} is being cancelled, and cannot be edited", run_id=row.id)
    if progress.revision != edit.revision:
        raise Conflict(
            f"the graph of run {row.id} is at revision {progress.revision}, not {edit.revision}",
            expected=edit.revision,
            actual=progress.revision,
        )
    return progress


def _changed(plan: Plan, changes: _Changes) -> dict[str, Any]:
    gone, cut = set(changes.remove.nodes), set(changes.remove.edges)
    unknown = [
        *sorted(gone - plan.nodes.keys()),
        *(f"{e.source} -> {e.to}" for e in cut - {_Ends(e.source, e.target) for e in plan.edges}),
    ]
    if unknown:
        raise Invalid(f"the run's graph has no {', '.join(unknown):.300} to remove")
    document = dict(plan.document)
    document["nodes"] = {
        id: n.spec for id, n in plan.nodes.items() if id not in gone
    } | changes.nodes
    # The new ones first, so that a problem's place is as in the changes.
    document["edges"] = changes.edges + [
        plan.document["edges"][edge.number]
        for edge in plan.edges
        if gone.isdisjoint(edge[:2]) and _Ends(edge.source, edge.target) not in cut
    ]
    ends = {"entries": changes.entries, "exits": changes.exits}
    return document | {key: ids for key, ids in ends.items() if ids is not None}


def _callees(progress: Progress) -> Callees:
    """The graphs that the run calls already. An edit keeps their pinned revisions."""
    plan = progress.plan
    return {
        publishing.reference_of(node): plans.closure(pin, progress.contents.__getitem__)
        if (pin := plan.pins.get(node.id))
        else None
        for node in plan.order
        if "call" in node.work
    }


def _refuse_new_entries(old: Plan, new: Plan, changes: _Changes) -> None:
    """Removing the gate before a payment must not make the payment an entry, and start it."""
    for node in new.order if changes.entries is None else ():
        if not node.incoming and node.id in old.nodes and old.nodes[node.id].incoming:
            raise Invalid(
                f"no edge would lead to {node.id}, so it would start at once with the run's input:"
                " connect it, remove it, or list it under entries"
            )


def _check_ceiling(progress: Progress, prepared: Prepared, registry: Registry | None) -> None:
    """An early check. Without a registry, the engine denies such a call when it is made."""
    ceiling = progress.ledger.terms.ceiling
    old = progress.plan.nodes
    changed = [n for n in prepared.plan.order if n.id not in old or old[n.id].work != n.work]
    names = {node.work["task"] for node in changed if "task" in node.work}
    for pin in filter(None, (prepared.plan.pins.get(node.id) for node in changed)):
        names.update(setups.needs_of(plans.closure(pin, prepared.contents.__getitem__)).tasks)
    for name in sorted(names):
        mutates = registry and name in registry.calls and registry.calls[name].kind in MUTATING
        if ceiling == "none" or (ceiling == "read_only" and mutates):
            raise Denied(f"{name} lies above the run's ceiling, {ceiling}", limit="ceiling")


def _touched(old: Plan, new: Plan) -> list[str]:
    """The nodes that are removed or replaced, to which other edges lead, or whose loop changes."""

    def given(plan: Plan, id: str) -> Any:
        node = plan.nodes[id]
        edges = [edge[:5] for edge in (*node.incoming, *node.back)]
        return [node.spec, edges, sorted(node.body)]

    return [
        id
        for id in old.nodes
        if id not in new.nodes or not values.same(given(old, id), given(new, id))
    ]


def _withdrawn(progress: Progress, new: Plan) -> list[str]:
    """The nodes whose state the edit resets. Raises `Conflict` if one has got too far for that."""
    old = progress.plan
    touched = [old.nodes[id] for id in _touched(old, new)]
    failed = [node for node in touched if progress.has_failed(node)]
    refused = {
        "the edit touches work that has started and not finished": [
            node.id for node in touched if progress.is_in_progress(node)
        ],
        # A retry of the run would make its old call again, whatever the edit put before it.
        "a node that has failed does not run again, so remove it and add another": [
            node.id for node in failed if node.id in new.nodes and not node.loops
        ],
        "a node with this id has finished and was removed, so choose another": [
            id for id in new.nodes if id not in old.nodes and progress.has_finished_under(id)
        ],
    }
    for problem, ids in refused.items():
        if ids:
            raise Conflict(f"{problem}: {', '.join(ids):.300}", nodes=tuple(ids))
    unfinished = [node.id for node in touched if not progress.is_finished(node)]
    return unfinished + [node.id for node in failed if node.id not in new.nodes]


def _needs(progress: Progress, prepared: Prepared) -> Needs:
    return Needs.of_all([setups.needs_of(prepared.contents), *progress.used])


def _post(
    tx: Transaction,
    scope: Scope,
    row: RunRow,
    progress: Progress,
    prepared: Prepared,
    edit: Edit,
    fingerprint: str,
) -> Needs:
    withdrawn = _withdrawn(progress, prepared.plan)
    needs = _needs(progress, prepared)
    note = {
        "reason": edit.attribution.reason,
        "fingerprint": fingerprint,
        "digest": prepared.plan.digest,
        "contents": {
            d: text for d, text in prepared.contents.items() if d not in progress.contents
        },
        "titles": plans.titles_of(prepared.source.data),
        "withdrawn": withdrawn,
        "needs": needs,
    }
    needs.announce(tx, row.tenant)
    row.queue = needs.queue
    body, by, revision = codec.dump(note, "the edit"), edit.attribution.by, progress.revision + 1
    mailbox.post(tx, row, Noted(scope.now, body=body, by=by, edit=edit.id, revision=revision))
    # In this transaction, so that nobody decides a task whose node is gone.
    asked = (call.made.task for id in withdrawn for call in progress.open_calls(id))
    tasks.cancel_all(tx, scope, list(filter(None, asked)), edit.attribution.by)
    return needs
