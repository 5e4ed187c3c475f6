"""Validates documents together, resolves the names in them, and stores them as revisions."""

import asyncio
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from types import NoneType

from casework.clock import to_datetime
from casework.db import Transaction
from casework.engine.definitions.registry import Registry
from casework.errors import Invalid, NotFound
from casework.graphs import drafts, missing_joins, plans, reading, revisions, validation
from casework.graphs.plans import Plan
from casework.graphs.reading import Document, Place, Source, refusal
from casework.graphs.records import Problem, Revision
from casework.graphs.topology import Node
from casework.graphs.validation import Validation
from casework.session import AppSession, Scope

#: A graph as a node names it: with a revision's number, or without.
Reference = tuple[str, int | None]
#: The contents of each graph and of those that it calls, its own first. Empty if it is archived or
#: lacks the revision, and `None` if the name is not a graph's.
Callees = dict[Reference, dict[str, str] | None]


@dataclass
class Prepared:
    """A valid document. `contents` has its own and all that it pins, by digest."""

    source: Source
    plan: Plan
    contents: dict[str, str]


def reference_of(node: Node) -> Reference:
    number = node.work.get("revision")
    return node.work["call"], number and int(number)


def _place(node: Node, key: str) -> Place:
    return ("nodes", node.id, "fan_out", key) if node.kind == "fan_out" else ("nodes", node.id, key)


class Publisher:
    """Without a registry, the names of handlers and Python workflows are not checked."""

    def __init__(
        self, session: AppSession, registry: Registry | None, *, store: bool = True
    ) -> None:
        self._session, self.registry, self._store = session, registry, store

    async def draftable(self, document: Document) -> Source:
        self._session.tenant()  # refuses workflow code
        source = await asyncio.to_thread(reading.read, document)
        if validation.name_of(source) is None:
            source.report("missing_key", (), "a graph is a mapping with a name and nodes")
        validation.check_secrets(source)
        if source.problems:
            raise refusal(source.problems)
        return source

    async def problems(self, documents: Iterable[Document]) -> list[Problem]:
        try:
            await self.prepare(documents)
        except Invalid as error:
            if not error.problems:
                raise
            return list(error.problems)
        return []

    async def prepare(
        self,
        documents: Iterable[Document | Source],
        kept: Callees | None = None,
        edited: Plan | None = None,
    ) -> list[Prepared]:
        """Callees come before their callers.

        For an edit to a live run, `kept` has contents to pin in place of today's, and `edited` is
        the run's graph so far.
        """
        self._session.tenant()
        checked, problems = await asyncio.to_thread(_check_each, documents)
        wanted = {reference_of(node) for each in checked for node in each.calls} - set(kept or ())
        names = {validation.name_of(each.source) for each in checked}
        wanted -= {(name, None) for name in names}
        # A document that calls nothing else can be checked where there is no database.
        stored = (
            await self._session.query(partial(_callees, wanted=wanted))
            if wanted and self._store
            else {}
        )
        linker = _Linker(checked, {**stored, **(kept or {})}, self.registry, edited)
        prepared = await asyncio.to_thread(linker.link)
        for each in checked:
            problems += sorted(each.source.problems, key=lambda problem: problem.line or 0)
        if problems:
            raise refusal(problems)
        return prepared


def _check_each(documents: Iterable[Document | Source]) -> tuple[list[Validation], list[Problem]]:
    checked: list[Validation] = []
    unreadable: list[Problem] = []
    for document in documents:
        try:
            source = document if isinstance(document, Source) else reading.read(document)
            checked.append(Validation(source))
        except Invalid as error:
            if not error.problems:
                raise
            unreadable += error.problems
    return checked, unreadable


def _callees(tx: Transaction, scope: Scope, wanted: set[Reference]) -> Callees:
    found: Callees = {}
    for name, number in wanted:
        if (graph := revisions.find(tx, scope, name)) and graph.latest:
            found[name, number] = {}
            if (number or graph.active) and not graph.archived:
                with suppress(NotFound):
                    _, digest = revisions.resolve(tx, scope, name, number)
                    found[name, number] = revisions.contents(tx, scope, digest)
    return found


