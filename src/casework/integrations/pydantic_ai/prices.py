"""What a request to a Pydantic AI model costs, whichever agent in a step makes it."""

import functools
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypeVar

from pydantic_ai import Agent, ModelResponse, RequestUsage, RunContext, ToolCallPart
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
from pydantic_ai.durable_exec import BaseDurabilityCapability, ModelRequestParams
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from casework.integrations.agents import spend
from casework.integrations.agents.spend import Bill, Price
from casework.integrations.pydantic_ai import tools

Request = TypeVar("Request", ModelRequestContext, ModelRequestParams)


def billed(
    price: Price | None, model: Model | None, request: ModelRequestContext | ModelRequestParams
) -> AbstractAsyncContextManager[Bill]:
    """Where several models may answer, it goes by the dearest."""
    parts = (part for message in request.messages for part in message.parts)
    sent = [getattr(part, "content", None) or getattr(part, "args", "") for part in parts]
    sent += [getattr(request.messages[-1], "instructions", None) or ""] if request.messages else []
    sent += [
        (tool.description, tool.parameters_json_schema)
        for tool in request.model_request_parameters.function_tools
    ]
    characters, given = sum(len(str(part)) for part in sent), request.model_settings or {}
    limits: list[tuple[Model, Any]] = [
        (each, {**(each.settings or {}), **given}.get("max_tokens")) for each in _candidates(model)
    ]

    def quote(tokens: int) -> Decimal | None:
        dearest = Decimal()
        for each, most in limits:
            usage = RequestUsage(**vars(spend.expected_usage(characters, most or tokens)))
            response = _from(each, ModelResponse([], usage=usage))
            estimate = spend.guessed(price, response) if price else _list_price(response)
            if estimate is None:
                return None
            dearest = max(dearest, estimate)
        return dearest

    name = next(iter(unpriced(model)), "") if model and not price else ""
    return spend.billed(name, quote, max((most or 0 for _, most in limits), default=0))


def capped(request: Request, bill: Bill) -> Request:
    if (most := bill.cap()) is None:
        return request
    return replace(request, model_settings={**(request.model_settings or {}), "max_tokens": most})


def unpriced(model: Model) -> list[str]:
    free = (x for x in _candidates(model) if _list_price(_from(x, ModelResponse([]))) is None)
    return [each.model_name for each in free]


def _candidates(model: Model | None) -> list[Model]:
    if isinstance(model, FallbackModel):
        return [each for inner in model.models for each in _candidates(inner)]
    if isinstance(model, WrapperModel):
        return _candidates(model.wrapped)
    return [model] if model else []


def _from(model: Model, response: ModelResponse) -> ModelResponse:
    response = replace(response, model_name=model.model_name, provider_url=model.base_url)
    known = replace(response, provider_name=model.system)
    # A compatible server may serve a model that has a price under another provider's name.
    return response if _list_price(known) is None else known


def _list_price(response: ModelResponse) -> Decimal | None:
    with suppress(LookupError, ValueError):
        return response.cost().total_price
    return None


def cost(price: Price | None, response: ModelResponse, model: Model | None) -> Decimal | None:
    if response.usage.cost is None:
        # Stored with the response, so that a replay with newer prices sees the same cost.
        named = [response, *(_from(each, response) for each in _candidates(model))]
        response.usage.cost = next((x for x in map(_list_price, named) if x is not None), None)
    if price:
        return spend.priced(price, response)
    rejected = [attempt.usage for attempt in response.failed_attempts or () if attempt.usage]
    costs = [usage.cost for usage in (response.usage, *rejected) if usage.cost is not None]
    return sum(costs, Decimal()) if costs else None


def settle(bill: Bill, price: Price | None, response: ModelResponse, model: Model | None) -> None:
    bill.settle(cost(price, response, model), response.usage.output_tokens, response.finish_reason)


async def metered(
    price: Price | None, request: ModelRequestContext, handler: WrapModelRequestHandler
) -> ModelResponse:
    model = request.model
    async with billed(price, model, request) as bill:
        response = await handler(capped(request, bill))
    settle(bill, price, response, model)
    return response


@dataclass
class _Metered(AbstractCapability[Any]):
    """For an agent that runs inside another's step."""

    price: Price | None

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        return await metered(self.price, request_context, handler)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        tools.refuse_unguarded(ctx, call.tool_name, {})
        return await handler(args)


def meter_sub_agents() -> None:
    """An agent that a tool runs spends too, and Pydantic AI has no hook that all agents share."""
    original = Agent.iter

    @functools.wraps(original)
    def iter(agent: Agent[Any, Any], *args: Any, **options: Any) -> Any:
        if (meter := spend.meter.get()) and not _is_durable(agent):
            options["capabilities"] = [*(options.get("capabilities") or ()), _Metered(meter.price)]
        return original(agent, *args, **options)

    Agent.iter = iter  # type: ignore[method-assign,assignment]


def _is_durable(agent: Agent[Any, Any]) -> bool:
    found: list[object] = []
    agent.root_capability.apply(found.append)
    return any(isinstance(each, BaseDurabilityCapability) for each in found)
