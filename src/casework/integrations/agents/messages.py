"""A conversation, in a form that belongs to no framework."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from casework.codec import values

#: `role` is user, assistant or tool. With `text`, and `tool_calls` or the tool's `name`.
Line = dict[str, Any]


@dataclass(frozen=True)
class Usage:
    """The tokens of one model request.

    Attributes:
        input_tokens: All that the model read.
        output_tokens: All that it wrote, with its reasoning.
        cache_read_tokens: The part of the input that came from the provider's cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0


@dataclass(frozen=True)
class ToolCall:
    """A model's request to call a tool.

    Attributes:
        id: The provider's id for the call.
        name: The tool's name.
        arguments: A mapping, or its JSON as the model wrote it.
    """

    id: str
    name: str
    arguments: Any


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A model's response.

    Attributes:
        text: What it said.
        tool_calls: The tools that it wants called.
        model_name: The model that answered, by which the reply is priced.
        usage: Its tokens. With `None`, the request is charged its estimate.
        raw: Any storable value, such as the provider's own message. A replay gives it back.
    """

    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    model_name: str | None = None
    usage: Usage | None = None
    raw: Any = None

    def _line(self) -> Line:
        calls = [{**vars(each), "arguments": parsed(each.arguments)} for each in self.tool_calls]
        line = {"role": "assistant", "text": self.text, "tool_calls": calls}
        return line | {"model": self.model_name, "usage": self.usage and dict(vars(self.usage))}

    @classmethod
    def _of(cls, line: Line, raw: Any) -> "Reply":
        return cls(
            text=line["text"],
            tool_calls=[ToolCall(**each) for each in line["tool_calls"]],
            model_name=line["model"],
            usage=line["usage"] and Usage(**line["usage"]),
            raw=raw,
        )


def parsed(arguments: Any) -> Any:
    """Providers send a mapping or its JSON, which a model may have got wrong."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            return values.from_json(arguments or "{}")
    return arguments


def text_of(content: Any) -> str:
    """Of text, or of a list of parts. Pictures and files are left out."""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else ()
    texts = (part.get("text") if isinstance(part, Mapping) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def lines_of(messages: Iterable[Mapping[str, Any]]) -> Iterator[Line]:
    """From the messages of OpenAI's Chat Completions, or the items of its Responses."""
    names: dict[Any, str] = {}
    for message in messages:
        role, kind = message.get("role"), message.get("type")
        calls = [(each["id"], each.get("function", {})) for each in message.get("tool_calls") or ()]
        if kind == "function_call":
            role, calls = "assistant", [(message["call_id"], message)]
        names |= {call_id: call.get("name") for call_id, call in calls}
        if role == "tool" or kind == "function_call_output":
            name = names.get(message.get("tool_call_id", message.get("call_id")))
            text = text_of(message.get("content", message.get("output")))
            yield {"role": "tool", "name": name, "text": text}
        elif role:
            wanted = [
                {"name": call.get("name"), "arguments": parsed(call.get("arguments"))}
                for _, call in calls
            ]
            line = {"role": role, "text": text_of(message.get("content"))}
            yield line | ({"tool_calls": wanted} if wanted else {})
