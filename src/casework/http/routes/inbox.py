"""Requests that are accepted once: an application's own claims, and Trust Task documents."""

from typing import Annotated, Any

from fastapi import Query

from casework.clock import from_duration
from casework.erasure.responses import Quote
from casework.http.answers import Changed
from casework.http.bodies import Body
from casework.http.callers import Answer, Authenticated
from casework.http.routing import OPERATE, START, Routes
from casework.inbox.trust_tasks import Sender

routes = Routes("inbox")


class Claimed(Body):
    id: str
    scope: str = "default"


@routes.post("/inbox/release", OPERATE)
async def release(caller: Authenticated, body: Claimed) -> Changed:
    """Frees an id that is in flight, once its handler is dead and its work did not happen."""
    return await caller.shaped(caller.app.inbox.release(body.id, scope=body.scope), Changed)


trust_task_routes = Routes("trust_tasks")

_TEXT, _TIME = {"type": "string"}, {"type": "string", "format": "date-time"}
_DOCUMENT = {
    "application/json": {
        "schema": {
            "type": "object",
            "required": ["id", "type", "payload", "issuedAt"],
            "properties": {
                **dict.fromkeys(["id", "type", "issuer", "recipient", "threadId"], _TEXT),
                **dict.fromkeys(["issuedAt", "expiresAt"], _TIME),
                **{name: {"type": "object"} for name in ("payload", "proof")},
            },
        }
    }
}
_REFUSAL = {
    "description": "An error document, or a problem if the request never reached the checks",
    "content": {**_DOCUMENT, "application/problem+json": {}},
}


@trust_task_routes.post(
    "/trust-tasks",
    None,
    described={"requestBody": {"required": True, "content": _DOCUMENT}},
    responses={
        202: {"description": "The run goes on: send the document again for its result"},
        204: {"description": "The run has ended, and has been erased"},
        "4XX": _REFUSAL,
        "5XX": _REFUSAL,
    },
)
async def accept(
    caller: Authenticated,
    wait: Annotated[float, Query(ge=0, le=50, description="Seconds to wait for the result.")] = 30,
) -> Answer[dict[str, Any] | None]:
    """Runs the workflow for the document's `type` on its `payload`, once for its `id`."""
    sender = Sender(caller.by, permitted=START in caller.token.scopes)
    text = await caller.request.body()
    reply = await caller.app.inbox._documents.accept(text, sender, from_duration(wait, "wait"))
    about: Quote | None = None if reply.run_id is None else ("run", reply.run_id)
    return Answer(reply.document, reply.status, about, final=reply.status == 200)
