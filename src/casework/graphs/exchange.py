"""Compares, exports and imports revisions."""

import asyncio
import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from casework.clock import to_datetime
from casework.db import Transaction
from casework.errors import Conflict, Invalid
from casework.graphs import plans, reading, revisions, values
from casework.graphs.reading import Document, Place, format_place, refusal
from casework.graphs.records import Difference, Graph, Revision
from casework.graphs.validation import Validation
from casework.names import check_count
from casework.session import Scope

_ABSENT = object()


def diff(tx: Transaction, scope: Scope, name: str, old: int, new: int) -> list[Difference]:
    before, after = (_comparable(revisions.plan(tx, scope, name, each)) for each in (old, new))
    return copy.deepcopy(list(_differences(before, after, ())))  # plans are shared


def _comparable(plan: plans.Plan) -> dict[str, Any]:
    edges: dict[str, Any] = {}
    for edge in plan.edges:
        when = "" if edge.when is None else f" when {json.dumps(edge.when)}"
        edges[f"{edge}{when}"] = plan.document["edges"][edge.number]
    return plan.document | {"edges": edges, "pins": plan.pins}


def _differences(old: Any, new: Any, place: Place) -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*place, key))
    elif old is _ABSENT:
        yield Difference("added", format_place(place), None, new)
    elif new is _ABSENT:
        yield Difference("removed", format_place(place), old, None)
    elif not values.same(old, new):
        yield Difference("changed", format_place(place), old, new)


class _Revision(msgspec.Struct):
    number: int
    digest: str
    source: str


class _Export(msgspec.Struct):
    casework_graph: Literal[1]
    name: str
    revisions: list[_Revision]
    #: By digest: those of the revisions, and of all that they pin.
    contents: dict[str, str]


class _Content(msgspec.Struct):
    graph: dict[str, Any]
    pins: dict[str, str]


class Import(NamedTuple):
    export: _Export
    titles: list[dict[str, str]]


def export(tx: Transaction, scope: Scope, name: str, number: int | None) -> dict[str, Any]:
    one = revisions.get(tx, scope, name, number)
    exported = _Export(1, name, [], {})
    for record, _ in [one] if number else revisions.every(tx, scope, name):
        exported.revisions.append(_Revision(record.number, record.digest, record.source))
        exported.contents |= revisions.contents(tx, scope, record.digest)
    return dict(msgspec.to_builtins(exported))


async def checked(exported: Mapping[str, Any]) -> Import:
    """Nothing in it is trusted, but handlers are not looked for: they may be deployed later."""
    try:
        return await asyncio.to_thread(_check, msgspec.convert(exported, _Export))
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise Invalid(f"this is no export of a graph: {error}") from None


def _valid(document: Document) -> Validation:
    checked = Validation(reading.read(document))
    if checked.source.problems:
        raise refusal(checked.source.problems)
    return checked


def _check(export: _Export) -> Import:
    contents = {
        digest: msgspec.json.decode(content, type=_Content)
        for digest, content in export.contents.items()
    }
    for digest, content in contents.items():
        named = {node.id: node.work["call"] for node in _valid(content.graph).calls}
        pinned = {
            id: contents[pin].graph.get("name")
            for id, pin in content.pins.items()
            if pin in contents
        }
        canonical = plans.content_of(content.graph, content.pins)
        whole = len(pinned) == len(content.pins) and pinned.items() <= named.items()
        if (
            not whole
            or canonical != export.contents[digest]
            or plans.digest_of(canonical) != digest
        ):
            raise Invalid(f"the export is damaged: its content {digest:.64} was changed or cut")
    titles = []
    for revision in export.revisions:
        check_count(revision.number, "a revision's number", 1, 10**9)
        document = _valid(revision.source).source.data
        pins = contents[revision.digest].pins if revision.digest in contents else {}
        same = plans.content_of(document, pins) == export.contents.get(revision.digest)
        if not same or document["name"] != export.name:
            raise Invalid(f"the export is damaged: revision {revision.number} was changed")
        titles.append(plans.titles_of(document))
    if not titles:
        raise Invalid("the export holds no revision")
    return Import(export, titles)


def add(tx: Transaction, scope: Scope, given: Import, by: str) -> Graph:
    name = given.export.name
    revisions.unless_archived(revisions.ensure(tx, scope, name), "import into")
    known = {record.number: record.digest for record, _ in revisions.every(tx, scope, name)}
    revisions.store_contents(tx, scope, given.export.contents)
    for new, titles in zip(given.export.revisions, given.titles, strict=True):
        if new.number not in known:
            at = to_datetime(scope.now)
            record = Revision(name, new.number, new.digest, new.source, None, by, at)
            revisions.add(tx, scope, revisions.Stored(record, titles), "imported")
        if known.setdefault(new.number, new.digest) != new.digest:
            problem = f"the graph {name} has another revision {new.number}, which stays as it is"
            raise Conflict(problem, name=name, revision=new.number)
    return revisions.graph(tx, scope, name)
