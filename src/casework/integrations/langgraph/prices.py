"""What a request to a LangChain model costs, whichever agent's step it is made in."""

from functools import partial
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from casework.integrations.agents import spend
from casework.integrations.langgraph import hooks, messages

# What the providers' classes call `max_tokens`.
_CAPS = "max_tokens", "max_output_tokens", "max_new_tokens", "num_predict"
_ENDINGS = "finish_reason", "stop_reason", "done_reason", "status"


class _Bills(BaseCallbackHandler):
    """Of one meter."""

    raise_error = run_inline = True

    def __init__(self, price: spend.Price | None) -> None:
        self._price = price
        self._open: dict[UUID, tuple[str, spend.Bill]] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **about: Any
    ) -> None:
        metadata, options = about.get("metadata") or {}, about.get("invocation_params") or {}
        model = str(metadata.get("ls_model_name") or options.get("_type"))
        sent = [[each.content for each in one] for one in messages], options.get("tools")
        quote = partial(spend.estimate, self._price, model, len(str(sent)))
        self._open[run_id] = model, spend.Bill(model, quote, metadata.get("ls_max_tokens"))

    def around_request(self, model: BaseChatModel, *_: Any, **options: Any) -> hooks.Around:
        found = self._open.get(getattr(options.get("run_manager"), "run_id", UUID(int=0)))
        field = next((each for each in _CAPS if each in type(model).model_fields), None)
        if found and field and not getattr(model, field) and (most := found[1].cap()):
            return (yield model.model_copy(update={field: most}))
        return (yield)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._open:
            model, bill = self._open.pop(run_id)
            message = getattr(response.generations[0][0], "message", None)
            if isinstance(message, AIMessage):
                reply = messages.reply(message)
                ending = next(filter(None, map(message.response_metadata.get, _ENDINGS)), None)
                written = reply.usage.output_tokens if reply.usage else 0
                bill.settle(spend.cost(self._price, model, reply), written, ending)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._open:
            self._open.pop(run_id)[1].fail(error)


def _bills() -> _Bills | None:
    if (meter := spend.meter.get()) is None:
        return None
    bills: _Bills = vars(meter).setdefault("langchain", _Bills(meter.price))
    return bills


def meter_sub_agents() -> None:
    """LangChain gives each of its runs the handler that a registered variable holds."""
    variable: Any = SimpleNamespace(get=_bills)
    register_configure_hook(variable, inheritable=True)
    for name in ("_generate_with_cache", "_agenerate_with_cache"):
        method = hooks.wrapped(getattr(BaseChatModel, name), "around_request", _bills)
        setattr(BaseChatModel, name, method)
