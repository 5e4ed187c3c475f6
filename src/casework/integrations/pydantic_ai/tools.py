"""Calling a tool of any toolset: as a step, as an effect, or in workflow code."""

import asyncio
import copy
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    FunctionToolset,
    ModelRetry,
    RunContext,
    RunUsage,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.durable_exec import JSON_CODEC, DurableOperation, durable_unit_scope
from pydantic_ai.toolsets import DynamicToolset

from casework.api.app import App
from casework.errors import Invalid
from casework.integrations.agents import effects, engine, functions
from casework.integrations.agents.turns import Turn
from casework.integrations.pydantic_ai import messages

turn: ContextVar[Turn | None] = ContextVar("turn", default=None)
#: The name by which the model is calling a tool. Wrappers such as `prefixed` change it on the way.
called: ContextVar[str] = ContextVar("tool", default="")


def current_turn() -> Turn:
    if (found := turn.get()) is None:
        raise Invalid("an agent that began outside a workflow cannot go on inside one")
    return found


def function_of(toolset: AbstractToolset[Any], tool: Any) -> Any:
    tools = toolset.tools if isinstance(toolset, FunctionToolset) else {}
    return getattr(tools.get(getattr(tool, "original_name", "")), "function", None)


def is_a_call(app: App, toolset: Any, tool: Any) -> bool:
    """Whether it is one of the app's steps or effects, which workflow code awaits for itself."""
    if (definition := functions.call_behind(app, function_of(toolset, tool))) is None:
        return False
    first = next(iter(definition.signature.parameters), "")
    if toolset.tools[tool.original_name].takes_ctx and first not in definition.ignore:
        raise Invalid(
            f"the {definition.kind} {definition.name} takes a RunContext, which cannot be"
            f" stored: give it ignore={first!r}"
        )
    return True


def _is_mcp(toolset: object) -> bool:
    return any(cls.__name__ == "MCPToolset" for cls in type(toolset).__mro__)


def _may_write(leaf: object, tool: ToolsetTool[Any]) -> bool:
    hints = tool.tool_def.annotations
    return _is_mcp(leaf) and not (hints and hints.read_only)


def refuse_unguarded(ctx: RunContext[Any], name: str, listed: Mapping[str, Any]) -> None:
    """For an agent that runs inside a step, or outside any run."""
    tool: Any = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(name)
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    writes = tool is not None and _may_write(tool.toolset, tool)
    advice = "await its agent in a workflow, or in a tool with durable=False"
    functions.refuse_unguarded(name, listed, advice, changes=ctx.tool_call_approved or writes)


