"""How a graph's nodes are connected: their order, their loops, and who waits for whom."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

#: `input` is last, because beside another kind it is that node's schema.
KINDS = ("task", "branch", "repeat", "join", "fan_out", "call", "approval", "input")
#: The kinds that wait for a person.
GATES = ("approval", "input")
MAX_LOOP_DEPTH = 16


def kind_of(spec: Mapping[str, Any]) -> str | None:
    return next(filter(spec.__contains__, KINDS), None)


class Edge(NamedTuple):
    source: str
    target: str
    when: bool | str | None
    back: bool
    transform: str | None
    #: Its place in the document.
    number: int

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


@dataclass(eq=False)
class Node:
    id: str
    kind: str | None
    spec: dict[str, Any]
    incoming: list[Edge] = field(default_factory=list)
    outgoing: list[Edge] = field(default_factory=list)
    back: list[Edge] = field(default_factory=list)
    #: For a repeat: the nodes of its loop, itself among them.
    body: set[str] = field(default_factory=set)
    #: The repeats whose loops it is in.
    loops: list[str] = field(default_factory=list)
    #: Whether a back edge leads to it.
    starts_loop: bool = False

    @property
    def work(self) -> dict[str, Any]:
        """The part that may name a task or a call."""
        return self.spec["fan_out"] if self.kind == "fan_out" else self.spec

    @property
    def reports(self) -> bool:
        """Whether a repeat reports that it has reached `max`, instead of failing the run."""
        return bool(self.spec["repeat"].get("exhausted") == "continue")

    @property
    def policy(self) -> str:
        return str(self.work.get("policy" if self.kind == "fan_out" else "join") or "wait_all")


class Topology:
    """Takes edges whose ends exist. What is on or behind a cycle is missing from `order`."""

    def __init__(
        self, nodes: Mapping[str, dict[str, Any]], edges: Iterable[tuple[int, dict[str, Any]]]
    ) -> None:
        self.nodes = {id: Node(id, kind_of(spec), spec) for id, spec in nodes.items()}
        self.edges = [
            Edge(
                e["from"], e["to"], e.get("when"), e.get("back", False), e.get("transform"), number
            )
            for number, e in edges
        ]
        for edge in self.edges:
            if edge.back:
                self.nodes[edge.source].back.append(edge)
                self.nodes[edge.target].starts_loop = True
            else:
                self.nodes[edge.source].outgoing.append(edge)
                self.nodes[edge.target].incoming.append(edge)
        self.order = self._sorted()
        self.rank = {node.id: rank for rank, node in enumerate(self.order)}
        #: The exits, unless the document lists its own.
        self.ends = [node.id for node in self.order if not node.outgoing]
        #: What is wrong with a repeat's loop, by the repeat's id.
        self.faults: dict[str, str] = {}
        self._steps_left = MAX_LOOP_DEPTH * (len(self.nodes) + len(self.edges))
        for node in self.order:
            if node.kind == "repeat" and len(node.back) == 1 and (fault := self._find_loop(node)):
                self.faults[node.id] = fault

    def _sorted(self) -> list[Node]:
        missing = {id: len(node.incoming) for id, node in self.nodes.items()}
        ready, order = sorted(id for id, count in missing.items() if not count), []
        while ready:
            order.append(node := self.nodes[heapq.heappop(ready)])
            for edge in node.outgoing:
                missing[edge.target] -= 1
                if not missing[edge.target]:
                    heapq.heappush(ready, edge.target)
        return order

    def _find_loop(self, repeat: Node) -> str | None:
        """Inner loops are found first, since their repeats come earlier."""
        head = repeat.back[0].target
        body, remaining = {repeat.id}, [repeat]
        while remaining:
            node = remaining.pop()
            self._steps_left -= 1 + len(node.incoming)
            if self._steps_left < 0 or len(node.loops) >= MAX_LOOP_DEPTH:
                return f"loops may be nested only {MAX_LOOP_DEPTH} deep"
            if node.id == head and node is not repeat:
                continue
            if not node.incoming or self.rank[node.id] <= self.rank.get(head, len(self.rank)):
                return f"every way to {repeat.id} must lead through {head}, where its loop starts"
            found = {edge.source for edge in node.incoming} - body
            body |= found
            remaining += map(self.nodes.__getitem__, sorted(found))
        for other in sorted({other for id in body for other in self.nodes[id].loops}):
            if not self.nodes[other].body <= body:
                return f"its loop overlaps that of {other}: one must lie inside the other"
        repeat.body = body
        for id in body:
            self.nodes[id].loops.append(repeat.id)
        return None

    def awaited_by(self, node: Node) -> set[str]:
        """Its sources, the end of each loop that it follows, and for a repeat its whole loop."""
        sources = {edge.source for edge in node.incoming}
        ends = {end for id in sources for end in self.nodes[id].loops if end not in node.loops}
        return (sources | ends | node.body) - {node.id}
