"""A plan is a valid graph, ready to run. Its content is its canonical JSON, with a digest."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any

from casework.graphs import schemas, values
from casework.graphs.queues import Needs
from casework.graphs.records import Diagram, GraphEdge, GraphNode
from casework.graphs.topology import GATES, Node, Topology, kind_of

_NOTES = ("title", "description", "layout", "$schema")
# Not RFC 8785, which writes 1.0 as 1: to CEL those differ.
_dump = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


def digest_of(content: str) -> str:
    return sha256(content.encode()).hexdigest()


def content_of(document: Mapping[str, Any], pins: Mapping[str, str]) -> str:
    """Canonical JSON, without titles. `pins` has the digest of the graph that each node calls."""
    graph = _bare(document, "input", "output")
    graph["nodes"] = {id: _bare_node(spec) for id, spec in document["nodes"].items()}
    edges = (_bare(edge) for edge in document.get("edges", ()))
    graph["edges"] = sorted(
        ({key: part for key, part in edge.items() if key != "back" or part} for edge in edges),
        key=_dump,
    )
    if "config" in graph:
        graph["config"] = _bare(graph["config"], "schema")
    for ends in graph.keys() & {"entries", "exits"}:
        graph[ends] = sorted(set(graph[ends]))
    return _dump({"graph": graph, "pins": pins})


def _bare(part: Mapping[str, Any], *schema_keys: str) -> dict[str, Any]:
    return {
        key: schemas.without_notes(value) if key in schema_keys else value
        for key, value in part.items()
        if key not in _NOTES
    }


def _bare_node(spec: Mapping[str, Any]) -> dict[str, Any]:
    if kind_of(spec) == "input":  # its schema's titles are shown to whoever answers
        return _bare(spec)
    bare = _bare(spec, "input", "output")
    return bare | {"join": bare["join"] or "wait_all"} if "join" in bare else bare


def titles_of(document: Mapping[str, Any]) -> dict[str, str]:
    return {id: spec["title"] for id, spec in document["nodes"].items() if "title" in spec}


class Plan(Topology):
    def __init__(self, content: str) -> None:
        parsed = json.loads(content)
        self.content, self.digest = content, digest_of(content)
        self.document: dict[str, Any] = parsed["graph"]
        self.pins: dict[str, str] = parsed["pins"]
        self.name: str = self.document["name"]
        super().__init__(self.document["nodes"], enumerate(self.document["edges"]))
        self.exits: list[str] = sorted(self.document.get("exits", self.ends))

    @cached_property
    def awaits(self) -> dict[str, set[str]]:
        return {node.id: self.awaited_by(node) for node in self.order}

    @cached_property
    def followers(self) -> dict[str, list[str]]:
        """The reverse of `awaits`."""
        followers: dict[str, list[str]] = {id: [] for id in self.nodes}
        for id, awaited in self.awaits.items():
            for other in awaited:
                followers[other].append(id)
        return followers

    @cached_property
    def needs(self) -> Needs:
        return Needs.of_all(needs_of_node(node, self.pins.get(node.id)) for node in self.order)

    def configured(self, given: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        """The whole configuration, and why it does not fit."""
        declared = self.document.get("config", {})
        config = values.merged(declared.get("defaults", {}), given)
        return config, schemas.misfit(declared.get("schema"), config)

    def diagram(self, titles: Mapping[str, str]) -> Diagram:
        nodes = (GraphNode(n.id, str(n.kind), titles.get(n.id), _detail(n)) for n in self.order)
        edges = (GraphEdge(*edge[:5]) for edge in self.edges)
        return Diagram(self.name, self.digest, tuple(nodes), tuple(edges))


def needs_of_node(node: Node, pin: str | None) -> Needs:
    """Its handler or its Python workflow. A graph that it calls has needs of its own."""
    task, call = node.work.get("task"), node.work.get("call")
    return Needs([task] if task else [], [call] if call and not pin else [])


def _detail(node: Node) -> str | None:
    if node.kind == "repeat":
        return "while {while} (at most {max})".format_map(node.spec["repeat"])
    if node.kind == "join":
        return node.policy
    if node.kind in GATES:
        return ", ".join(node.spec[node.kind].get("roles", ())) or None
    return str(node.work.get("task") or node.work.get("call") or node.spec["branch"])


@lru_cache(maxsize=64)
def plan_of(content: str) -> Plan:
    return Plan(content)


def closure(digest: str, content: Callable[[str], str]) -> dict[str, str]:
    """The content of a graph and of all that it pins, by digest."""
    found: dict[str, str] = {}
    remaining = [digest]
    while remaining:
        if (digest := remaining.pop()) not in found:
            found[digest] = content(digest)
            remaining += plan_of(found[digest]).pins.values()
    return found
