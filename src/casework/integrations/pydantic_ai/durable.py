"""The capability that makes an agent's run part of the workflow that awaits it."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    Agent,
    AgentRunResult,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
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
from pydantic_ai.models import Model, ModelRequestContext

from casework.api.app import App
from casework.clock import Duration, from_duration, to_datetime
from casework.engine.calls.task import AskRequest
from casework.engine.context import Context
from casework.engine.core.requests import labelled
from casework.engine.guard import watch
from casework.engine.loop.event_loop import INLINE, running_run_loop
from casework.engine.worker.current import current, current_call
from casework.errors import Denied, Invalid, NotFound
from casework.integrations.pydantic_ai import approvals
from casework.integrations.pydantic_ai.approvals import ValidatedCall
from casework.integrations.pydantic_ai.steps import Operation, Steps, this_run
from casework.journal.records import CallKind
from casework.names import check_count, check_names

_MAX_RETRIES = 1_000_000
# Of the agent that is running, by their ids.
_calls: ContextVar[dict[str, ValidatedCall]] = ContextVar("tool_calls")


class Durable(BaseDurabilityCapability[Any]):
    """A capability that, inside a workflow, makes each model request and each plain tool a step.

    A tool that is one of the app's steps or effects stays what it is. A tool that Pydantic AI wants
    approved opens a task.

    Args:
        app: The app whose workflows run the agent.
        name: Stands in for the agent's name in the names of its steps.
        retries: Further attempts of a model request that met a rate limit or an outage.
        price: Gives what a response adds to the run's spend, in place of Pydantic AI's estimate in
            US dollars.
        stream: Whether the model's output goes to `app.runs.stream` as it comes.
        approvers: The roles that may decide a tool's task.
        approve_within: After so long without a decision, the tool's call is denied.
        models: As for Pydantic AI's other durable engines.
        event_stream_handler: Likewise.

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
        retries: int = 3,
        price: Callable[[ModelResponse], Decimal | float] | None = None,
        stream: bool = False,
        approvers: Iterable[str] = (),
        approve_within: Duration | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[Any] | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise Invalid(f"Durable takes the App, not {type(app).__name__}")
        if price is not None and not callable(price):
            raise Invalid("price must be a function from a ModelResponse to an amount")
        if approve_within is not None:
            from_duration(approve_within, "approve_within", allow_zero=False)
        self._app, self._price, self._listener = app, price, event_stream_handler
        self._retries = check_count(retries, "retries", 0, _MAX_RETRIES)
        self._approvers, self._approve_within = check_names(approvers, "approvers"), approve_within
        handler = self._emit_chunks if stream else event_stream_handler
        super().__init__(name=name, models=models, event_stream_handler=handler)

    @property
    def in_durable_context(self) -> bool:
        return running_run_loop() is not None

    def get_durable_operation_backend(self) -> Steps:
        return Steps(self.name, self._retries, self._charge, self._is_ours, self._goes_unheard)

    def get_default_run_id(self) -> str | None:
        return str(Context(this_run()).uuid()) if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        if (loop := running_run_loop()) is None:
            return None
        return lambda: to_datetime(loop.now)  # not `ctx.now`, since tools read it from their steps

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        self._refuse_bare_effects()
        if not self.in_durable_context:
            return await super().wrap_run(ctx, handler=handler)
        run = this_run()
        with (
            labelled(f"agent:{self.name}"),
            Agent.using_thread_executor(INLINE),
            replay_scope(is_replaying=lambda: run.replaying or run.dropped),
        ):
            outer = _calls.get({})
            _calls.set({})
            try:
                return await super().wrap_run(ctx, handler=handler)
            finally:
                _calls.set(outer)

    # Tools

    def _refuse_bare_effects(self) -> None:
        """As a plain tool, an effect's function would need no approval and could run twice."""
        calls = self._app._registry.calls.values()
        effects = [each for each in calls if each.kind is not CallKind.STEP]
        tools = [tool for each in self._function_toolsets() for tool in each.tools.values()]
        for tool, effect in product(tools, effects):
            if tool.function == effect.function:
                raise Invalid(
                    f"the tool {tool.name} is the undecorated function of the effect {effect.name}:"
                    " give the agent what app.effect returns, or put @app.effect below @agent.tool"
                )

    def _is_ours(self, toolset_id: str, tool: Any) -> bool:
        tools = next(
            (each.tools for each in self._function_toolsets() if each.id == toolset_id), {}
        )
        found = tools.get(getattr(tool, "original_name", ""))
        if found is None:
            return False
        try:
            definition = self._app._registry.call(found.function)
        except NotFound:
            return False
        first = next(iter(definition.signature.parameters), None)
        if found.takes_ctx and first not in definition.ignore:
            raise Invalid(
                f"the {definition.kind} {definition.name} takes a RunContext, which cannot be"
                f" stored: give it ignore={first!r}"
            )
        return True

    def _function_toolsets(self) -> list[FunctionToolset[Any]]:
        leaves: list[AbstractToolset[Any]] = []
        for toolset in self.agent.toolsets if self.agent else ():
            toolset.apply(leaves.append)
        return [leaf for leaf in leaves if isinstance(leaf, FunctionToolset)]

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
            return await calls[call_id].amended(ctx, args)
        tool = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(tool_def.name)
        # Wrappers rename a tool and hide its function, but keep its validator.
        functions = (
            each.function
            for toolset in self._function_toolsets()
            for each in toolset.tools.values()
            if tool and each.function_schema.validator is tool.args_validator
        )
        calls[call_id] = ValidatedCall(dict(args), tool, next(functions, None))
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
        validated = _calls.get({}).get(call.tool_call_id)
        if validated and self._is_a_call(validated.function):
            watch.refuse_drawn(args)
        try:
            return await super().wrap_tool_execute(
                ctx, call=call, tool_def=tool_def, args=args, handler=handler
            )
        except Denied as denial:
            return ToolDenied(str(denial))

    def _is_a_call(self, function: Any) -> bool:
        with suppress(NotFound):
            return function is not None and bool(self._app._registry.call(function))
        return False

    async def after_output_validate(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any
    ) -> Any:
        """Each replay validates the model's answer anew, and would draw other defaults."""
        watch.refuse_drawn(output)
        return output

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not (self.in_durable_context and requests.approvals):
            return None
        results = DeferredToolResults()
        await asyncio.gather(*(self._ask(call, requests, results) for call in requests.approvals))
        return results

    async def _ask(
        self, call: ToolCallPart, requests: DeferredToolRequests, results: DeferredToolResults
    ) -> None:
        run, call_id = this_run(), call.tool_call_id
        sent = call.args_as_dict()
        proposal = requests.validated_args.get(call_id, sent)
        validated = _calls.get().setdefault(call_id, ValidatedCall())
        draft = approvals.ToolApproval(
            f"May the agent {self.name} call {call.tool_name}?",
            proposal,
            validated,
            kind="tool_approval",
            evidence=requests.metadata.get(call_id),
            roles=self._approvers,
            exclude=[*filter(None, [run.started_by]), *run.ledger.earlier_starters],
            due=self._approve_within,
        )
        decision = await run.call(AskRequest(draft))
        if isinstance(decision.proposal, approvals.Changes):
            validated.changes = decision.proposal
        results.approvals[call_id] = approvals.answer(decision, proposal, sent)
        if decision.by:
            results.answered_by[call_id] = decision.by

    # Spend

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        response = await super().wrap_model_request(
            ctx, request_context=request_context, handler=handler
        )
        if current.get():  # the whole agent runs inside a step, or inside a tool
            self._charge(response)
        return response

    def _charge(self, response: ModelResponse) -> None:
        if response.usage.cost is None and response.model_name:
            # Stored with the response, so that a replay with newer prices sees the same cost.
            with suppress(LookupError, ValueError):  # it has no price for this model
                response.usage.cost = response.cost().total_price
        rejected = [attempt.usage for attempt in response.failed_attempts or () if attempt.usage]
        estimate = sum((usage.cost or 0 for usage in (response.usage, *rejected)), Decimal())
        if amount := self._price(response) if self._price else estimate:
            current_call().spend(amount)

    # Streaming

    def _goes_unheard(self, operation: Operation) -> bool:
        return isinstance(operation.operation_id, EventStreamHandlerId) and not self._listener

    async def _emit_chunks(
        self, ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]
    ) -> None:
        async def emitted() -> AsyncIterator[AgentStreamEvent]:
            async for event in events:
                if (chunk := _chunk(event)) and (call := current.get()):
                    call.emit(chunk)
                yield event

        passing = emitted()
        if self._listener:
            await self._listener(ctx, passing)
        async for _ in passing:
            pass


def _chunk(event: AgentStreamEvent) -> dict[str, str] | None:
    match event:
        case (
            PartStartEvent(part=TextPart(content=str(text)))
            | PartDeltaEvent(delta=TextPartDelta(content_delta=str(text)))
        ) if text:
            return {"text": text}
        case (
            PartStartEvent(part=ThinkingPart(content=str(text)))
            | PartDeltaEvent(delta=ThinkingPartDelta(content_delta=str(text)))
        ) if text:
            return {"thinking": text}
        case PartStartEvent(part=ToolCallPart(tool_name=name)):
            return {"tool": name}
    return None
