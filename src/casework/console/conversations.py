"""An agent's conversation, read from the calls that carry its label."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from casework.api.app import App
from casework.integrations.agents.messages import parsed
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
    spent: Decimal = Decimal(0)


async def of(app: App, run: Run, calls: list[Call]) -> list[Turn]:
    turns: list[Turn] = []
    #: The effects since the model last spoke. A tool that only passes on a result is not shown too.
    effects: set[str] = set()
    for call in calls:
        if run.erased or not (call.label or "").startswith(_LABEL):
            continue
        found = await _turns(app, run, call, (call.label or "").removeprefix(_LABEL))
        found = [each for each in found if _is_news(each, effects)]
        if spender := next((each for each in reversed(found) if each.speaker != "user"), None):
            spender.spent = sum((attempt.spent for attempt in call.attempts), Decimal())
        turns += found
    return turns


def _is_news(turn: Turn, effects: set[str]) -> bool:
    if turn.speaker != "tool":
        effects.clear()
    elif turn.call.kind is not CallKind.STEP:
        effects.add(turn.name)
    else:
        return turn.name not in effects
    return True


async def _turns(app: App, run: Run, call: Call, agent: str) -> list[Turn]:
    if call.kind is CallKind.ONCE:  # it is the tool's answer only if an earlier call gave that
        earlier = _mapping(call.result).get("result")
        name = call.name.removeprefix(f"{agent}.effect.")
        return [] if earlier is None else [Turn("tool", name, call, answer=earlier)]
    if not call.name.startswith(f"{agent}."):
        is_timer = call.kind is CallKind.TIMER
        return [] if is_timer else [Turn("tool", call.name, call, answer=call.result)]
    kind, _, tool = call.name.removeprefix(f"{agent}.").partition(".")
    result = _mapping(call.result)
    if kind in ("model", "graph") and call.status is not CallStatus.SUCCEEDED:
        return [await _unfinished(app, run, call, agent)]
    if kind == "graph":
        return [each for line in result["messages"].values() if (each := _line(line, agent, call))]
    if kind == "model":
        line = result.get("reply") or _pydantic_ai_line(_mapping(result.get("response")))
        prompt = result.get("prompt") and {"role": "user", "text": result["prompt"]}
        return [each for said in (prompt, line) if said and (each := _line(said, agent, call))]
    if kind == "effect" or (kind == "tool" and not result.keys() & {"wants", "effect"}):
        plain = result.get("result") if kind == "tool" else call.result
        answer = _mapping(result.get("answer")) if "tool_call_id" in result else {"result": plain}
        return [Turn("tool", tool, call, answer=answer.get("result", answer.get("message")))]
    return []


async def _unfinished(app: App, run: Run, call: Call, agent: str) -> Turn:
    chunks = await app.runs.chunks(run.id, call=call.id, limit=_MOST_CHUNKS)
    # Only the last attempt's chunks count: a retry starts the answer again.
    latest = [_mapping(each.value) for each in chunks if each.attempt == len(call.attempts)]
    text = "".join(str(each.get("text", "")) for each in latest)
    return Turn("agent", agent, call, text, "".join(str(x.get("thinking", "")) for x in latest))


def _line(line: dict[str, Any], agent: str, call: Call) -> Turn | None:
    if line["role"] == "user":
        return Turn("user", "User", call, line["text"])
    if line["role"] == "tool":
        return Turn("tool", line["name"] or "tool", call, answer=line["text"])
    if line["role"] != "assistant":
        return None
    usage = _mapping(line["usage"])
    return Turn(
        *("agent", agent, call, line["text"], line.get("thinking", "")),
        requests=[(each["name"], parsed(each["arguments"])) for each in line["tool_calls"]],
        model=line["model"],
        tokens_in=usage.get("input_tokens", 0),
        tokens_out=usage.get("output_tokens", 0),
    )


def _pydantic_ai_line(response: dict[str, Any]) -> dict[str, Any]:
    def parts(kind: str) -> list[dict[str, Any]]:
        found = map(_mapping, response.get("parts", ()))
        return [part for part in found if part.get("part_kind") == kind]

    calls = [{"name": x["tool_name"], "arguments": x.get("args")} for x in parts("tool-call")]
    return {
        "role": "assistant",
        "text": "\n\n".join(str(part["content"]) for part in parts("text")),
        "thinking": "\n\n".join(str(part["content"]) for part in parts("thinking")),
        "tool_calls": calls,
        "model": response.get("model_name"),
        "usage": response.get("usage"),
    }


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
