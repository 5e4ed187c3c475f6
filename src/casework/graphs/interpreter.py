"""The workflow that runs graphs. It decides which node goes next, and the engine does the rest.

Its state is each node's outcome in the current round. Edges have no state: a node evaluates its
incoming edges once all that it awaits has an outcome. So an edit only has to replace the plan.
"""

import asyncio
from collections import deque
from typing import Any, NamedTuple

from casework import codec
from casework.engine.context import Context
from casework.engine.definitions.workflows import WorkflowDefinition
from casework.engine.guard.refusals import CannotReplay
from casework.errors import Exhausted, NodeFailed
from casework.graphs import marks, plans, schemas, trees, values
from casework.graphs.queues import Needs
from casework.graphs.setups import Setup
from casework.graphs.topology import GATES, Edge, Node
from casework.graphs.trees import Tree
from casework.graphs.work import Work, WorkFailed, failure, report

_FAILED = ("failed", "unknown")


class Outcome(NamedTuple):
    status: str
    value: Tree = None
    #: The value of a branch's condition.
    choice: bool | None = None
    error: str | None = None


_SKIPPED, _CANCELLED = Outcome("skipped"), Outcome("cancelled")


class _Interpreter:
    def __init__(self, ctx: Context, setup: Setup) -> None:
        self._instance, self._input = ctx._instance, setup.input
        self._work = Work(ctx, setup)
        self._plan = setup.plan
        self._outcomes: dict[str, Outcome] = {}
        self._active: dict[str, asyncio.Task[Outcome]] = {}
        #: By node: how many of those it awaits have no outcome yet. At zero it is ready.
        self._missing: dict[str, int] = {}
        self._ready: deque[str] = deque()
        self._rounds: dict[str, int] = {}
        #: By repeat: its passes so far, and its bound where a continuation has moved it.
        self._passes: dict[str, int] = {}
        self._bounds: dict[str, int] = {}
        #: What a back edge has brought to the start of its loop.
        self._looped: dict[str, Any] = {}
        #: Members of a `fail_fast` join that has failed, which are cancelled or never started.
        self._dropped: set[str] = set()
        #: The error of each failed node, for a join to raise. It names the node that failed first.
        self._errors: dict[str, Exception] = {}
        self._exhausted: tuple[str, Any] | None = None
        self._notes_read = 0
        self._needs = Needs([], [])
        self._closing: asyncio.Task[Any] | None = None
        self._end: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        if setup.resume:
            self._resume(setup.resume)

    async def run(self) -> Any:
        self._instance.on_note = lambda note: self._read_notes()
        self._read_notes()
        return await self._end

    # Choosing what goes next

    def _count_missing(self) -> None:
        settled = self._outcomes.keys()
        self._missing = {
            id: sum(other not in settled for other in awaited)
            for id, awaited in self._plan.awaits.items()
        }
        self._ready = deque(id for id, missing in self._missing.items() if not missing)

    def _advance(self) -> None:
        while self._ready and not (self._end.done() or self._exhausted):
            node = self._plan.nodes[self._ready.popleft()]
            if node.id in self._outcomes or node.id in self._active or self._missing[node.id]:
                continue
            edges = [edge for edge in node.incoming if self._may_be_taken(edge)]
            if node.id in self._dropped or self._lacks_cancelled_work(node):
                self._settle(node.id, _CANCELLED)
            elif edges or not node.incoming or node.id in self._looped:
                sources = {edge.source: self._outcomes[edge.source] for edge in node.incoming}
                visit = self._visit(node, edges, sources, self._plan.pins.get(node.id))
                self._active[node.id] = task = asyncio.create_task(visit)
                task.add_done_callback(lambda task, id=node.id: self._on_node_done(id, task))  # type: ignore[misc]
            else:
                self._settle(node.id, _SKIPPED)
        if not (self._active or self._closing or self._end.done()):
            self._closing = asyncio.create_task(self._close())
            self._closing.add_done_callback(self._closed)

    def _lacks_cancelled_work(self, node: Node) -> bool:
        """Such a node is cancelled too, or a payment could run after its gate was cancelled."""
        statuses = {self._outcomes[edge.source].status for edge in node.incoming}
        if node.kind == "join" and (node.policy == "collect" or not statuses.isdisjoint(_FAILED)):
            return False
        return "cancelled" in statuses

    def _may_be_taken(self, edge: Edge) -> bool:
        source = self._outcomes[edge.source]
        if source.status != "succeeded":
            return source.status in _FAILED
        return not isinstance(edge.when, bool) or edge.when == source.choice

    def _settle(self, id: str, outcome: Outcome) -> None:
        self._outcomes[id] = outcome
        if outcome.status == "succeeded":
            self._work.outputs[id] = outcome.value
        for follower in self._plan.followers.get(id, ()):
            self._missing[follower] -= 1
            if not self._missing[follower]:
                self._ready.append(follower)

    def _on_node_done(self, id: str, task: "asyncio.Task[Any]") -> None:
        error = None if task.cancelled() else task.exception()
        if self._active.get(id) is not task or self._end.done():
            return
        del self._active[id]
        if isinstance(error, WorkFailed):
            self._errors[id] = _as_node_failed(id, error.error, str(error))
            self._settle(id, Outcome(error.status, error=str(error)))
            self._propagate_failure(id)
        elif error is not None:
            self._fail(_as_node_failed(id, error, f"{type(error).__name__}: {error}"))
        elif task.cancelled():
            self._settle(id, _CANCELLED)
        elif (outcome := task.result()).status == "again":
            self._next_round(id, outcome.value)
        elif outcome.status == "exhausted":
            self._stop_exhausted(id, outcome.value)
        else:
            self._settle(id, outcome)
        self._advance()

    # Failures

    def _fail(self, error: BaseException) -> None:
        """The engine then cancels the calls that are still open, and records how they end."""
        if not self._end.done():
            self._end.set_exception(error)

    def _error_of(self, id: str) -> Exception:
        """A continuation has only the messages of its predecessor's errors."""
        return self._errors.get(id) or failure(id, str(self._outcomes[id].error))

    def _is_handled_by_join(self, id: str) -> bool:
        """Whether only joins follow a node, none of which fails the run at its failure."""
        remaining, seen = [id], {id}
        while remaining:
            targets = [
                self._plan.nodes[e.target] for e in self._plan.nodes[remaining.pop()].outgoing
            ]
            if not targets or any(n.kind != "join" or n.id in self._outcomes for n in targets):
                return False
            failing_fast = {node.id for node in targets if node.policy == "fail_fast"} - seen
            seen |= failing_fast
            remaining += failing_fast
        return True

    def _propagate_failure(self, id: str) -> None:
        if id not in self._plan.nodes or not self._is_handled_by_join(id):
            self._fail(self._error_of(id))
            return
        for join in (self._plan.nodes[edge.target] for edge in self._plan.nodes[id].outgoing):
            for edge in join.incoming if join.policy == "fail_fast" else ():
                if edge.source not in self._outcomes and edge.source not in self._dropped:
                    self._dropped.add(edge.source)
                    if task := self._active.get(edge.source):
                        task.cancel()

    def _require_members(self, join: Node, members: dict[str, Outcome]) -> None:
        for id, member in members.items():
            if member.status in _FAILED and join.policy != "collect":
                raise WorkFailed(self._error_of(id))

    # One node

    async def _visit(
        self, node: Node, edges: list[Edge], sources: dict[str, Outcome], pin: str | None
    ) -> Outcome:
        label = marks.label(node.id, self._rounds.get(node.id, 1))
        self._work.is_exact(label)  # decided once, before any of the node's calls
        try:
            return await self._pass_through(node, label, edges, sources, pin)
        except WorkFailed as failed:
            has_no_call = node.kind in ("join", "fan_out") or not failed.recorded
            if has_no_call and self._is_handled_by_join(node.id):
                await self._work.mark(marks.FAILED, label)
            raise

    async def _pass_through(
        self,
        node: Node,
        label: str,
        edges: list[Edge],
        sources: dict[str, Outcome],
        pin: str | None,
    ) -> Outcome:
        if node.id in self._looped:
            value = self._looped[node.id]
        elif not node.incoming:
            value = self._input
        elif not (arrived := await self._arrivals(node, label, edges, sources)):
            return _SKIPPED
        elif node.kind == "join":
            self._require_members(node, sources)
            value = _joined(node, arrived, sources)
            codec.encode(value, None, "its output")  # a size limit: each join can double it
        else:
            value = _common_value(node, arrived)
        if node.kind != "input" and "input" in node.spec:
            _check(node.id, "its input", node.spec["input"], value, edges[0] if edges else None)
        outcome = await self._act(node, label, pin, value)
        if outcome.status == "succeeded" and "output" in node.spec:
            _check(node.id, "its output", node.spec["output"], outcome.value)
        return outcome

    async def _arrivals(
        self, node: Node, label: str, edges: list[Edge], sources: dict[str, Outcome]
    ) -> list[tuple[Edge, Any]]:
        arrived = []
        for edge in edges:
            source = sources[edge.source]
            value, failed = source.value, source.status in _FAILED
            if isinstance(edge.when, str) and not failed:
                taken = await self._work.test(node, label, edge.when, value, edge)
                grounds = {"condition": edge.when, "choice": taken}
                await self._work.record(f"{label}:when", str(edge), grounds)
                if not taken:
                    continue
            if edge.transform is not None and not failed:
                value = await self._work.evaluate(node, label, edge.transform, value, edge)
            arrived.append((edge, value))
        return arrived

    async def _act(self, node: Node, label: str, pin: str | None, value: Any) -> Outcome:
        work = self._work
        if node.kind in ("task", "call"):
            return Outcome("succeeded", await work.perform(node, label, pin, value))
        if node.kind in GATES:
            return Outcome("succeeded", await work.gate(node, label, self._plan.name, value))
        if node.kind == "repeat":
            return await self._repeat(node, label, value)
        if node.kind == "branch":
            choice = await work.test(node, label, node.spec["branch"], value)
            await work.record(label, node.id, {"condition": node.spec["branch"], "choice": choice})
            return Outcome("succeeded", value, choice)
        if node.kind == "fan_out":
            value = await work.fan_out(node, label, pin, value)
        await work.mark(marks.JOINED, label)
        return Outcome("succeeded", value)

    # Loops

    async def _repeat(self, node: Node, label: str, value: Any) -> Outcome:
        spec, passes = node.spec["repeat"], self._passes.get(node.id, 0) + 1
        choice = await self._work.test(node, label, spec["while"], value)
        again = choice and passes < self._bounds.get(node.id, spec["max"])
        stays = again or (choice and not node.reports)
        onward, [back] = value, node.back
        if back.transform is not None and stays:
            onward = await self._work.evaluate(node, label, back.transform, value, back)
        grounds = {"condition": spec["while"], "choice": choice, "pass": passes, "again": again}
        await self._work.record(label, node.id, grounds)
        if stays:
            self._passes[node.id] = passes
            return Outcome("again" if again else "exhausted", onward)
        if node.reports:
            value = {"outcome": "exhausted" if choice else "done", "passes": passes, "value": value}
        return Outcome("succeeded", value)

    def _next_round(self, id: str, value: Any) -> None:
        repeat = self._plan.nodes[id]
        for member in repeat.body:
            self._rounds[member] = self._rounds.get(member, 1) + 1
            self._dropped.discard(member)
            self._looped.pop(member, None)
            if member != id:
                self._passes.pop(member, None)
                self._bounds.pop(member, None)
            if self._outcomes.pop(member, None):
                for follower in self._plan.followers[member]:
                    self._missing[follower] += 1
        self._looped[repeat.back[0].target] = value
        self._ready.append(repeat.back[0].target)

    def _stop_exhausted(self, id: str, value: Any) -> None:
        """Lets started work finish, so that a continuation repeats none of it."""
        if self._exhausted:  # a continuation tests this one again
            self._passes[id] -= 1
            return
        self._exhausted = id, value
        for other in list(self._active):
            if other in self._plan.nodes and self._plan.nodes[other].kind in GATES:
                self._active.pop(other).cancel()

    def _state_to_resume(self, id: str, value: Any) -> dict[str, Any]:
        return {
            "node": id,
            "value": value,
            "outcomes": {id: list(outcome) for id, outcome in self._outcomes.items()},
            "earlier": {
                id: output
                for id, output in self._work.outputs.items()
                if self._outcomes.get(id, _SKIPPED).status != "succeeded"
            },
            "rounds": dict(self._rounds),
            "made": dict(self._passes),
            "bounds": dict(self._bounds),
            "looped": dict(self._looped),
            "dropped": sorted(self._dropped),
        }

    def _resume(self, resume: dict[str, Any]) -> None:
        id = resume["node"]
        self._rounds, self._passes = dict(resume["rounds"]), dict(resume["made"])
        self._looped, self._dropped = dict(resume["looped"]), set(resume["dropped"])
        self._bounds = resume["bounds"] | {id: self._passes[id] + resume["passes"]}
        self._work.outputs |= resume["earlier"]
        self._count_missing()
        self._outcomes = {id: Outcome(*outcome) for id, outcome in resume["outcomes"].items()}
        for other, outcome in self._outcomes.items():
            if outcome.status == "succeeded":
                self._work.outputs[other] = outcome.value
        self._next_round(id, resume["value"])

    # The end

    async def _close(self) -> Any:
        """Its marker commits only if no edit is unread, and no edit is accepted after it."""
        if self._exhausted:
            id = self._exhausted[0]
            await self._work.mark(marks.EXHAUSTED, standing=self._state_to_resume(*self._exhausted))
            reason = f"its condition is still true after {self._passes[id]:,} passes"
            facts = {"node": id, "edge": None, "reason": reason, "passes": self._passes[id]}
            raise Exhausted(f"node {id}: {reason}", **facts)
        await self._work.mark(marks.ENDED)
        ends = {id: self._outcomes[id] for id in self._plan.exits}
        results = {id: end.value for id, end in ends.items() if end.status == "succeeded"}
        if not results:
            raise failure(None, "no way that was taken leads to an exit")
        result = results if len(results) > 1 else next(iter(results.values()))
        _check(None, "its output", self._plan.document.get("output"), result)
        return codec.Encoded(result)

    def _closed(self, task: "asyncio.Task[Any]") -> None:
        if task.cancelled():
            return
        if error := task.exception():
            self._fail(error)
        elif not self._end.done():
            self._end.set_result(task.result())

    # Edits

    def _read_notes(self) -> None:
        notes = self._instance.notes
        for note in notes[self._notes_read :]:
            self._apply(codec.parse(note.body, "an edit"))
        self._notes_read = len(notes)
        # A worker that replays has what the latest edit needs, which may be less than before.
        judging = notes and not self._instance.replaying
        if judging and (unmet := self._needs.unmet(self._instance.registry)):
            problem = f"an edit needs {', '.join(unmet):.300}, which the run's worker does not have"
            self._instance.guard.refusal = CannotReplay(
                problem, "resume it, and another will take it"
            )
            return
        self._count_missing()
        for id, outcome in list(self._outcomes.items()):
            if outcome.status in _FAILED and id in self._plan.nodes and not self._was_joined(id):
                self._propagate_failure(id)
        self._advance()

    def _was_joined(self, id: str) -> bool:
        edges = self._plan.nodes[id].outgoing
        return bool(edges) and all(edge.target in self._outcomes for edge in edges)

    def _apply(self, edit: dict[str, Any]) -> None:
        self._work.contents |= edit["contents"]
        self._needs = Needs(*edit["needs"])
        self._plan = plans.plan_of(self._work.contents[edit["digest"]])
        if self._closing:
            self._closing.cancel()
            self._closing = None
        for id in edit["withdrawn"]:
            self._dropped.discard(id)
            if task := self._active.pop(id, None):
                task.cancel()
            if self._outcomes.get(id, _SKIPPED).status != "succeeded":
                self._outcomes.pop(id, None)
        for node in self._plan.order:  # what was skipped may now be reached after all
            if self._outcomes.get(node.id) == _SKIPPED and any(
                other not in self._outcomes for other in self._plan.awaits[node.id]
            ):
                del self._outcomes[node.id]