@dataclass
class Checked(WrapperToolset[Any]):
    """Around each function toolset that workflow code can see."""

    app: App
    leaf: FunctionToolset[Any]

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        function = function_of(self.leaf, tool)
        functions.refuse_bare(self.app, name, function)
        inline = tool.tool_def.durable is False or functions.call_behind(self.app, function)
        if not (inline and engine.in_workflow()):
            return await super().call_tool(name, tool_args, ctx, tool)
        current = current_turn()
        if current._makes_effect_of(called.get(), function, changes=False):
            raise Invalid(f"effects= cannot make {name} an effect: it is a step, or not durable")
        with current._noting_doubt():
            return await self._call_inline(name, tool_args, ctx, tool)

    async def _call_inline(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (seconds := tool.tool_def.timeout or self.leaf.timeout) is None:
            return await super().call_tool(name, tool_args, ctx, tool)
        current = current_turn()
        untimed = replace(tool, tool_def=replace(tool.tool_def, timeout=math.inf))

        async def effect(definition: engine.CallDefinition, args: Any, kwargs: Any) -> Any:
            waits = engine.needs_approval(definition, args, kwargs)
            if not waits or timeout.expired() or not current._run.patched("untimed approvals"):
                return await current._effect(definition, args, kwargs)
            timeout.reschedule(None)
            try:
                return await current._effect(definition, args, kwargs)
            finally:
                timeout.reschedule(asyncio.get_running_loop().time() + seconds)

        try:
            with engine.setting(engine.intercept, effect, None):
                async with asyncio.timeout(seconds) as timeout:
                    return await super().call_tool(name, tool_args, ctx, untimed)
        except TimeoutError:
            raise ModelRetry(f"Timed out after {seconds} seconds.") from None


class _IsEffect(BaseException):
    """Ends a tool's step before the tool has begun."""


async def call(toolset: Any, operation: DurableOperation[Any, Any, Any], params: Any) -> Any:
    """It begins as a step, since only there is it known what a dynamic toolset holds."""
    current, ctx = current_turn(), params.ctx
    name = params.name if params.name in current._options.effects else called.get() or params.name
    made = _Call(current, name, toolset, operation, params)
    kept = await current._as_step(params.name, messages.place(ctx), made.step, made.is_effect, ctx)
    if found := kept.get("effect"):
        arguments = found["arguments"]
        if not isinstance(toolset, DynamicToolset):  # validated already, so they have their types
            engine.refuse_drawn(params.tool_args)
            arguments = effects.storable(params.tool_args)
        try:
            kept = await current._as_effect(name, made.effect, arguments, found["defaults"])
        except effects.Refused as refusal:
            kept = refusal.answer
        if not _is_whole(kept):
            return operation.result_codec.load({"kind": "tool_return", "result": kept})
    if "usage" in kept:
        ctx.usage.incr(JSON_CODEC.load(RunUsage, kept["usage"]))
    return operation.result_codec.load(kept["answer"])


def _is_whole(kept: Any) -> bool:
    return isinstance(kept, dict) and kept.keys() >= {"tool_call_id", "answer"}


@dataclass
class _Call:
    turn: Turn
    name: str
    toolset: AbstractToolset[Any]
    operation: DurableOperation[Any, Any, Any]
    params: Any
    function: Any = None
    #: If it is to be an effect: its `arguments` and `defaults`.
    found: dict[str, Any] | None = None
    as_effect: bool = False
    began: bool = False
    #: What the tool raised. Pydantic AI makes text of some exceptions, and drops their causes.
    error: BaseException | None = None

    def is_effect(self) -> bool:
        return functions.is_effect(self.turn._app, self.function)

    def look_at(self, leaf: AbstractToolset[Any], arguments: Any, tool: ToolsetTool[Any]) -> None:
        self.function = function_of(leaf, tool)
        functions.refuse_bare(self.turn._app, self.name, self.function)
        changes = self.params.ctx.tool_call_approved or _may_write(leaf, tool)
        if self.turn._makes_effect_of(self.name, self.function, changes=changes):
            defaults = effects.defaults_in(tool.tool_def.parameters_json_schema)
            self.found = {"arguments": effects.as_data(arguments), "defaults": defaults}
            if not self.as_effect:
                if isinstance(self.toolset, DynamicToolset):
                    again = tool.args_validator.validate_python(self.params.tool_args)
                    effects.refuse_unsteady(self.name, arguments, again)
                raise _IsEffect

    async def watch(self, running: Awaitable[Any]) -> Any:
        self.began = True
        try:
            with engine.setting(_watched, None, None):  # the tool may run another agent
                return await running
        except BaseException as error:
            self.error = error
            raise

    async def step(self) -> dict[str, Any]:
        try:
            return await self._run()
        except (_IsEffect, BaseExceptionGroup):
            if self.found is None:
                raise
            return {"effect": self.found}

    async def effect(self) -> Any:
        """A plain result is kept as it is, since a check or an operator may give one too."""
        self.as_effect, self.began, self.error = True, False, None
        try:
            kept = await self._run()
        except Exception:
            if self.began:
                raise
        if not self.began:
            raise effects.NotConnected(f"the tool {self.name} could not be reached")
        if self.error and _leaves_doubt(self.error):
            raise TimeoutError(f"the tool {self.name} gave no answer") from self.error
        if self.error:
            raise effects.Refused(kept)
        answer = {key: value for key, value in kept["answer"].items() if value}
        plain = answer.keys() <= {"kind", "result"} and answer["kind"] == "tool_return"
        result = kept["answer"].get("result")
        return result if plain and "usage" not in kept and not _is_whole(result) else kept

    async def _run(self) -> dict[str, Any]:
        ctx: RunContext[Any] = self.params.ctx
        # A tool may lend `ctx.usage` to another agent. A replay must add the same to it.
        before, usage = copy.deepcopy(ctx.usage), copy.deepcopy(ctx.usage)
        params = replace(self.params, ctx=replace(ctx, usage=usage))
        if not isinstance(self.toolset, DynamicToolset):
            self.look_at(self.toolset, params.tool_args, params.tool)
        if isinstance(self.toolset, FunctionToolset):
            function = params.tool.call_func
            tool = replace(params.tool, call_func=lambda *given: self.watch(function(*given)))
            params = replace(params, tool=tool)
        with durable_unit_scope(), engine.setting(_watched, self, None):
            result = await self.operation.handler(params)
        kept = {
            "tool_call_id": ctx.tool_call_id,
            "answer": self.operation.result_codec.dump(result),
        }
        if usage != before:
            kept["usage"] = JSON_CODEC.dump(RunUsage, usage - before)
        return kept


_watched: ContextVar[_Call | None] = ContextVar("watched", default=None)


def _leaves_doubt(error: BaseException) -> bool:
    """A timeout, or an MCP server that did not answer."""
    if not isinstance(error, Exception) or engine.lost_reply(error):
        return True
    if isinstance(cause := error.__cause__, BaseExceptionGroup):
        return cause.subgroup(_is_unanswered) is not None
    return _is_unanswered(cause)


def _is_unanswered(error: BaseException | None) -> bool:
    return effects.is_mcp_error(error) and not effects.is_malformed(error)


@dataclass
class _Watched(WrapperToolset[Any]):
    """Around each toolset that a dynamic one holds."""

    call: _Call

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        self.call.look_at(self.wrapped, tool_args, tool)
        return await self.call.watch(super().call_tool(name, tool_args, ctx, tool))


def watch(toolset: Any) -> None:
    """Hooks into a dynamic toolset or an MCP server. Outside a call's step, nothing changes."""
    if vars(toolset).get("_casework_watches"):
        return
    if isinstance(toolset, DynamicToolset):
        toolset.toolset_func = partial(_watched_toolset, toolset.toolset_func)
    elif _is_mcp(toolset):
        toolset.process_tool_call = partial(_watched_mcp_call, toolset.process_tool_call)
    vars(toolset)["_casework_watches"] = True


async def _watched_toolset(make: Callable[..., Any], ctx: RunContext[Any]) -> Any:
    made = make(ctx)
    made = await made if inspect.isawaitable(made) else made
    if made is None or (watching := _watched.get()) is None:
        return made

    def wrap(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        if isinstance(leaf, DynamicToolset):
            inner = partial(_watched_toolset, leaf.toolset_func)
            return DynamicToolset(inner, per_run_step=leaf.per_run_step, id=leaf.id)
        return _Watched(leaf, watching)

    return made.visit_and_replace(wrap)


async def _watched_mcp_call(process: Any, ctx: Any, send: Any, name: str, arguments: Any) -> Any:
    running = process(ctx, send, name, arguments) if process else send(name, arguments)
    return await (watching.watch(running) if (watching := _watched.get()) else running)
