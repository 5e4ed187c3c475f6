"""The engine calls that nodes make: tasks, child runs, fan-outs, gates and expressions."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from casework import codec
from casework.codec.decoding import without_secrets
from casework.engine.calls.child import ChildRequest
from casework.engine.calls.data import DataRequest
from casework.engine.calls.task import AskRequest
from casework.engine.context import Context
from casework.engine.core.requests import Outcome, Request, labelled
from casework.errors import InDoubt, Invalid, NodeFailed
from casework.graphs import cel_process, expressions, gates, marks, plans, sandbox, trees, values
from casework.graphs.cel_process import ExpressionError
from casework.graphs.expressions import Evaluation
from casework.graphs.handlers import Handler
from casework.graphs.setups import Setup
from casework.graphs.topology import Edge, Node
from casework.graphs.trees import Tree
from casework.journal.calls import CallState
from casework.journal.records import Failed, Record
from casework.session import AppSession, Operation
from casework.tasks.drafts import Draft


def failure(node: str | None, reason: str, edge: Edge | None = None) -> NodeFailed:
    where = f"node {node}" if node else "the graph"
    where += f", on the edge {edge}" if edge else ""
    return NodeFailed(f"{where}: {reason}", node=node, edge=edge and str(edge), reason=reason)


class WorkFailed(Exception):
    """A task or a child failed, which a join's policy may absorb. Its cause is the call's error."""

    #: False if no call was made, as for a value that does not fit the handler's annotation.
    recorded = True

    def __init__(self, error: Exception, member: int | None = None) -> None:
        which = "" if member is None else f"member {member}: "
        super().__init__(f"{which}{type(error).__name__}: {error}")
        self.__cause__ = self.error = error
        self.status = "unknown" if isinstance(error, InDoubt) else "failed"


def report(status: str, value: Any = None, error: str | None = None) -> dict[str, Any]:
    """A member's entry under the policy `collect`."""
    return {"status": status, "value": value, "error": error}


class _InnerGraph(ChildRequest):
    """A graph that a graph calls. Its result keeps its classes."""

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        if isinstance(ending, Failed):
            return super().outcome(call, ending)
        return codec.Encoded(codec.parse(ending.body, call)), None