def _as_node_failed(id: str, error: BaseException, reason: str) -> NodeFailed:
    if isinstance(error, NodeFailed):
        return error
    named = failure(id, reason)
    named.__cause__ = error
    return named


def _check(id: str | None, what: str, schema: Any, value: Tree, edge: Edge | None = None) -> None:
    if misfit := schemas.misfit_of_tree(schema, value):
        raise failure(id, f"{what} {misfit}", edge)


def _common_value(node: Node, arrived: list[tuple[Edge, Any]]) -> Any:
    first, value = arrived[0]
    for edge, other in arrived[1:]:
        if value is not other and not values.same(trees.plain(value), trees.plain(other)):
            raise failure(node.id, f"its value differs from that on {first}: use a join", edge)
    return value


def _joined(node: Node, arrived: list[tuple[Edge, Any]], sources: dict[str, Outcome]) -> Any:
    by_member: dict[str, list[tuple[Edge, Any]]] = {}
    for edge, value in arrived:
        by_member.setdefault(edge.source, []).append((edge, value))
    outputs = {id: _common_value(node, each) for id, each in by_member.items()}
    if node.policy != "collect":
        return outputs
    untaken = {id for id, source in sources.items() if source.status == "succeeded"} - {*outputs}
    return {
        id: report("skipped" if id in untaken else source.status, outputs.get(id), source.error)
        for id, source in sources.items()
    }


async def graph(ctx: Context, setup: Any) -> Any:
    return await _Interpreter(ctx, setup).run()


class _Definition(WorkflowDefinition):
    #: No annotation names the classes in a result, so Python callers get its models as maps.
    returns = None  # type: ignore[assignment]

    def arguments(self, tree: Any) -> tuple[Any, ...]:
        return (Setup.load(tree),)


INTERPRETER = _Definition("graph", graph, {}, None)
