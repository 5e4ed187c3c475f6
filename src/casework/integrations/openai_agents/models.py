"""A model whose requests are steps. Inside a step they are made as usual, and only charged."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any

from agents import ItemHelpers, ModelResponse, ModelSettings
from agents import Usage as SdkUsage
from agents.models.interface import Model, ModelProvider
from openai.types.responses import Response, ResponseCompletedEvent, ResponseOutputItem
from pydantic import TypeAdapter

from casework.errors import Invalid
from casework.integrations.agents import Reply, ToolCall, Turn, Usage, engine, spend, turns

current_turn: ContextVar[Turn | None] = ContextVar("turn", default=None)

_CHUNKS = {
    "response.output_text.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
}
_PARAMETERS = ("system_instructions", "input", "model_settings", "tools")


def this_turn() -> Turn:
    if (turn := current_turn.get()) is None:
        raise Invalid("this agent is a copy that works only inside Durable.run")
    return turn


def recorded(model: Model, name: str | None = None) -> Model:
    return model if isinstance(model, _Recorded) else _Recorded(model, name)


class Provider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        return recorded(self._inner.get_model(model_name), model_name)


class _Recorded(Model):
    def __init__(self, inner: Model, name: str | None) -> None:
        self._inner = inner
        self._name = str(getattr(inner, "model", None) or name or type(inner).__name__)

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._inner.get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **options: Any) -> ModelSettings:
        return self._inner._get_request_settings(settings, **options)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        items = ItemHelpers.input_to_new_input_list(given["input"])
        tools = [getattr(tool, "params_json_schema", "") for tool in given["tools"]]
        preamble = {"role": "system", "content": f"{given['system_instructions'] or ''} {tools}"}
        messages: Any = [preamble, *items]
        most = given["model_settings"].max_tokens
        turn = this_turn() if engine.in_workflow() else None

        async def send() -> Reply:
            settings = replace(given["model_settings"], max_tokens=most or turns.cap())
            sent = given | {"model_settings": settings}
            by_place = (
                *(sent.pop(name) for name in _PARAMETERS[: len(args)]),
                *args[len(_PARAMETERS) :],
            )
            if turn and turn._options.stream:
                return self._reply(await self._streamed(turn, by_place, sent))
            return self._reply(await self._inner.get_response(*by_place, **sent))

        if turn:
            reply = await turn.request(send, model=self._name, messages=messages, max_tokens=most)
        else:
            price = meter.price if (meter := spend.meter.get()) else None
            reply = await turns.metered(send, price, self._name, messages, most)
        return _response(reply.raw)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Workflow code gets a response whole. Its pieces go to the run's stream."""
        whole = await self.get_response(*args, **kwargs)
        response = Response.model_construct(id=whole.response_id, output=whole.output)
        response.usage = whole.usage  # type: ignore[assignment]
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )

    async def _streamed(self, turn: Turn, args: Any, kwargs: Any) -> ModelResponse:
        response, items = None, []
        async for event in self._inner.stream_response(*args, **kwargs):
            if event.type in _CHUNKS:
                turn.emit({_CHUNKS[event.type]: getattr(event, "delta", "")})
            elif event.type == "response.output_item.added" and event.item.type == "function_call":
                turn.emit({"tool": event.item.name})
            elif event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "response.completed":
                response = event.response
        if response is None:
            raise ConnectionResetError("the model's stream ended before its response was complete")
        usage = SdkUsage(requests=1, **_counts(response.usage))
        return ModelResponse(response.output or items, usage, response.id)

    def _reply(self, response: ModelResponse) -> Reply:
        used, output = response.usage, response.output
        cached = used.input_tokens_details.cached_tokens or 0
        raw = {
            "output": [item.model_dump(mode="json", exclude_unset=True) for item in output],
            "usage": {"requests": used.requests, **_counts(used)},
            "response_id": response.response_id,
            "request_id": response.request_id,
        }
        return Reply(
            text="".join(filter(None, map(ItemHelpers.extract_last_text, output))),
            tool_calls=[
                ToolCall(item.call_id, item.name, item.arguments)
                for item in output
                if item.type == "function_call"
            ],
            model_name=self._name,
            usage=Usage(used.input_tokens, used.output_tokens, cached)
            if used.total_tokens
            else None,
            raw=raw,
        )


def _counts(usage: Any) -> dict[str, Any]:
    if usage is None:
        return {}
    counts = {name: getattr(usage, name) for name in ("input_tokens", "output_tokens")}
    details = {f"{name}_details": getattr(usage, f"{name}_details") for name in counts}
    dumped = {name: each.model_dump(warnings=False) for name, each in details.items() if each}
    return counts | dumped | {"total_tokens": usage.total_tokens}


@cache
def _items() -> TypeAdapter[list[ResponseOutputItem]]:
    return TypeAdapter(list[ResponseOutputItem])


def _response(raw: dict[str, Any]) -> ModelResponse:
    output, usage = _items().validate_python(raw["output"]), SdkUsage(**raw["usage"])
    return ModelResponse(output, usage, raw["response_id"], raw["request_id"])
