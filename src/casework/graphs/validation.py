"""Finds every problem of one document: its structure, edges, loops, expressions and schemas."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from casework.errors import Invalid
from casework.graphs import expressions, missing_joins, schemas, secrets, structure
from casework.graphs.reading import Place, Source
from casework.graphs.topology import Edge, Node, Topology
from casework.names import check_name

#: After this many problems, "did you mean" is left out, since each one searches all names.
_MAX_SUGGESTIONS = 50
_PASS_THROUGH = ("branch", "approval")
_IMPLIED = {"join": {"type": "object"}, "fan_out": {"type": "array"}}


def check_secrets(source: Source) -> None:
    for place in secrets.in_document(source.data):
        source.report("secret", place, secrets.ADVICE)


def name_of(source: Source) -> str | None:
    try:
        return check_name(source.data["name"], "the name")
    except (Invalid, LookupError, TypeError):
        return None


class Validation:
    """Goes on with the valid parts of a faulty document, so that no problem hides another."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._report = source.report
        self._graph = structure.check(source, "graph", source.data, ()) or {}
        self._broken_edges = False
        check_secrets(source)
        self.topology = topology = self._connect()
        self._check_edges()
        self._check_loops()
        if not self._broken_edges:
            self._check_ends()
        self._check_cycles()
        self._check_expressions()
        self._check_schemas()
        self.calls = [node for node in topology.nodes.values() if "call" in node.work]
        self.tasks = [node for node in topology.nodes.values() if "task" in node.work]

    def suggestion(self, word: str, known: Mapping[str, Any]) -> str:
        few = len(self.source.problems) < _MAX_SUGGESTIONS
        return structure.suggestion(word, known) if few else ""

    def _connect(self) -> Topology:
        specs, edges = self._graph.get("nodes", {}), self._graph.get("edges", [])
        limits = {"nodes": structure.MAX_NODES, "edges": structure.MAX_EDGES}
        for key, limit in limits.items():
            if (count := len(self._graph.get(key, ()))) > limit:
                self._report("too_large", (key,), f"there are {count:,}; the limit is {limit:,}")
                specs, edges, self._broken_edges = {}, [], True
        nodes = {id: structure.check_node(self.source, id, spec) for id, spec in specs.items()}
        sound = []
        for number, given in enumerate(edges):
            edge = structure.check(self.source, "edge", given, ("edges", number)) or {}
            ends = [end for end in ("from", "to") if end in edge]
            if sum(self._exists(edge[end], nodes, ("edges", number, end)) for end in ends) == 2:
                sound.append((number, edge))
            else:
                self._broken_edges = True
        return Topology(nodes, sound)

    def _exists(self, id: str, nodes: Mapping[str, Any], place: Place) -> bool:
        if id not in nodes:
            code = "dangling_edge" if place[0] == "edges" else "unknown_node"
            self._report(code, place, f"there is no node {id:.100}{self.suggestion(id, nodes)}")
        return id in nodes

    def _check_edges(self) -> None:
        seen = set()
        for edge in self.topology.edges:
            place, kind = ("edges", edge.number), self.topology.nodes[edge.source].kind
            if edge[:4] in seen:
                self._report("repeated_edge", place, f"the edge {edge} is there already")
            seen.add(edge[:4])
            if edge.back and edge.when is not None:
                self._report("bad_edge", (*place, "when"), "a back edge follows its repeat's while")
            elif isinstance(edge.when, bool) and kind not in ("branch", None):
                problem = f"true and false are a branch's choices, and {edge.source} is no branch"
                self._report("bad_edge", (*place, "when"), problem)
            elif kind == "branch" and str(edge.when).strip() in ("true", "false"):
                problem = "in quotes this is a constant, and not the branch's choice: remove them"
                self._report("bad_edge", (*place, "when"), problem)
            if edge.back and kind not in ("repeat", None):
                self._report("bad_edge", (*place, "back"), "only a repeat may have a back edge")

    def _check_loops(self) -> None:
        for node in self.topology.nodes.values():
            place = ("nodes", node.id)
            if fault := self.topology.faults.get(node.id):
                self._report("bad_loop", place, fault)
            elif node.kind == "repeat" and len(node.back) != 1 and not self._broken_edges:
                self._report("bad_loop", place, "a repeat needs exactly one edge with back: true")
            elif node.body and self.topology.nodes[node.back[0].target].kind == "join":
                self._report("bad_loop", place, "a loop cannot start at a join")

    def _check_ends(self) -> None:
        nodes = self.topology.nodes
        for key in ("entries", "exits"):
            for at, id in enumerate(self._graph.get(key, ())):
                if self._exists(id, nodes, (key, at)) and key == "entries" and nodes[id].incoming:
                    self._report(
                        "bad_entry", (key, at), f"an edge leads to {id}, so it is no entry"
                    )
        roots = [id for id, node in nodes.items() if not node.incoming]
        reached = set(self._graph.get("entries", roots)) & nodes.keys()
        remaining = list(reached)
        while remaining:
            found = {edge.target for edge in nodes[remaining.pop()].outgoing} - reached
            reached |= found
            remaining += found
        for id, node in nodes.items():
            if id not in reached:
                self._report("unreachable", ("nodes", id), "no entry leads to this node")
            elif node.kind == "join" and not node.incoming:
                self._report("bad_entry", ("nodes", id), "a join needs edges that lead to it")

    def _check_cycles(self) -> None:
        """Walks backwards among the nodes that have no order, which always ends in a cycle."""
        topology, seen = self.topology, set()
        for id in topology.nodes:
            walk: dict[str, Edge] = {}
            while id not in topology.rank and id not in seen:
                seen.add(id)
                incoming = topology.nodes[id].incoming
                walk[id] = next(edge for edge in incoming if edge.source not in topology.rank)
                id = walk[id].source
            if id in walk:
                cycle = list(walk.values())[list(walk).index(id) :]
                last = max(cycle, key=lambda edge: edge.number)
                advice = "a loop needs a repeat, and an edge from it with back: true"
                self._report("cycle", ("edges", last.number), f"{last} closes a cycle: {advice}")

    def _expressions(self) -> Iterator[tuple[Node, Place, Any, bool]]:
        """Each with the node that it is evaluated for, and whether it is a condition."""
        nodes = self.topology.nodes
        for node in nodes.values():
            place, own = ("nodes", node.id, str(node.kind)), node.spec.get(str(node.kind))
            if node.kind == "branch":
                yield node, place, own, True
            elif isinstance(own, dict):
                for key in ("while", "over", "exclude"):
                    yield node, (*place, key), own.get(key), key == "while"
        for edge in self.topology.edges:
            node = nodes[edge.source if edge.back else edge.target]
            yield node, ("edges", edge.number, "when"), edge.when, True
            yield node, ("edges", edge.number, "transform"), edge.transform, False

    def _check_expressions(self) -> None:
        mentions = []
        for node, place, text, condition in self._expressions():
            if not isinstance(text, str):
                continue
            if fault := expressions.fault(text, condition=condition):
                self._report("bad_expression", place, fault)
                continue
            paths = dict.fromkeys(path[:2] for path in expressions.parse(text).paths)
            mentions += [
                (node, place, path[1]) for path in paths if path[0] == "nodes" and path[1:]
            ]
        topology = self.topology
        bits = {
            id: 1 << at for at, id in enumerate({id for *_, id in mentions} & {*topology.nodes})
        }
        earlier: dict[str, int] = {}
        for node in topology.order if mentions else ():
            earlier[node.id] = 0
            for id in topology.awaited_by(node):
                earlier[node.id] |= earlier.get(id, 0) | bits.get(id, 0)
        for node, place, id in mentions:
            if id not in bits:
                advice = self.suggestion(id, topology.nodes)
                self._report("unknown_node", place, f"there is no node {id}{advice}")
            elif self._broken_edges or node.id not in earlier or topology.faults:
                continue
            elif not (earlier[node.id] & bits[id] or {*node.loops} & {*topology.nodes[id].loops}):
                self._report("not_earlier", place, f"{id} does not come before {node.id}")

    def _valid_schema(self, holder: Mapping[str, Any], key: str, place: Place) -> Any:
        if key in holder and (fault := schemas.fault(holder[key])):
            self._report(fault[0], (*place, key), fault[1])
            return None
        return holder.get(key)

    def _check_schemas(self) -> None:
        config = self._graph.get("config", {})
        schema = self._valid_schema(config, "schema", ("config",))
        if misfit := schemas.misfit(schema, config.get("defaults", {}), partial=True):
            self._report("schema_mismatch", ("config", "defaults"), f"it {misfit}")
        self._input = self._valid_schema(self._graph, "input", ())
        self._output = self._valid_schema(self._graph, "output", ())
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}
        for id, node in self.topology.nodes.items():
            if node.kind == "input":
                self._outputs[id] = self._valid_schema(
                    node.spec["input"], "schema", ("nodes", id, "input")
                )
            else:
                self._inputs[id] = self._valid_schema(node.spec, "input", ("nodes", id))
                self._outputs[id] = self._valid_schema(node.spec, "output", ("nodes", id))

    def check_fit(self, callees: Mapping[str, Mapping[str, Any]]) -> None:
        """`callees` has the document of the graph that a node calls, whose schemas count too."""
        for node in self.topology.order:
            callee = callees.get(node.id, {}) if node.kind == "call" else {}
            takes = self._inputs.get(node.id) or callee.get("input")
            if node.kind == "fan_out" and "over" not in node.work:
                takes = takes or {"type": "array"}
            arriving = self._arriving(node)
            for place, schema in arriving:
                self._compare(schema, takes, place, f"the input of {node.id}")
            gives = callee.get("output") or _IMPLIED.get(str(node.kind))
            if node.kind in _PASS_THROUGH:
                gives = takes or (arriving[0][1] if len(arriving) == 1 else None)
            declared = self._outputs[node.id]
            self._compare(gives, declared, ("nodes", node.id, "output"), "its output")
            self._outputs[node.id] = declared or gives
        exits = self._graph.get("exits") or self.topology.ends
        if len(exits) == 1 and not self._broken_edges:
            self._compare(self._outputs.get(exits[0]), self._output, ("output",), "the output")

    def check_joins(self, returns_none: Callable[[Node], bool], known: Container[str]) -> None:
        """`known` has the nodes at which a live run's graph had this problem before an edit."""
        defaults = self._graph.get("config", {}).get("defaults", {})
        for id, (one, other) in missing_joins.find(self.topology, defaults, returns_none).items():
            if id not in known:
                remedy = f"lead them to a join before {id}"
                if one.source == other.source:
                    remedy = "keep one of them"
                problem = (
                    f"{one} and {other} can both be taken, with different values: {remedy}, "
                    "give both the same transform, or make their conditions exclude each other"
                )
                self._report("needs_join", ("edges", max(one.number, other.number)), problem)

    def _arriving(self, node: Node) -> list[tuple[Place, Any]]:
        if node.kind == "join":
            return [(("nodes", node.id, "input"), _IMPLIED["join"])]
        if not node.incoming:
            return [] if self._broken_edges else [(("nodes", node.id), self._input)]
        return [
            (("edges", edge.number), None if edge.transform else self._outputs[edge.source])
            for edge in node.incoming
        ]

    def _compare(self, given: Any, wanted: Any, place: Place, what: str) -> None:
        if given and wanted and (clash := schemas.clash(given, wanted)):
            self._report("schema_mismatch", place, f"nothing that arrives can fit {what}: {clash}")
