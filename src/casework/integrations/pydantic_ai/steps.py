"""An agent's model requests, tool calls and other work, each as a step of the run.

Messages carry timestamps and grow with every turn, so they are neither matched nor stored. A step
is known by the agent's prompt and turn, and keeps only what is new.
"""

import copy
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from pydantic_ai import (
    ModelRequest,
    ModelResponse,
    RunContext,
    RunUsage,
    TextContent,
    UserPromptPart,
)
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BoundDurableOperation,
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    ModelCompactMessagesId,
    ModelRequestId,
    ModelRequestParams,
    ParameterTransport,
    ParameterTransports,
    ToolsetCallToolId,
    durable_unit_scope,
    model_error_retry_after,
)
from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelConnectionError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRateLimitError,
    ModelServerError,
    ModelUnavailableError,
)

from casework import codec
from casework.clock import SECOND
from casework.engine.calls.function import FunctionRequest
from casework.engine.core.instance import WorkflowInstance
from casework.engine.definitions.functions import CallDefinition
from casework.engine.loop.event_loop import running_run_loop
from casework.engine.worker.current import current_call
from casework.errors import Invalid
from casework.journal.records import CallKind, Cause

Operation = DurableOperation[Any, Any, Any]

_LONGEST_WAIT_SECONDS = 3600
_PASSING = (ModelConnectionError, ModelRateLimitError, ModelServerError, ModelUnavailableError)


def this_run() -> WorkflowInstance:
    if (loop := running_run_loop()) is None:
        raise Invalid("an agent that began in a workflow cannot go on outside it")
    return cast(WorkflowInstance, loop.host)


@dataclass
class Steps(DurableOperationBackend[object]):
    agent: str
    retries: int
    charge: Callable[[ModelResponse], None]
    #: Whether a tool of the toolset with this id makes its own calls, in workflow code.
    makes_own_calls: Callable[[str, Any], bool]
    #: Work that needs no step, because nobody would see it.
    is_idle: Callable[[Operation], bool]

    def __post_init__(self) -> None:
        self.parameter_transports = _Transports()

    def bind(self, operation: Operation) -> BoundDurableOperation[Any, Any, Any]:
        return _Bound(self, operation)

    def config_for_tool(
        self, operation: Operation, *, tool: object | None, tool_name: str
    ) -> object | Literal[False]:
        wanted = operation.operation_id
        if isinstance(wanted, ToolsetCallToolId) and self.makes_own_calls(wanted.toolset_id, tool):
            return False
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        return current_call().attempt

    async def perform(self, operation: Operation, params: Any) -> Any:
        if self.is_idle(operation):
            return None
        if isinstance(operation.operation_id, ModelRequestId):
            return await self._ask_model(operation, params)
        if isinstance(operation.operation_id, ToolsetCallToolId):
            return await self._call_tool(operation, params)

        async def work() -> object:
            result = await operation.handler(params)
            if isinstance(operation.operation_id, ModelCompactMessagesId):
                self.charge(result)
            return operation.result_codec.dump(result)

        name = JournalOperationNamer(self.agent).operation_name(operation.operation_id)
        ctx = getattr(params, "ctx", None) or getattr(params, "run_context", None)
        retries = self.retries if operation.config_role == "model" else 0
        return operation.result_codec.load(await _step(name, _place(ctx), work, retries))

    async def _ask_model(self, operation: Operation, params: ModelRequestParams) -> Any:
        async def work() -> object:
            result = await operation.handler(params)
            bare = isinstance(result, ModelResponse)  # a stream may come with more beside it
            self.charge(result if bare else result.response)
            stored: Any = operation.result_codec.dump(result)
            return {"prompt": _new_prompt(params), **({"response": stored} if bare else stored)}

        kept = await _step(f"{self.agent}.model", _place(params.run_context), work, self.retries)
        del kept["prompt"]
        return operation.result_codec.load(kept["response"] if len(kept) == 1 else kept)

    async def _call_tool(self, operation: Operation, params: Any) -> Any:
        ctx: RunContext[Any] = params.ctx

        async def work() -> object:
            # A tool may lend `ctx.usage` to another agent. A replay must add the same to it.
            before, usage = copy.deepcopy(ctx.usage), copy.deepcopy(ctx.usage)
            result = await operation.handler(replace(params, ctx=replace(ctx, usage=usage)))
            kept = {"tool_call_id": ctx.tool_call_id, "answer": operation.result_codec.dump(result)}
            if usage != before:
                kept["usage"] = JSON_CODEC.dump(RunUsage, usage - before)
            return kept

        kept = await _step(f"{self.agent}.tool.{params.name}", _place(ctx), work, 0)
        if "usage" in kept:
            ctx.usage.incr(JSON_CODEC.load(RunUsage, kept["usage"]))
        return operation.result_codec.load(kept["answer"])


class _Bound(BoundDurableOperation[Any, Any, Any]):
    def __init__(self, steps: Steps, operation: Operation) -> None:
        self._steps, self._operation = steps, operation

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        return await self._steps.perform(self._operation, params)


def _text(content: str | Iterable[object] | None) -> str:
    parts = [content] if isinstance(content, str) else content or ()
    texts = (part.content if isinstance(part, TextContent) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def _new_prompt(params: ModelRequestParams) -> str | None:
    last = params.messages[-1] if params.messages else None
    parts = last.parts if isinstance(last, ModelRequest) else ()
    return _text(_text(part.content) for part in parts if isinstance(part, UserPromptPart)) or None


def _place(ctx: RunContext[Any] | None) -> dict[str, Any]:
    """A tool's arguments follow from the model's recorded response, so its call's id will do."""
    if ctx is None:
        return {}
    prompt = codec.digest(codec.canonical(_text(ctx.prompt), codec.ANY, "the prompt"))[:16]
    return {"prompt": prompt, "turn": ctx.run_step, "call": ctx.tool_call_id}


async def _step(
    name: str, place: dict[str, Any], work: Callable[[], Awaitable[object]], retries: int
) -> Any:
    definition = _Step(name, _unit, {}, CallKind.STEP, retries, SECOND, None, frozenset({"work"}))
    return await this_run().call(FunctionRequest(definition, definition.bind((place, work), {})))


async def _unit(place: Any, work: Any) -> Any:
    with durable_unit_scope():
        return await work()


class _Step(CallDefinition):
    """Retries only what time may cure, and no sooner than the provider asked."""

    _asked_to_wait = 0.0

    def meaning(self, error: BaseException) -> Cause:
        self._asked_to_wait = model_error_retry_after(error, maximum=_LONGEST_WAIT_SECONDS) or 0
        return Cause.REFUSED if self.retries and not _may_pass(error) else Cause.ERROR

    def delay(self, failures: int) -> int:
        return max(super().delay(failures), round(self._asked_to_wait * SECOND))


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, FallbackExceptionGroup):
        return any(map(_may_pass, error.exceptions))
    if isinstance(error, ModelHTTPError) and not isinstance(error, ModelQuotaExceededError):
        return error.status_code in (408, 429) or error.status_code >= 500
    return isinstance(error, _PASSING)


class _AsGiven(ParameterTransport[Any, Any]):
    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Transports(ParameterTransports):
    """By default the run would hold a dynamic toolset open, and close it in workflow code."""

    def dynamic_get_tools(self, toolset: Any) -> _AsGiven:
        return _AsGiven()
