"""Function tools and MCP servers, as steps and effects."""

import asyncio
import copy
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents import (
    CodeInterpreterTool,
    FileSearchTool,
    FunctionTool,
    ImageGenerationTool,
    ModelBehaviorError,
    ToolSearchTool,
    UserError,
    WebSearchTool,
)
from agents.mcp import MCPServer
from agents.tool import (
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from mcp.types import Tool as McpTool
from pydantic_core import to_json

from casework import codec
from casework.api.app import App
from casework.errors import CaseworkError, Denied, InDoubt, Invalid
from casework.integrations.agents import ToolCall, Turn, effects, engine, functions
from casework.integrations.agents.messages import parsed
from casework.integrations.openai_agents.models import this_turn

# The provider runs these within a request, and repeating one changes nothing outside.
_HARMLESS = (
    CodeInterpreterTool,
    FileSearchTool,
    ImageGenerationTool,
    ToolSearchTool,
    WebSearchTool,
)

_connecting: WeakKeyDictionary[Any, asyncio.Lock] = WeakKeyDictionary()


def check(app: App, tool: Any) -> None:
    if isinstance(tool, FunctionTool):
        functions.refuse_bare(app, tool.name, function := _function(tool))
        if tool.needs_approval and (inner := functions.calls_an_effect(app, function)):
            raise effects.nested(tool.name, inner)
    elif not isinstance(tool, _HARMLESS):
        raise Invalid(
            f"a {type(tool).__name__} could act twice after a crash: give the agent a function tool"
            " or an MCP server instead"
        )


def is_agent(tool: Any) -> bool:
    return bool(getattr(tool, "_is_agent_tool", False))


def _function(tool: FunctionTool) -> Any:
    return getattr(tool, "__wrapped__", tool.on_invoke_tool)


def durable(tool: Any) -> Any:
    """The approval and the timeout move inside, so that one does not count against the other."""
    check((turn := this_turn())._app, tool)
    if not isinstance(tool, FunctionTool):
        return tool
    made = set_function_tool_failure_error_function(copy.copy(tool), None)
    made.needs_approval, made.timeout_seconds = False, None
    made.on_invoke_tool = partial(_call, turn, tool)
    return made


def inside_a_step(tool: Any) -> Any:
    """For an agent that a plain tool or a guardrail runs."""
    if not isinstance(tool, FunctionTool):
        return tool

    async def invoke(context: ToolContext[Any], sent: str) -> Any:
        advice = "reach its agent by a handoff, or with as_tool"
        functions.refuse_unguarded(tool.name, {}, advice, changes=_changes(tool))
        return await tool.on_invoke_tool(context, sent)

    made = copy.copy(tool)
    made.on_invoke_tool = invoke
    return made


def _changes(tool: FunctionTool) -> bool:
    is_mcp, hints = tool._mcp_server_ref is not None, tool.mcp_annotations
    return bool(tool.needs_approval) or (is_mcp and not (hints and hints.read_only_hint))


@contextmanager
def unwrapping() -> Iterator[None]:
    """The SDK raises whatever a tool did as a `UserError`, of which an outer agent makes text."""
    try:
        yield
    except UserError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, CaseworkError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None


async def _call(turn: Turn, tool: FunctionTool, context: ToolContext[Any], sent: str) -> Any:
    try:
        result = await _approved_and_made(turn, tool, context, sent)
    except Denied as denial:
        return await turn._denied(tool.name, denial)
    except (InDoubt, Invalid):
        raise
    except Exception as error:  # of a step, or of an effect that is known not to have happened
        text = await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )
        if text is None:
            raise
        return await turn._answer(tool.name, "failed", text)
    return await turn._answer(tool.name, "success", result)


async def _approved_and_made(
    turn: Turn, tool: FunctionTool, context: ToolContext[Any], sent: str
) -> Any:
    if not isinstance(arguments := parsed(sent), dict):
        raise ModelBehaviorError(f"Invalid JSON input for tool {tool.name}")
    needed: Any = tool.needs_approval
    if callable(needed):
        needed = needed(context, json.loads(sent or "{}"), context.tool_call_id)
        needed = await needed if inspect.isawaitable(needed) else needed
    function, changes = _function(tool), _changes(tool)
    as_effect = turn._makes_effect_of(tool.name, function, changes=changes)
    if needed and (amended := await turn._approve(tool.name, arguments, None, {})):
        arguments, sent = amended, to_json(amended).decode()
    # Without its own handling of errors, which would turn doubt into text for the model.
    inner = set_function_tool_failure_error_function(copy.copy(tool), None)
    if is_agent(tool):
        if tool.name in turn._options.effects:
            raise Invalid(f"the tool {tool.name} is an agent: name its own tools in effects=")
        with unwrapping():
            return await inner.on_invoke_tool(context, sent)
    if as_effect:
        inner.timeout_behavior = "raise_exception"

    async def work() -> Any:
        try:
            with unwrapping():
                result = await invoke_function_tool(
                    function_tool=inner, context=context, arguments=sent
                )
        except Exception as error:
            if isinstance(error.__cause__, effects.NotConnected):
                raise error.__cause__ from None
            if as_effect and _was_malformed(error):
                raise effects.Refused(str(error)) from None
            raise
        return effects.restorable(result)

    return await turn._invoke(
        ToolCall(context.tool_call_id, tool.name, arguments),
        work,
        function,
        _typed(function, arguments) if as_effect else arguments,
        effects.defaults_in(tool.params_json_schema) | effects.defaults_of(function),
        effect=changes,
        context=context,
    )


def _was_malformed(error: Exception) -> bool:
    """The arguments were refused before the tool began."""
    if isinstance(error, ModelBehaviorError):
        return error.message.startswith("Invalid JSON input for tool")
    return effects.is_malformed(error)


def _typed(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """As the tool will get them, for `check` and the other functions in its options."""
    typed = dict(arguments)
    for name, value in arguments.items():
        with suppress(Invalid):
            typed[name] = codec.Shape.of(function, name, {}).conform(value, name)
    engine.refuse_drawn(typed)
    return effects.storable(typed)


def server(original: MCPServer) -> MCPServer:
    """It lists its tools in a step. They call it from their own steps and effects."""
    if getattr(original, "max_retry_attempts", 0):
        raise Invalid(
            f"the MCP server {original.name} has max_retry_attempts, and so could act twice: use"
            " the options in effects= instead"
        )

    async def list_tools(*given: Any) -> list[McpTool]:
        async def work() -> list[Any]:
            async with _connected(original):
                listed = await original.list_tools(*given)
            return [tool.model_dump(mode="json", by_alias=True) for tool in listed]

        if not known:
            turn = this_turn()
            known.append(await turn._step("mcp.tools", {}, work, turn._options.retries))
        return [McpTool.model_validate(each) for each in known[0]]

    async def call_tool(*args: Any, **kwargs: Any) -> Any:
        async with _connected(original):
            return await original.call_tool(*args, **kwargs)

    known: list[Any] = []
    made = copy.copy(original)
    vars(made).update(list_tools=list_tools, call_tool=call_tool)
    return made


@asynccontextmanager
async def _connected(original: Any) -> AsyncIterator[None]:
    """A server that the program has not connected is connected for one call at a time."""
    async with _connecting.setdefault(original, asyncio.Lock()):
        if getattr(original, "session", True) is None:
            with suppress(Exception):
                await original.connect()
            if original.session is None:
                raise effects.NotConnected(f"the MCP server {original.name} could not be reached")
            try:
                yield
            finally:
                await original.cleanup()
            return
    yield
