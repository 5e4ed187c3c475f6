"""Finds two edges that can both be taken, and bring different values to a node that is no join.

Each value is traced to its origin, the node that made it: branches, approvals and repeats only pass
it on. A route to a node is the set of conditions that must hold to reach it. Two routes can both be
taken if some values, tried from the conditions' literals, make all their conditions hold.

The search is bounded. What it misses is caught when the values meet in a run.
"""

import copy
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations, islice, product
from typing import Any, NamedTuple

from casework.graphs import cel_process, expressions
from casework.graphs.expressions import Path
from casework.graphs.topology import Edge, Node, Topology

_MAX_ROUTES = 8
_MAX_PAIRS_A_NODE = 1000
_MAX_TRIALS, _MAX_TRIALS_A_PAIR = 10_000, 1000
_LITERAL = re.compile(r"""  "([^"\\]*)" | '([^'\\]*)' | (?<![\w.])(\d{1,15}(?:\.\d+)?) """, re.X)

Origin = Hashable
#: A bit for each condition that holds, and the next bit for each that does not.
Route = int


class _Transformed(NamedTuple):
    text: str
    origin: Origin


class _Condition(NamedTuple):
    text: str
    origin: Origin


def find(
    topology: Topology, config: Mapping[str, Any], returns_none: Callable[[Node], bool]
) -> dict[str, tuple[Edge, Edge]]:
    """One such pair for each node that has any. `config` has the graph's defaults."""
    if all(len(node.incoming) < 2 for node in topology.order):
        return {}
    search, found = _Search(config, returns_none), {}
    for node in topology.order:
        search.add(node)
        if pair := search.clash(node):
            found[node.id] = pair
    return found


