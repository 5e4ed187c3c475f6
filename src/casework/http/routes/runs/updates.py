"""Sending an update to a live run."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import Query
from pydantic import Field
from starlette.exceptions import HTTPException

from casework import codec
from casework.errors import Forgotten, TimedOut
from casework.http import idempotency
from casework.http.bodies import Body
from casework.http.callers import Answer, Authenticated, Caller
from casework.http.routing import START, Routes

routes = Routes("runs", "run")


class Update(Body):
    name: str
    argument: Any = None
    id: str | None = Field(None, description="Sending it again with this id gets the same outcome.")


@dataclass(frozen=True)
class UpdateOutcome:
    """`reply` is null while the update is pending."""

    id: str
    status: Literal["replied", "pending"]
    reply: Any = None


_PENDING: dict[int | str, dict[str, Any]] = {
    202: {"model": UpdateOutcome, "description": "It is stored, and has no outcome yet"}
}


def _new_id(caller: Caller) -> str:
    """A repeat with the same Idempotency-Key is the same update."""
    key = idempotency.key_of(caller.request)
    return sha256(codec.dump([caller.by, key])).hexdigest()[:32] if key else uuid4().hex


@routes.post("/runs/{id}/updates", START, responses=_PENDING)
async def update(
    caller: Authenticated,
    id: str,
    body: Update,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the reply.")] = 30,
) -> Answer[UpdateOutcome]:
    """Sends an update to one of the run's handlers, and gives its reply.

    After a 202, send it again with the answer's `id` to learn the outcome.
    """
    known, runs = _new_id(caller) if body.id is None else body.id, caller.app.runs
    # No answer is final, so none is saved: the update keeps its own, which is erased with its run.
    try:
        reply = await runs.update(id, body.name, body.argument, id=known, timeout=wait)
    except TimedOut:
        return Answer(UpdateOutcome(known, "pending"), 202, final=False)
    except Forgotten:
        raise HTTPException(410, "the update was handled, and its reply has been erased") from None
    return Answer(UpdateOutcome(known, "replied", reply), 200, final=False)
