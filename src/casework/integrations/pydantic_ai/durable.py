"""The capability that makes an agent's run part of the workflow that awaits it."""

import asyncio
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Unpack

from pydantic_ai import (
    AbstractToolset,
    Agent,
    AgentRunResult,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelResponse,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolReturn,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import (
    ValidatedToolArgs,
    WrapModelRequestHandler,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    EventStreamHandlerId,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.models import Model, ModelRequestContext

from casework.api.app import App
from casework.clock import to_datetime
from casework.errors import Denied
from casework.integrations import agents
from casework.integrations.agents import approvals, engine, functions, spend
from casework.integrations.agents.options import Options
from casework.integrations.pydantic_ai import messages, prices, steps, tools
from casework.integrations.pydantic_ai.steps import Operation, Steps
from casework.tasks.records import Decision


@dataclass
class _ValidatedCall:
    arguments: dict[str, Any] = field(default_factory=dict)
    tool: Any = None
    #: `None` for a tool that is no function of the agent's, such as an MCP server's.
    function: Any = None
    changes: approvals.Changes = field(default_factory=approvals.Changes)


# Of the agent that is running, by their ids.
_calls: ContextVar[dict[str, _ValidatedCall]] = ContextVar("tool_calls")


class Durable(BaseDurabilityCapability[Any]):
    """A capability that, inside a workflow, makes each model request and each plain tool a step.

    A tool that needs approval is an effect, and so is an MCP tool that is not marked read-only. A
    tool that is one of the app's steps or effects stays what it is.

    Args:
        app: The app whose workflows run the agent.
        name: Stands in for the agent's name in the names of its steps.
        models: As for Pydantic AI's other durable engines.
        event_stream_handler: Likewise.
        **options: See `DurableOptions`. `price` is given a `ModelResponse`.

    Raises:
        Invalid: An argument is malformed.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="casework",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        # Workflow code has no sockets, so each step connects to an MCP server for itself.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        thread_wakeable_loop=False,
    )

    def __init__(
        self,
        app: App,
        *,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[Any] | None = None,
        **options: Unpack[agents.DurableOptions],
    ) -> None:
        self._options = Options(app, **options)
        self._app, self._listener = app, event_stream_handler
        handler = self._emit_chunks if self._options.stream else event_stream_handler
        super().__init__(name=name, models=models, event_stream_handler=handler)

    @property
    def in_durable_context(self) -> bool:
        return engine.in_workflow()

    def get_durable_operation_backend(self) -> Steps:
        return Steps(self._app, self._toolset, self._goes_unheard)

    def get_default_run_id(self) -> str | None:
        return engine.new_id() if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        if not self.in_durable_context:
            return None
        loop = engine.this_run().loop
        return lambda: to_datetime(loop.now)  # not `ctx.now`, since tools read it from their steps

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        self._check_tools()
        if not self.in_durable_context:
            return await super().wrap_run(ctx, handler=handler)
        run, turn = engine.this_run(), agents.Turn(self._options, self.name)
        with (
            Agent.using_thread_executor(engine.INLINE),
            replay_scope(is_replaying=lambda: run.replaying or run.dropped),
            engine.setting(_calls, {}, {}),
            engine.setting(tools.turn, turn, None),
        ):
            async with turn._running():
                return await super().wrap_run(ctx, handler=handler)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        call = engine.this_call()
        if call and not self.in_durable_context:  # the whole agent is inside a step
            meter = spend.meter.get()
            price = self._options.price or (meter.price if meter else None)
            if not (meter or price or engine.is_faked()):
                for model in prices.unpriced(request_context.model):
                    await spend.refuse_under_limit(self._app, call, model)
            return await prices.metered(price, request_context, handler)
        if self.in_durable_context:
            tools.current_turn()._raise_doubt()
            steps.asked[tools.current_turn()] = request_context.model
        return await super().wrap_model_request(
            ctx, request_context=request_context, handler=handler
        )

    async def after_output_validate(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any
    ) -> Any:
        """Each replay validates the model's answer anew, and would draw other defaults."""
        engine.refuse_drawn(output)
        return output

    # Tools

    def _check_tools(self) -> None:
        """Before the first request, for the tools that are known by then."""
        toolsets = self.agent.toolsets if self.agent else ()
        known = [each for toolset in self._function_toolsets() for each in toolset.tools.values()]
        for tool in known:
            functions.refuse_bare(self._app, tool.name, tool.function)
        if all(isinstance(toolset, FunctionToolset) for toolset in toolsets):
            self._options.require_tools([tool.name for tool in known], complete=True)
        else:  # a wrapper may rename its tools
            plain = (each for each in toolsets if isinstance(each, FunctionToolset))
            names = [name for toolset in plain for name in toolset.tools]
            self._options.require_tools(names, complete=False)

    def _leaves(self) -> list[AbstractToolset[Any]]:
        leaves: list[AbstractToolset[Any]] = []
        for toolset in self.agent.toolsets if self.agent else ():
            toolset.apply(leaves.append)
        return leaves

    def _function_toolsets(self) -> list[FunctionToolset[Any]]:
        return [leaf for leaf in self._leaves() if isinstance(leaf, FunctionToolset)]

    def _toolset(self, toolset_id: str) -> AbstractToolset[Any]:
        tools.watch(found := self._toolsets_by_id[toolset_id].wrapped)
        return found

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        def checked(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
            return (
                tools.Checked(leaf, self._app, leaf) if isinstance(leaf, FunctionToolset) else leaf
            )

        toolset = toolset.visit_and_replace(checked)
        return super().get_wrapper_toolset(toolset) or toolset

    async def after_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
    ) -> ValidatedToolArgs:
        """An amendment comes in here, where no validator can rewrite it any more."""
        if not self.in_durable_context:
            return args
        calls, call_id = _calls.get({}), call.tool_call_id
        if ctx.tool_call_approved and call_id in calls and calls[call_id].changes:
            return await _amended(ctx, calls[call_id], args)
        tool = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(tool_def.name)
        # Wrappers rename a tool and hide its function, but keep its validator.
        found = (
            each.function
            for toolset in self._function_toolsets()
            for each in toolset.tools.values()
            if tool and each.function_schema.validator is tool.args_validator
        )
        calls[call_id] = _ValidatedCall(dict(args), tool, next(found, None))
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        running = partial(
            super().wrap_tool_execute, ctx, call=call, tool_def=tool_def, args=args, handler=handler
        )
        if not self.in_durable_context:
            tools.refuse_unguarded(ctx, call.tool_name, self._options.effects)
            return await running()
        turn, validated = _turn_at(ctx), _calls.get({}).get(call.tool_call_id)
        if validated and functions.call_behind(self._app, validated.function):
            engine.refuse_drawn(args)
        try:
            with engine.setting(tools.called, call.tool_name, ""):
                try:
                    result = await running()
                finally:
                    turn._raise_doubt()
        except Denied as denial:
            return ToolDenied(await turn._denied(call.tool_name, denial))
        except (ToolFailedError, ToolRetryError) as failure:
            await turn._answer(call.tool_name, "failed", str(failure))
            raise
        shown = result
        if isinstance(result, ToolReturn):
            memories = result.metadata == messages.MEMORY_TOOLS
            shown = messages.WITHHELD if memories else result.return_value
        await turn._answer(call.tool_name, "success", shown)
        return result

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not (self.in_durable_context and requests.approvals):
            return None
        turn, results = _turn_at(ctx), DeferredToolResults()
        await asyncio.gather(*(_ask(turn, call, requests, results) for call in requests.approvals))
        return results

    # Streaming

    def _goes_unheard(self, operation: Operation) -> bool:
        return isinstance(operation.operation_id, EventStreamHandlerId) and not self._listener

    async def _emit_chunks(
        self, ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]
    ) -> None:
        async def emitted() -> AsyncIterator[AgentStreamEvent]:
            async for event in events:
                if (chunk := messages.chunk(event)) and (call := engine.this_call()):
                    call.emit(chunk)
                yield event

        passing = emitted()
        if self._listener:
            await self._listener(ctx, passing)
        async for _ in passing:
            pass


def _turn_at(ctx: RunContext[Any]) -> agents.Turn:
    turn = tools.current_turn()
    turn._lines = lambda: messages.lines(ctx.messages)
    return turn


async def _amended(
    ctx: RunContext[Any], call: _ValidatedCall, arguments: dict[str, Any]
) -> dict[str, Any]:
    """The tool's `args_validator` has seen only what the model sent, so it is asked again."""
    arguments = arguments | call.changes
    if check := getattr(call.tool, "args_validator_func", None):
        answer = check(ctx, **arguments)
        if inspect.isawaitable(answer):
            await answer
    return arguments


async def _ask(
    turn: agents.Turn,
    call: ToolCallPart,
    requests: DeferredToolRequests,
    results: DeferredToolResults,
) -> None:
    call_id, sent = call.tool_call_id, call.args_as_dict()
    proposal = requests.validated_args.get(call_id, sent)
    validated = _calls.get().setdefault(call_id, _ValidatedCall())
    details = requests.metadata.get(call_id)
    decision = await turn._ask_about(
        call.tool_name, proposal, validated.function, validated.arguments, details
    )
    if not decision.approved:
        results.approvals[call_id] = ToolDenied(await turn._denied(call.tool_name, decision))
        return
    if isinstance(decision.proposal, approvals.Changes):
        validated.changes = decision.proposal
    results.approvals[call_id] = _approved(decision, proposal, sent)
    if decision.by:
        results.answered_by[call_id] = decision.by


def _approved(
    decision: Decision[Any], proposal: dict[str, Any], sent: dict[str, Any]
) -> ToolApproved:
    if not decision.amended or isinstance(decision.proposal, approvals.Changes):
        return ToolApproved()
    # With no function to judge by, and in format 1, it is validated as if the model had sent it.
    arguments = {
        name: sent[name] if name in sent and value == proposal.get(name) else value
        for name, value in decision.proposal.items()
    }
    return ToolApproved(override_args=arguments)
