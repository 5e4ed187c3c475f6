"""What nodes do in a run. Each of these is one call, or several, on the engine."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from casework import codec
from casework.clock import from_duration
from casework.engine.context import Context
from casework.engine.data_requests import AskRequest, DataRequest
from casework.engine.definitions import CallDefinition
from casework.engine.labels import labelled
from casework.engine.requests import ChildRequest, FunctionRequest
from casework.errors import InDoubt, Invalid, NodeFailed
from casework.graphs import cel_process, expressions, marks, plans, sandbox, values
from casework.graphs.orders import Order
from casework.graphs.topology import Edge, Node
from casework.runs.locks import Shared
from casework.session import Direct, Operation
from casework.tasks.drafts import Draft


def failure(node: str | None, reason: str, edge: Edge | None = None) -> NodeFailed:
    where = f"node {node}" if node else "the graph"
    where += f", on the edge {edge}" if edge else ""
    return NodeFailed(f"{where}: {reason}", node=node, edge=edge and str(edge), reason=reason)


class WorkFailed(Exception):
    """A task or a child failed, which a join's policy may absorb. Its cause is the call's error."""

    def __init__(self, error: Exception, member: int | None = None) -> None:
        which = "" if member is None else f"member {member}: "
        super().__init__(f"{which}{type(error).__name__}: {error}")
        self.__cause__ = self.error = error
        self.status = "unknown" if isinstance(error, InDoubt) else "failed"


def report(status: str, value: Any = None, error: str | None = None) -> dict[str, Any]:
    """A member's entry under the policy `collect`."""
    return {"status": status, "value": value, "error": error}


class _Question(Draft):
    """A task whose answer is its decision's amendment."""

    def __init__(self, summary: str, schema: Mapping[str, Any], **options: Any) -> None:
        super().__init__(summary, None, kind="input", **options)
        self._content["answer"] = {"schema": schema}
        self.shape = codec.ANY


class Work:
    def __init__(self, ctx: Context, order: Order) -> None:
        self._ctx, self._instance = ctx, ctx._instance
        self.contents = dict(order.contents)
        #: The latest output of each node, which expressions see as `nodes`.
        self.outputs: dict[str, Any] = {}
        self._variables = {"input": order.input, "config": order.config, "nodes": self.outputs}
        self._handlers: dict[Node, tuple[CallDefinition, list[str] | None]] = {}

    async def mark(self, name: str, label: str | None = None, **arguments: Any) -> None:
        request = DataRequest(Operation(name, arguments, codec.ANY, lambda tx, scope: None))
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
        self, node: Node, label: str, text: str, value: Any, edge: Edge | None = None
    ) -> Any:
        """On the spot if that is quick and gives the same in every process; else journaled."""
        try:
            read, inline = expressions.parse(text).question({**self._variables, "value": value})
            if inline:
                return cel_process.evaluate(text, read)
            with labelled(f"{label}:expression"):
                answer = await self._instance.call(_sandboxed(text, read))
            if "error" in answer:
                raise cel_process.ExpressionError(answer["error"])
        except (cel_process.ExpressionError, Invalid) as error:
            raise failure(node.id, f"`{text:.200}` failed: {error}", edge) from None
        return answer["result"]

    async def test(
        self, node: Node, label: str, text: str, value: Any, edge: Edge | None = None
    ) -> bool:
        answer = await self.evaluate(node, label, text, value, edge)
        if not isinstance(answer, bool):
            problem = f"`{text:.200}` must be true or false, and is {answer!r:.80}"
            raise failure(node.id, problem, edge)
        return answer

    # Tasks and children

    async def perform(self, node: Node, label: str, pin: str | None, value: Any) -> Any:
        try:
            with labelled(label):
                if "task" in node.work:
                    result = await self._instance.call(self._task(node, value))
                else:
                    result = await self._instance.call(self._child(node, pin, value))
        except Exception as error:
            raise WorkFailed(error) from error
        return values.plain(result, f"the output of {node.id}")

    def _task(self, node: Node, value: Any) -> FunctionRequest:
        if node not in self._handlers:
            definition = self._instance.registry.calls[node.work["task"]]
            self._handlers[node] = _overridden(definition, node.work), _by_name(definition)
        definition, names = self._handlers[node]
        if names is None:
            given = dict.fromkeys(list(definition.signature.parameters)[:1], value)
        elif isinstance(value, dict):
            given = value
        else:
            raise Invalid(f"{definition.name} takes {', '.join(names)}: give it a map of them")
        fitted = {
            name: definition.shape(name).conform(each, f"the argument {name} of {definition.name}")
            for name, each in given.items()
        }
        arguments = (tuple(fitted.values()), {}) if names is None else ((), fitted)
        return FunctionRequest(definition, definition.bind(*arguments))

    def _child(self, node: Node, pin: str | None, value: Any) -> ChildRequest:
        registry = self._instance.registry
        if pin is None:
            workflow = registry.workflow(node.work["call"])
            given = value if workflow.parameter else None
            return ChildRequest(workflow.launch(given), workflow.returns)
        order = Order(pin, plans.closure(pin, self.contents.__getitem__), value)
        return ChildRequest(order.checked().launch(registry), codec.ANY)

    # Fan-outs

    async def fan_out(self, node: Node, label: str, pin: str | None, value: Any) -> list[Any]:
        spec, most = node.work, node.work.get("max", 1000)
        items = await self.evaluate(node, label, spec["over"], value) if "over" in spec else value
        if not isinstance(items, list | tuple):
            raise failure(node.id, f"a fan-out needs a list, and was given {items!r:.80}")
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

    async def gate(self, node: Node, label: str, graph: str, value: Any) -> Any:
        spec = node.spec[str(node.kind)]
        options = {key: spec[key] for key in spec.keys() - {"summary", "schema"}}
        if isinstance(spec.get("exclude"), str):
            options["exclude"] = await self.evaluate(node, label, spec["exclude"], value)
        if "escalate_to" in spec:
            options["on_expiry"] = "escalate"
        summary = spec.get("summary", f"{graph}: {node.id}")
        if node.kind == "input":
            draft: Draft = _Question(summary, spec.get("schema", {}), evidence=value, **options)
        else:
            draft = Draft(summary, value, **options)
        with labelled(label):
            decision = await self._instance.call(AskRequest(draft))
        if decision.expired:
            raise failure(node.id, "nobody decided in time")
        if not decision.approved:
            because = f": {decision.reason}" if decision.reason else ""
            raise failure(node.id, f"{decision.by} denied it{because}")
        return decision.proposal


