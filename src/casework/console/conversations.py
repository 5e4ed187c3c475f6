"""An agent's conversation, read from the calls that carry its label."""

from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from casework.api.app import App
from casework.codec import values
from casework.journal.calls import CallStatus
from casework.journal.records import CallKind
from casework.runs.records import Call, Run

_LABEL = "agent:"
_MOST_CHUNKS = 1000


@dataclass
class Turn:
    speaker: Literal["user", "agent", "tool"]
    name: str
    call: Call
    text: str = ""
    thinking: str = ""
    #: The tools that the model asked for, each with its arguments.
    requests: list[tuple[str, Any]] = field(default_factory=list)
    answer: Any = None
    model: str | None = None
    tokens_in: int = 0
    tokens_out: int = 0

    @property
    def spent(self) -> Decimal:
        return sum((attempt.spent for attempt in self.call.attempts), Decimal())


async def of(app: App, run: Run, calls: list[Call]) -> list[Turn]:
    turns: list[Turn] = []
    for call in calls:
        if run.erased or not (call.label or "").startswith(_LABEL):
            continue
        agent = (call.label or "").removeprefix(_LABEL)
        if call.name == f"{agent}.model":
            turns += await _exchange(app, run, call, agent)
        elif call.name.startswith(f"{agent}.tool."):
            answer = _mapping(_mapping(call.result).get("answer"))
            said = answer.get("result", answer.get("message"))
            turns.append(Turn("tool", call.name.removeprefix(f"{agent}.tool."), call, answer=said))
        elif not call.name.startswith(f"{agent}.") and call.kind is not CallKind.TIMER:
            turns.append(Turn("tool", call.name, call, answer=call.result))
    return turns


async def _exchange(app: App, run: Run, call: Call, agent: str) -> list[Turn]:
    turn, result = Turn("agent", agent, call), _mapping(call.result)
    if call.status is not CallStatus.SUCCEEDED:
        chunks = await app.runs.chunks(run.id, call=call.id, limit=_MOST_CHUNKS)
        # Only the last attempt's chunks count: a retry starts the answer again.
        latest = [_mapping(each.value) for each in chunks if each.attempt == len(call.attempts)]
        turn.text = "".join(str(each.get("text", "")) for each in latest)
        turn.thinking = "".join(str(each.get("thinking", "")) for each in latest)
        return [turn]
    response = _mapping(result.get("response"))
    parts = [_mapping(part) for part in response.get("parts", ())]

    def said(kind: str) -> str:
        return "\n\n".join(str(each["content"]) for each in parts if each.get("part_kind") == kind)

    turn.text, turn.thinking, turn.model = (
        said("text"),
        said("thinking"),
        response.get("model_name"),
    )
    turn.requests = [
        (part["tool_name"], _arguments(part.get("args")))
        for part in parts
        if part.get("part_kind") == "tool-call"
    ]
    usage = _mapping(response.get("usage"))
    turn.tokens_in, turn.tokens_out = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    prompt = result.get("prompt")
    return [Turn("user", "User", call, str(prompt)), turn] if prompt else [turn]


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _arguments(given: Any) -> Any:
    """Providers send a mapping or its JSON, which a model may have got wrong."""
    if isinstance(given, str):
        with suppress(ValueError):
            return values.from_json(given)
    return given
