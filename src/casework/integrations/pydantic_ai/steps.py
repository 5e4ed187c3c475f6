"""An agent's model requests, tool calls and other work, each as a step of the run.

Messages carry timestamps and grow with every turn, so they are neither matched nor stored. A step
is known by the agent's prompt and turn, and keeps only what is new.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pydantic_ai import ModelResponse, RunContext
from pydantic_ai.durable_exec import (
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
from pydantic_ai.models import Model

from casework.api.app import App
from casework.integrations.agents import engine, spend
from casework.integrations.agents.turns import LONGEST_WAIT_SECONDS, Turn
from casework.integrations.pydantic_ai import messages, prices, tools

Operation = DurableOperation[Any, Any, Any]

_PASSING = (ModelConnectionError, ModelRateLimitError, ModelServerError, ModelUnavailableError)

#: The model that a turn's request is for. A stream is opened in another context than its hook's.
asked: WeakKeyDictionary[Turn, Model] = WeakKeyDictionary()


@dataclass
class Steps(DurableOperationBackend[object]):
    app: App
    #: Finds one of the agent's toolsets by its id.
    toolset: Callable[[str], Any]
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
        if not isinstance(wanted, ToolsetCallToolId):
            return {}
        return False if tools.is_a_call(self.app, self.toolset(wanted.toolset_id), tool) else {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        return call.attempt if (call := engine.this_call()) else 1

    async def perform(self, operation: Operation, params: Any) -> Any:
        if self.is_idle(operation):
            return None
        if isinstance(operation.operation_id, ModelRequestId):
            return await _ask_model(operation, params)
        if isinstance(operation.operation_id, ToolsetCallToolId):
            toolset = self.toolset(operation.operation_id.toolset_id)
            with tools.current_turn()._noting_doubt():
                return await tools.call(toolset, operation, params)
        turn = tools.current_turn()

        async def work() -> object:
            with durable_unit_scope():
                result = await operation.handler(params)
            if isinstance(operation.operation_id, ModelCompactMessagesId):
                cost = prices.cost(turn._options.price, result, None)
                spend.Bill("", lambda _: Decimal()).settle(cost)
            return operation.result_codec.dump(result)

        name = JournalOperationNamer(turn._name).operation_name(operation.operation_id)
        ctx: RunContext[Any] | None = getattr(params, "ctx", getattr(params, "run_context", None))
        retries = turn._options.retries if operation.config_role == "model" else 0
        kept = await engine.step(name, messages.place(ctx), work, retries, _retry_after)
        return operation.result_codec.load(kept)


async def _ask_model(operation: Operation, params: ModelRequestParams) -> Any:
    turn = tools.current_turn()
    price, model = turn._options.price, asked.get(turn)

    async def work() -> object:
        with durable_unit_scope():
            async with prices.billed(price, model, params) as bill:
                result = await operation.handler(prices.capped(params, bill))
        bare = isinstance(result, ModelResponse)  # a stream may come with more beside it
        prices.settle(bill, price, result if bare else result.response, model)
        stored: Any = operation.result_codec.dump(result)
        prompt = messages.new_prompt(params.messages)
        return {"prompt": prompt, **({"response": stored} if bare else stored)}

    place = messages.place(params.run_context)
    kept = await turn._step("model", place, work, turn._options.retries, _retry_after)
    del kept["prompt"]
    return operation.result_codec.load(kept["response"] if len(kept) == 1 else kept)


class _Bound(BoundDurableOperation[Any, Any, Any]):
    def __init__(self, steps: Steps, operation: Operation) -> None:
        self._steps, self._operation = steps, operation

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        return await self._steps.perform(self._operation, params)


def _retry_after(error: BaseException) -> float | None:
    if not _may_pass(error):
        return None
    return model_error_retry_after(error, maximum=LONGEST_WAIT_SECONDS) or 0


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