class _Linker:
    """Resolves each name in the documents to a handler, a workflow or a graph."""

    def __init__(
        self,
        checked: list[Validation],
        callees: Callees,
        registry: Registry | None,
        edited: Plan | None,
    ) -> None:
        self._edited = edited
        self._checked, self._callees, self._registry = checked, callees, registry
        self._siblings: dict[str, Validation] = {}

    def link(self) -> list[Prepared]:
        for each in self._checked:
            name = validation.name_of(each.source)
            if name in self._siblings:
                each.source.report("name_taken", ("name",), "another document has this name")
            elif name and self._registry and self._registry.has(name):
                each.source.report("name_taken", ("name",), "a Python workflow has this name")
            elif name is not None:
                self._siblings[name] = each
        return [prepared for each in self._callees_first() if (prepared := self._link(each))]

    def _sibling(self, node: Node) -> Validation | None:
        return None if "revision" in node.work else self._siblings.get(node.work["call"])

    def _callees_first(self) -> list[Validation]:
        calls = {each: [*filter(None, map(self._sibling, each.calls))] for each in self._checked}
        try:
            return list(TopologicalSorter(calls).static_order())
        except CycleError as error:
            cycle: list[Validation] = error.args[1][::-1]
            node = next(node for node in cycle[0].calls if self._sibling(node) is cycle[1])
            names = " -> ".join(each.source.name for each in cycle)
            problem = f"graphs must not call each other in a circle: {names}"
            cycle[0].source.report("call_cycle", _place(node, "call"), problem)
            return self._checked

    def _link(self, each: Validation) -> Prepared | None:
        for node in each.tasks:
            self._check_task(each, node)
        contents: dict[str, str] = {}
        pins, complete = {}, True
        for node in each.calls:
            if found := self._callee(each, node):
                pins[node.id] = next(iter(found))
                contents |= found
            elif self._sibling(node):
                complete = False
        each.check_fit({id: plans.plan_of(contents[pin]).document for id, pin in pins.items()})
        each.check_joins(self._returns_none, self._joins_missing_before())
        if each.source.problems or not complete:
            return None
        plan = plans.plan_of(plans.content_of(each.source.data, pins))
        contents = {plan.digest: plan.content, **contents}
        if sum(len(content.encode()) for content in contents.values()) > reading.MAX_BYTES:
            each.source.report("too_large", (), "with the graphs that it calls, it is past 8 MiB")
        self._callees[plan.name, None] = contents
        return Prepared(each.source, plan, contents)

    def _joins_missing_before(self) -> Container[str]:
        if (plan := self._edited) is None:
            return ()
        defaults = plan.document.get("config", {}).get("defaults", {})
        return missing_joins.find(plan, defaults, self._returns_none)

    def _returns_none(self, node: Node) -> bool:
        """Whether its function is annotated to return `None`."""
        registry, name = self._registry, node.spec.get(str(node.kind))
        if registry and node.kind == "task" and name in registry.calls:
            return registry.calls[name].gives.annotation is NoneType
        if registry and node.kind == "call" and isinstance(name, str) and registry.has(name):
            return registry.workflow(name).returns.annotation is NoneType
        return False

    def _check_task(self, each: Validation, node: Node) -> None:
        if self._registry is None:
            return
        if (handler := self._registry.calls.get(name := node.work["task"])) is None:
            advice = each.suggestion(name, self._registry.calls)
            problem = f"this app has no step, effect or operation {name}{advice}"
            each.source.report("unknown_handler", _place(node, "task"), problem)
        elif handler.is_wrapped:
            ours = f"@app.{handler.kind}"
            problem = f"a graph would skip the decorator above {name}'s {ours}: put {ours} on top"
            each.source.report("wrapped_handler", _place(node, "task"), problem)

    def _callee(self, each: Validation, node: Node) -> dict[str, str] | None:
        name, number = wanted = reference_of(node)
        found = self._callees.get(wanted)
        if found or self._sibling(node):
            return found
        if found is not None or number:
            which = f"revision {number}" if number else "active revision"
            problem = f"the graph {name} has no {which}, or is archived"
        elif self._registry and not self._registry.has(name):
            advice = each.suggestion(name, {**self._registry.workflows, **self._siblings})
            problem = f"there is no published graph and no workflow {name}{advice}"
        else:
            return None
        each.source.report("unknown_callee", _place(node, "call"), problem)
        return None


def publish(
    tx: Transaction,
    scope: Scope,
    prepared: Prepared,
    by: str,
    activate: bool,
    draft: tuple[str, int] | None = None,
    package: str | None = None,
) -> Revision:
    name, digest = prepared.plan.name, prepared.plan.digest
    revisions.lock(tx, scope.tenant, [name])
    if draft:
        drafts.discard(tx, scope, *draft)
    graph = revisions.unless_archived(revisions.ensure(tx, scope, name), "publish")
    number = (graph.latest or 0) + 1
    record = Revision(
        name, number, digest, prepared.source.text, package, by, to_datetime(scope.now)
    )
    revisions.store_contents(tx, scope, {digest: prepared.plan.content})
    revisions.add(
        tx, scope, revisions.Stored(record, plans.titles_of(prepared.source.data)), "published"
    )
    if activate:
        revisions.activate(tx, scope, name, number, graph.active, by)
    return record