class Work:
    def __init__(self, ctx: Context, setup: Setup) -> None:
        self._ctx, self._instance = ctx, ctx._instance
        self.contents = dict(setup.contents)
        #: The latest output of each node, which expressions see as `nodes`.
        self.outputs: dict[str, Tree] = {}
        config = trees.of(setup.config, "the configuration")
        self._variables = {"input": setup.input, "config": config, "nodes": self.outputs}
        self._handlers: dict[Node, Handler] = {}
        self._began_exact = setup.exact

    def is_exact(self, label: str) -> bool:
        """Whether a node keeps classes and decimals. In older runs, only nodes not yet begun do."""
        return self._began_exact or self._ctx.patched(f"exact values at {label.partition('[')[0]}")

    async def mark(self, name: str, label: str | None = None, **arguments: Tree) -> None:
        identity = {key: trees.plain(tree) for key, tree in arguments.items()}
        request = DataRequest(Operation(name, identity, codec.ANY, lambda tx, scope: None))
        request.arguments |= arguments
        if label is None:
            await self._instance.call(request)
            return
        with labelled(label):
            await self._instance.call(request)

    async def record(self, label: str, name: str, grounds: dict[str, Any]) -> None:
        with labelled(label):
            await self._ctx.record(name, grounds)

    # Expressions

    async def evaluate(
        self, node: Node, label: str, text: str, value: Tree, edge: Edge | None = None
    ) -> Tree:
        variables = {**self._variables, "value": value}
        try:
            evaluation = Evaluation(text, variables, exact=self.is_exact(label))
            result = await self._answer(label, text, evaluation)
            with suppress(expressions.AmbiguousModel):
                return evaluation.with_models(result)
            numbered = Evaluation(text, variables, exact=True, numbered=True)
            tree = numbered.with_models(await self._answer(label, text, numbered))
            if values.as_json(trees.plain(tree)) != result:
                raise ExpressionError(
                    "it passes on one of several models that look alike, and also goes by their "
                    "keys: split it in two"
                )
        except (ExpressionError, Invalid) as error:
            cause = without_secrets(str(error), variables)
            raise failure(node.id, f"`{text:.200}` failed: {cause}", edge) from None
        return tree

    async def _answer(self, label: str, text: str, evaluation: Evaluation) -> Any:
        """Inline if that is quick and deterministic. Otherwise in the sandbox, and journaled."""
        if evaluation.inline:
            return cel_process.evaluate(text, evaluation.read)
        with labelled(f"{label}:expression"):
            answer = await self._instance.call(_sandboxed(text, evaluation))
        answer = values.plain(answer, "its result")
        if "error" in answer:
            raise ExpressionError(answer["error"])
        return answer["result"]

    async def test(
        self, node: Node, label: str, text: str, value: Tree, edge: Edge | None = None
    ) -> bool:
        answer = await self.evaluate(node, label, text, value, edge)
        if not isinstance(answer, bool):
            shown = codec.plain(answer, node.id)
            problem = f"`{text:.200}` must be true or false, and is {shown!r:.80}"
            raise failure(node.id, problem, edge)
        return answer

    # Tasks and children

    async def perform(self, node: Node, label: str, pin: str | None, value: Tree) -> Tree:
        if plans.needs_of_node(node, pin).unmet(self._instance.registry):
            # This is a replay, and a later edit in the journal will remove this node.
            await asyncio.get_running_loop().create_future()
        request: Request | None = None
        try:
            if not (exact := self.is_exact(label)):
                value = trees.of(trees.plain(value), "its input")
            if "task" in node.work:
                request = self._handler(node).request(value, exact=exact)
            else:
                request = self._child(node, pin, value, exact=exact)
            with labelled(label):
                result = await self._instance.call(request)
        except Exception as error:
            failed = WorkFailed(error)
            failed.recorded = request is not None
            raise failed from error
        return trees.of(result, f"the output of {node.id}")

    def _handler(self, node: Node) -> Handler:
        if node not in self._handlers:
            definition = self._instance.registry.calls[node.work["task"]]
            self._handlers[node] = Handler(definition, node.work)
        return self._handlers[node]

    def _child(self, node: Node, pin: str | None, value: Tree, *, exact: bool) -> ChildRequest:
        registry = self._instance.registry
        if pin is None:
            workflow = registry.workflow(node.work["call"])
            given = None
            if workflow.parameter:
                shape = workflow.shape(workflow.parameter.name) if exact else codec.ANY
                given = trees.argument(value, shape)
            return ChildRequest(workflow.launch(given), workflow.returns)
        setup = Setup(pin, plans.closure(pin, self.contents.__getitem__))
        launch = setup.given(codec.Encoded(value)).launch(registry, self._instance.workflow)
        return _InnerGraph(launch, codec.ANY)

    # Fan-outs

    async def fan_out(self, node: Node, label: str, pin: str | None, value: Tree) -> list[Tree]:
        spec, most = node.work, node.work.get("max", 1000)
        given = await self.evaluate(node, label, spec["over"], value) if "over" in spec else value
        if (items := trees.items(trees.without_root(given))) is None:
            shown = codec.plain(given, node.id)
            raise failure(node.id, f"a fan-out needs a list, and was given {shown!r:.80}")
        if len(items) > most:
            raise failure(node.id, f"there are {len(items):,} elements; its max is {most:,}")
        results = await _each(
            lambda index: self.perform(node, f"{label}[{index}]", pin, items[index]),
            len(items),
            int(spec.get("concurrency", 10)),
            fail_fast=node.policy == "fail_fast",
        )
        if node.policy == "collect":
            results = [
                report(each.status, error=str(each))
                if isinstance(each, WorkFailed)
                else report("succeeded", each)
                for each in results
            ]
        for index, each in enumerate(results):
            if isinstance(each, WorkFailed):
                raise WorkFailed(each.error, index)
        return results

    # Gates

    async def gate(self, node: Node, label: str, graph: str, tree: Tree) -> Tree:
        spec = node.spec[str(node.kind)]
        options = {key: spec[key] for key in spec.keys() - {"summary", "schema", "amendable"}}
        if isinstance(spec.get("exclude"), str):
            options["exclude"] = trees.plain(
                await self.evaluate(node, label, spec["exclude"], tree)
            )
            if isinstance(options["exclude"], dict):  # its keys would pass for names
                raise failure(node.id, "exclude must give a name or a list of them, not a map")
        if "escalate_to" in spec:
            options["on_expiry"] = "escalate"
        summary = spec.get("summary", f"{graph}: {node.id}")
        if node.kind == "input":
            draft: Draft = gates.Question(node, summary, tree, **options)
        else:
            draft = gates.Approval(node, summary, tree, self._instance, **options)
        with labelled(label):
            decision = await self._instance.call(AskRequest(draft))
        if decision.expired:
            raise failure(node.id, "nobody decided in time")
        if not decision.approved:
            because = f": {decision.reason}" if decision.reason else ""
            raise failure(node.id, f"{decision.by} denied it{because}")
        if isinstance(decision.proposal, codec.Encoded):
            return decision.proposal.tree
        if node.kind == "approval" and values.same(decision.proposal, trees.plain(tree)):
            return tree
        return trees.of(decision.proposal, f"the output of {node.id}")


def _sandboxed(text: str, evaluation: Evaluation) -> DataRequest:
    answer: dict[str, Any] = {}

    async def evaluate(_: AppSession) -> None:
        given = await asyncio.to_thread(sandbox.evaluate, text, evaluation.read)
        answer.update(evaluation.without_leaks(given))

    identity = {"expression": text, "reads": values.digest(evaluation.read)}
    return DataRequest(
        Operation(marks.EXPRESSION, identity, codec.ANY, lambda tx, scope: answer, prepare=evaluate)
    )


async def _each(
    perform: Callable[[int], Awaitable[Any]], count: int, at_once: int, *, fail_fast: bool
) -> list[Any]:
    """The members' results and failures, in their order."""
    results: list[Any] = [None] * count
    remaining = iter(range(count))

    async def run_members() -> None:
        for index in remaining:
            try:
                results[index] = await perform(index)
            except WorkFailed as failed:
                if fail_fast:
                    raise WorkFailed(failed.error, index) from failed.error
                results[index] = failed

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(at_once, count)):
                group.create_task(run_members())
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
    return results
