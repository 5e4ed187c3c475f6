"""Reading Pydantic AI's messages and events."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextContent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from casework.integrations.agents.messages import Line, parsed
from casework.integrations.agents.turns import fingerprint

#: The tools that give memories, of which a journal, a task or a stream must keep no copy.
MEMORY_TOOLS = "casework_memory"
WITHHELD = "(memories)"


def _text(content: str | Iterable[object] | None) -> str:
    parts = [content] if isinstance(content, str) else content or ()
    texts = (part.content if isinstance(part, TextContent) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def new_prompt(messages: Sequence[ModelMessage]) -> str | None:
    last = messages[-1] if messages else None
    parts = last.parts if isinstance(last, ModelRequest) else ()
    return _text(_text(part.content) for part in parts if isinstance(part, UserPromptPart)) or None


def place(ctx: RunContext[Any] | None) -> dict[str, Any]:
    """A tool's arguments follow from the model's recorded response, so its call's id will do."""
    if ctx is None:
        return {}
    prompt = fingerprint(_text(ctx.prompt))
    return {"prompt": prompt, "turn": ctx.run_step, "call": ctx.tool_call_id}


def lines(messages: Iterable[ModelMessage]) -> Iterator[Line]:
    for message in messages:
        if isinstance(message, ModelResponse):
            calls = [
                {"name": each.tool_name, "arguments": parsed(each.args)}
                for each in message.tool_calls
            ]
            yield {"role": "assistant", "text": message.text or "", "tool_calls": calls}
            continue
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                yield {"role": "user", "text": _text(part.content)}
            elif isinstance(part, ToolReturnPart):
                text = WITHHELD if part.metadata == MEMORY_TOOLS else part.model_response_str()
                yield {"role": "tool", "name": part.tool_name, "text": text}


def chunk(event: AgentStreamEvent) -> dict[str, str] | None:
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
