"""Standard Webhooks 1.0: a signed request becomes an event."""

import hmac
import re

from standardwebhooks import Webhook
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

from casework import codec
from casework.clock import SECOND, to_datetime
from casework.db import Transaction
from casework.erasure.responses import Quote, event_name
from casework.errors import Conflict
from casework.events.records import Delivery
from casework.events.service import Events
from casework.http.callers import served_app
from casework.http.routes.events import Outcome
from casework.http.routing import Routes
from casework.inbox import content
from casework.inbox.once import Progress, once
from casework.inbox.records import ClaimState
from casework.inbox.store import Attempt, Key
from casework.inbox.webhooks import SOURCE, Endpoint
from casework.names import check_name
from casework.session import AppSession

routes = Routes("webhooks")

_TOLERANCE = 5 * 60 * SECOND
_KEEP_FOR = 4 * 86_400 * SECOND
_HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature")
_DESCRIBED = {
    "parameters": [
        {"name": name, "in": "header", "required": True, "schema": {"type": "string"}}
        for name in _HEADERS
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
    if endpoint is None or not _is_signed(endpoint, request.headers, text, now):
        detail = "no such endpoint has a secret that signed this within five minutes of now"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Webhook-Signature"})
    source, event_id = SOURCE + name, check_name(request.headers["webhook-id"], "webhook-id")
    digest = content.digest(content.parse(text, "the body"), "the body")
    body, sent = content.parse(text, "the body", exact=True), list[Delivery]()

    async def send(session: AppSession) -> None:
        with content.read_by_user_code("the body"):
            keys = endpoint.keys(body) if endpoint.keys else None
            subject = endpoint.subject(body) if endpoint.subject else None
        sent.append(
            await Events(session).send(
                endpoint.kind_of(body), keys, body, id=event_id, source=source, subject=subject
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


def _is_signed(endpoint: Endpoint, headers: Headers, body: bytes, now: int) -> bool:
    """The SDK's `verify` goes by the system's clock, and not by the app's."""
    message_id, timestamp, signatures = (headers.get(name, "") for name in _HEADERS)
    if not (message_id and re.fullmatch("[0-9]{1,11}", timestamp)):
        return False
    if abs((signed_at := int(timestamp) * SECOND) - now) > _TOLERANCE:
        return False
    valid = [
        Webhook(each).sign(message_id, to_datetime(signed_at), body) for each in endpoint.secrets
    ]
    return any(
        hmac.compare_digest(given.encode(), wanted.encode())
        for given in signatures.split()
        for wanted in valid
    )
