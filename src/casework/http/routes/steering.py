"""What an operator does to a run."""

from typing import Any, Literal

from casework.errors import Invalid
from casework.http.bodies import NO_REASON, Body, GivenLimits, When, Why
from casework.http.callers import Calling
from casework.http.routing import DECIDE, OPERATE, Routes
from casework.names import check_choice
from casework.runs.records import Grant, Run

routes = Routes("runs", "run")


class Cancel(Why):
    force: bool = False


class Repair(Body):
    verdict: Literal["succeeded", "failed", "retry", "cancel"]
    reason: str
    result: Any = None
    call: int | None = None
    attempt: int | None = None
    doubt: str | None = None


class Move(Why):
    version: int | str | None


class RaiseLimit(Why):
    name: str
    old: Any
    new: Any


class NewGrant(Why):
    effect: str
    uses: int | None = 1
    expires_at: When | None = None
    arguments: dict[str, Any] | None = None


_PLAIN_CANCEL = Cancel()


@routes.post("/runs/{id}/pause", OPERATE)
async def pause(call: Calling, id: str, body: Why = NO_REASON) -> Run:
    return await call.app.runs.pause(id, by=call.by, reason=body.reason)


@routes.post("/runs/{id}/resume", OPERATE)
async def resume(call: Calling, id: str, body: Why = NO_REASON) -> Run:
    return await call.app.runs.resume(id, by=call.by, reason=body.reason)


@routes.post("/runs/{id}/cancel", OPERATE)
async def cancel(call: Calling, id: str, body: Cancel = _PLAIN_CANCEL) -> Run:
    """Cancels the run and its descendants. With `force`, no more workflow code runs."""
    return await call.app.runs.cancel(id, by=call.by, **vars(body))


@routes.post("/runs/{id}/retry", OPERATE)
async def retry(call: Calling, id: str, body: Why = NO_REASON) -> Run:
    """Lets a failed run go on from where it failed."""
    return await call.app.runs.retry(id, by=call.by, reason=body.reason)


@routes.post("/runs/{id}/repair", OPERATE)
async def repair(call: Calling, id: str, body: Repair) -> Run:
    """Settles a call in doubt.

    Give its `call`, its last `attempt` and its `doubt` as the run's history showed them. If it has
    gone on since, the answer is 409.
    """
    return await call.app.runs.repair(id, by=call.by, **vars(body))


@routes.post("/runs/{id}/detach", OPERATE)
async def detach(call: Calling, id: str, body: Why = NO_REASON) -> Run:
    """Frees the exclusive name of a run that needs repair."""
    return await call.app.runs.detach(id, by=call.by, reason=body.reason)


@routes.post("/runs/{id}/move", OPERATE)
async def move(call: Calling, id: str, body: Move) -> Run:
    """Hands the run to another version of its workflow."""
    return await call.app.runs.move(id, by=call.by, **vars(body))


@routes.post("/runs/{id}/raise-limit", OPERATE)
async def raise_limit(call: Calling, id: str, body: RaiseLimit) -> Run:
    """Raises a limit if it is still `old`. Both values are written as in the run's `limits`."""
    name = check_choice(body.name, GivenLimits.model_fields, "the limit")
    try:
        old, new = (
            getattr(GivenLimits.model_validate({name: each}), name) for each in (body.old, body.new)
        )
    except ValueError:
        raise Invalid(f"old and new must be values of the limit {name}") from None
    return await call.app.runs.raise_limit(
        id, name, old=old, new=new, by=call.by, reason=body.reason
    )


@routes.post("/runs/{id}/clear-copy", OPERATE)
async def clear_copy(call: Calling, id: str, body: Why = NO_REASON) -> Run:
    """Vouches that a restored run went no further elsewhere."""
    return await call.app.runs.clear_copy(id, by=call.by, reason=body.reason)


@routes.post("/runs/{id}/grants", DECIDE, status=201)
async def grant(call: Calling, id: str, body: NewGrant) -> Grant:
    """Approves the run's next calls of an effect in advance. `uses` null is any number."""
    return await call.app.runs.grant(id, actor=call.actor, **vars(body))


@routes.post("/runs/{id}/grants/{grant}/revoke", DECIDE)
async def revoke(call: Calling, id: str, grant: int, body: Why = NO_REASON) -> Run:
    return await call.app.runs.revoke(id, grant, by=call.by, reason=body.reason)
