"""An interrupt as a task. Those of LangChain's `HumanInTheLoopMiddleware` are tools' approvals."""

import asyncio
from typing import Any

from casework.integrations.agents import Turn, approvals
from casework.names import storable
from casework.tasks.drafts import Draft
from casework.tasks.records import INTERRUPT

_LONGEST_SUMMARY = 500


async def answer(turn: Turn, value: Any) -> tuple[Any, list[str]]:
    """What to resume with, or else a `Denied`, and the tools that were asked about."""
    match value:
        case {"action_requests": list(actions), "review_configs": list(reviews)}:
            allowed = (each["allowed_decisions"] for each in reviews)
            decided = await asyncio.gather(*map(_review, [turn] * len(actions), actions, allowed))
            return {"decisions": decided}, [each["name"] for each in actions]
        case {"type": "tool_approval", "name": str(name), "args": dict()}:
            return await _review(turn, value, ["edit"]), [name]
        case str(text) if text.strip():
            summary = storable(text[:_LONGEST_SUMMARY])
        case _:
            summary = f"The agent {turn._name} needs a decision."
    decision = await turn._ask(Draft(summary, value, **turn._task_options(INTERRUPT)), "interrupt")
    if not decision.approved:
        return approvals.refusal(decision), []
    return decision.proposal if decision.amended else True, []


async def _review(turn: Turn, action: dict[str, Any], allowed: list[str]) -> dict[str, Any]:
    name = action["name"]
    decision = await turn._ask_about(name, action["args"], None, {}, amendable="edit" in allowed)
    if not decision.approved:
        return {"type": "reject", "message": str(approvals.refusal(decision))}
    if not decision.amended:
        return {"type": "approve"}
    return {"type": "edit", "edited_action": {"name": name, "args": decision.proposal}}
