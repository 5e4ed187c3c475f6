"""A task that needs several people. Until the last has approved, it stays pending.

Who has approved is part of its audience. An amendment waits in its content, as `amendment`, and is
from then on what people see and approve.
"""

from dataclasses import replace
from typing import Any

from casework import codec
from casework.codec import patching
from casework.errors import Conflict
from casework.tasks import amending
from casework.tasks.records import Actor, OnExpiry
from casework.tasks.rows import TaskRow


def require_revision(row: TaskRow, revision: int) -> None:
    if revision != (actual := codec.parse(row.content, row.name).get("revision", 0)):
        problem = f"the proposal of {row.name} has changed since you read it"
        advice = "read it again, and give its revision"
        raise Conflict(f"{problem}: {advice}", task_id=row.id, expected=revision, actual=actual)


def approve(row: TaskRow, actor: Actor, amendment: codec.Snapshot | None) -> TaskRow:
    """Counts this person once. It returns the same row if that changes nothing."""
    content = codec.parse(row.content, row.name)
    given = amendment and codec.digest(amendment.tree)
    # A repeat is not applied again, since a new object in it would draw its defaults anew.
    if actor.name in row.approvers and given in (None, content.get("amenders", {}).get(actor.name)):
        return row
    tree = amending.outcome(row, amendment, approved=True)
    if patching.same(content.get("amendment", content["proposal"]), tree):
        return (
            row
            if actor.name in row.approvers
            else _with(row, content, [*row.approvers, actor.name])
        )
    content |= {
        "amendment": tree,
        "amenders": {actor.name: given},
        "revision": content.get("revision", 0) + 1,
    }
    # Someone has objected to the proposal as it was, so that must not go ahead by itself.
    on_expiry = OnExpiry.DENY if row.on_expiry == OnExpiry.PROCEED else row.on_expiry
    return _with(replace(row, on_expiry=on_expiry), content, [actor.name])


def remarked(row: TaskRow, person: str, reason: str | None) -> TaskRow:
    """Keeps a reason that the task's decision will not have."""
    if not reason:
        return row
    content = codec.parse(row.content, row.name)
    content["remarks"] = [*content.get("remarks", ()), [person, reason]]
    return replace(row, content=codec.dump(content))


def start_again(row: TaskRow) -> TaskRow:
    """Voids all approvals, and the amendment that they were for."""
    content = codec.parse(row.content, row.name)
    if "amendment" in content:
        del content["amendment"], content["amenders"]
        content["revision"] += 1
    return _with(row, content, []) if row.approvers else row


def _with(row: TaskRow, content: dict[str, Any], approvers: list[str]) -> TaskRow:
    audience = codec.dump({**row.people, "approvers": approvers}).decode()
    return replace(row, content=codec.dump(content, "the task"), audience=audience)