class _Search:
    def __init__(self, config: Mapping[str, Any], returns_none: Callable[[Node], bool]) -> None:
        self._config, self._returns_none = config, returns_none
        self._outputs: dict[str, Origin] = {}
        self._origins: dict[Edge, Origin] = {}
        self._routes: dict[Edge, list[Route]] = {}
        self._conditions: list[_Condition] = []
        self._numbers: dict[_Condition, int] = {}
        self._true_bits: Route = 0
        self._trials_left = _MAX_TRIALS
        self._satisfiable: dict[Route, bool] = {}

    def add(self, node: Node) -> None:
        arriving = {self._origins[edge] for edge in node.incoming} or {"input"}
        given = arriving.pop() if len(arriving) == 1 and not node.starts_loop else (node.id, "in")
        self._outputs[node.id] = output = self._output(node, given)
        reaching = (route for edge in node.incoming for route in self._routes[edge])
        routes = [*islice(dict.fromkeys(reaching), _MAX_ROUTES)] if node.incoming else [0]
        for edge in node.outgoing:
            bit = 0
            if isinstance(edge.when, str):
                bit = self._bit(edge.when, output)
            elif edge.when is not None and node.kind == "branch":
                bit = self._bit(node.spec["branch"], output) << (not edge.when)
            known = routes if node.kind else []
            self._routes[edge] = [
                route | bit for route in known if not self._contradicts(route | bit)
            ]
            self._origins[edge] = self._transformed(edge.transform, output)

    def _output(self, node: Node, given: Origin) -> Origin:
        if (
            node.kind == "branch"
            or (node.kind == "repeat" and not node.reports)
            or (node.kind == "approval" and not node.spec["approval"].get("amendable"))
        ):
            return given
        return _Transformed("null", None) if self._returns_none(node) else (node.id, "out")

    def _transformed(self, text: str | None, origin: Origin) -> Origin:
        if text is None:
            return origin
        paths = expressions.parse(text := text.strip()).paths
        if len(paths) == 1 and ".".join(paths[0]) == text:
            source, rest = self._source(paths[0], origin)
            return _Transformed(".".join(["value", *rest]), source) if rest else source
        return _Transformed(text, origin if any(path[0] == "value" for path in paths) else None)

    def _source(self, path: Path, origin: Origin) -> tuple[Origin, Path]:
        """Where a variable comes from, and the fields that are read of that."""
        if path[0] == "nodes" and path[1:]:
            return self._outputs.get(path[1], (path[1], "out")), path[2:]
        return origin if path[0] == "value" else path[0], path[1:]

    def _bit(self, text: str, origin: Origin) -> Route:
        condition = _Condition(text.strip(), origin)
        if condition not in self._numbers:
            self._numbers[condition] = len(self._conditions)
            self._true_bits |= 1 << 2 * len(self._conditions)
            self._conditions.append(condition)
        return 1 << 2 * self._numbers[condition]

    def _contradicts(self, route: Route) -> bool:
        return bool(route & (route >> 1) & self._true_bits)

    def clash(self, node: Node) -> tuple[Edge, Edge] | None:
        """A join takes one value from each member, so only edges from one member must agree."""
        groups: dict[str | None, list[Edge]] = {}
        for edge in node.incoming if node.kind else ():
            groups.setdefault(edge.source if node.kind == "join" else None, []).append(edge)
        for edges in groups.values():
            routes: dict[Origin, list[tuple[Edge, Route]]] = {}
            for edge in edges:
                for route in self._routes[edge]:
                    routes.setdefault(self._origins[edge], []).append((edge, route))
            pairs = (pair for a, b in combinations(routes.values(), 2) for pair in product(a, b))
            for (one, route), (other, other_route) in islice(pairs, _MAX_PAIRS_A_NODE):
                if self._can_take_both(route, other_route):
                    return one, other
        return None

    def _can_take_both(self, one: Route, other: Route) -> bool:
        if self._contradicts(one | other):
            return False
        if one | other in (one, other):  # whenever the narrower route is taken, so is the other
            return True
        if not self._trials_left:
            return False
        if (differing := one ^ other) not in self._satisfiable:
            self._satisfiable[differing] = self._can_hold(differing)
        return self._satisfiable[differing]

    def _can_hold(self, route: Route) -> bool:
        if route.bit_count() > 16:
            return False
        wanted = [(self._conditions[bit // 2], bit % 2 == 0) for bit in _bits(route)]
        unknowns: dict[tuple[Origin, Path], list[Any]] = {}
        for (text, origin), _ in wanted:
            expression = expressions.parse(text)
            sources = [self._source(path, origin) for path in expression.paths]
            # A transformed value depends on others in a way that this cannot follow.
            if not expression.predictable or any(type(s) is _Transformed for s, _ in sources):
                return False
            for source in sources:
                unknowns.setdefault(source, []).extend(_candidates(text))
        choices = [self._default(*source) or [*dict.fromkeys(c)] for source, c in unknowns.items()]
        for chosen in islice(product(*choices), min(_MAX_TRIALS_A_PAIR, self._trials_left)):
            self._trials_left -= 1
            trial = dict(zip(unknowns, (value for _, value in chosen), strict=True))
            if all(self._answer(condition, trial) is truth for condition, truth in wanted):
                return True
        return False

    def _default(self, origin: Origin, path: Path) -> list[tuple[type, Any]]:
        found: Any = self._config if origin == "config" else None
        for step in path:
            found = found.get(step) if isinstance(found, Mapping) else None
        return [] if found is None else [(type(found), found)]

    def _answer(self, condition: _Condition, trial: dict[tuple[Origin, Path], Any]) -> Any:
        variables: dict[str, Any] = {}
        with suppress(cel_process.ExpressionError, AttributeError, TypeError):
            for path in expressions.parse(condition.text).paths:
                place = variables
                for step in path[:-1]:
                    place = place.setdefault(step, {})
                place[path[-1]] = copy.deepcopy(trial[self._source(path, condition.origin)])
            return cel_process.evaluate(condition.text, variables)
        return None


def _bits(route: Route) -> Iterator[int]:
    while route:
        yield (highest := route.bit_length() - 1)
        route ^= 1 << highest


def _candidates(text: str) -> list[tuple[type, Any]]:
    """Values to try, each with its type, since Python takes `True` for 1."""
    found: list[Any] = []
    for double_quoted, quoted, digits in _LITERAL.findall(text):
        if digits:
            number = float(digits) if "." in digits else int(digits)
            found += [number, number + 1, number - 1]
        else:
            found += [double_quoted or quoted, "another"]
    return [(type(each), each) for each in (*(found or [0, 1]), True, False)]
