"""A signed request becomes an event."""

from starlette.exceptions import HTTPException
from starlette.requests import Request

from casework import codec
from casework.clock import SECOND
from casework.db import Transaction
from casework.erasure.responses import Quote, event_name
from casework.errors import Conflict
from casework.events.records import Delivery
from casework.events.service import Events
from casework.http.callers import served_app
from casework.http.routes.events import Outcome
from casework.http.routes.events.signatures import HEADERS, SCHEMES
from casework.http.routing import Routes
from casework.inbox import content
from casework.inbox.once import Progress, once
from casework.inbox.records import ClaimState
from casework.inbox.store import Attempt, Key
from casework.inbox.webhooks import SOURCE, Endpoint
from casework.session import AppSession

routes = Routes("webhooks")

_KEEP_FOR = 4 * 86_400 * SECOND
_DESCRIBED = {
    "parameters": [
        {"name": name, "in": "header", "required": False, "schema": {"type": "string"}}
        for name in HEADERS
    ],
    "requestBody": {"required": True, "content": {"application/json": {"schema": {}}}},
}


@routes.post("/webhooks/{name}", None, described=_DESCRIBED)
async def receive(request: Request, name: str) -> Outcome:
    """For an endpoint that `app.inbox.webhook` has registered. The signature stands for a token."""
    app, text = served_app(request), await request.body()
    endpoint: Endpoint | None = app._registry.webhooks.get(name)
    now = app._session.clock()
    # An unknown name gets the same answer as a bad signature, so that names stay secret.
    message = None
    if endpoint is not None:
        message = SCHEMES[endpoint.scheme](endpoint.secrets, request.headers, text, now)
    if endpoint is None or message is None:
        detail = (
            "no such endpoint has a secret that signed this, by its scheme, within five minutes"
        )
        raise HTTPException(401, detail, {"WWW-Authenticate": "Webhook-Signature"})
    source, (event_id, digest, named, body), sent = SOURCE + name, message, list[Delivery]()
    kind = endpoint.kind or (named if isinstance(named, str) and named else name)

    async def send(session: AppSession) -> None:
        with content.read_by_user_code("the body"):
            keys = endpoint.keys(body) if endpoint.keys else None
            subject = endpoint.subject(body) if endpoint.subject else None
        sent.append(
            await Events(session).send(
                kind, keys, body, id=event_id, source=source, subject=subject
            )
        )

    def reading(_: Transaction, delivery: Delivery) -> Progress:
        quote: Quote = ("event", event_name(source, event_id))
        return Progress(codec.dump(str(delivery)), [quote])

    attempt = Attempt(Key(endpoint.tenant, f"casework:{source}", event_id), digest, now + _KEEP_FOR)
    state, _ = await once(app.for_tenant(endpoint.tenant)._session, attempt, send, reading)
    if state is ClaimState.CONFLICT:
        raise Conflict("another body has been accepted under this webhook-id", id=event_id)
    return Outcome(source, event_id, sent[0] if sent else Delivery.DUPLICATE)
