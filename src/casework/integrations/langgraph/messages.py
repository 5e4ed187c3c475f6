"""Reading LangChain's messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.types import StateSnapshot

from casework.integrations.agents import Reply, ToolCall, Usage
from casework.integrations.agents.messages import Line


def reply(message: AIMessage) -> Reply:
    used, about = message.usage_metadata, message.response_metadata
    cached = used.get("input_token_details", {}).get("cache_read") if used else 0
    return Reply(
        text=str(message.text),
        tool_calls=[
            ToolCall(each["id"] or "", each["name"], each["args"]) for each in message.tool_calls
        ],
        model_name=about.get("model_name") or about.get("model"),
        usage=Usage(used["input_tokens"], used["output_tokens"], cached or 0) if used else None,
    )


def held_in(value: Any, path: str = "") -> Iterator[tuple[str, BaseMessage]]:
    """The messages in a state or an update, each with an id or else its place."""
    if isinstance(value, BaseMessage):
        yield getattr(value, "tool_call_id", None) or value.id or path, value
    elif isinstance(value, list | Mapping):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from held_in(each, f"{path}/{key}")


def of_state(state: StateSnapshot) -> dict[str, BaseMessage]:
    """With those of the subgraphs that are under way."""
    found = {f"{each.type} {key}": each for key, each in held_in(state.values)}
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot):
            found |= of_state(task.state)
    return found


def line(message: BaseMessage) -> Line:
    if isinstance(message, AIMessage):
        return reply(message)._line()
    if isinstance(message, ToolMessage):
        return {"role": "tool", "name": message.name, "text": str(message.text)}
    role = "user" if isinstance(message, HumanMessage) else "system"
    return {"role": role, "text": str(message.text)}


def chunks(message: AIMessage) -> Iterator[dict[str, Any]]:
    for block in message.content_blocks:
        match dict(block):
            case {"type": "text", "text": str(text)} if text:
                yield {"text": text}
            case {"type": "reasoning", "reasoning": str(text)} if text:
                yield {"thinking": text}
            case {"type": "tool_call" | "tool_call_chunk", "name": str(name)} if name:
                yield {"tool": name}