def _sandboxed(text: str, variables: dict[str, Any]) -> DataRequest:
    answer: dict[str, Any] = {}

    async def evaluate(_: Direct) -> None:
        answer.update(await asyncio.to_thread(sandbox.evaluate, text, variables))

    identity = {"expression": text, "reads": values.digest(variables)}
    return DataRequest(
        Operation(marks.EXPRESSION, identity, codec.ANY, lambda tx, scope: answer, prepare=evaluate)
    )


def _overridden(definition: CallDefinition, spec: Mapping[str, Any]) -> CallDefinition:
    if spec.keys().isdisjoint(("retries", "timeout", "locks")):
        return definition
    changed = copy.copy(definition)  # unlike `replace`, this keeps a test's mock
    changed.retries = int(spec.get("retries", definition.retries))
    if "timeout" in spec:
        changed.timeout = max(from_duration(spec["timeout"], "timeout"), 1)

    def locks(*args: Any, **kwargs: Any) -> list[str | Shared]:
        own: Any = definition.locks
        if callable(own):
            own = definition.consult(own, definition.bind(args, kwargs))
        more = (name if isinstance(name, str) else Shared(name["shared"]) for name in spec["locks"])
        return [*([own] if isinstance(own, str | Shared) else own), *more]

    if spec.get("locks"):
        changed.locks = locks
    return changed


def _by_name(definition: CallDefinition) -> list[str] | None:
    """The parameters to fill from a map, for a handler that one value cannot satisfy."""
    parameters = definition.signature.parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    required = [each.name for each in named if each.default is inspect.Parameter.empty]
    by_keyword = any(each.kind >= each.KEYWORD_ONLY for each in list(parameters)[:1])
    return required if len(required) > 1 or by_keyword else None


async def _each(
    perform: Callable[[int], Awaitable[Any]], count: int, at_once: int, *, fail_fast: bool
) -> list[Any]:
    """The members' results and failures, in their order."""
    results: list[Any] = [None] * count
    remaining = iter(range(count))

    async def lane() -> None:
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
                group.create_task(lane())
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
    return results
