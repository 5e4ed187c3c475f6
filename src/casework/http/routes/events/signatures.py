"""How senders sign their webhooks. Each scheme gives the message, or `None` if it is not signed.

The senders' own libraries go by the system's clock, and not by the app's, so they do not verify.
"""

import hashlib
import hmac
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from standardwebhooks import Webhook
from starlette.datastructures import Headers

from casework.clock import SECOND, to_datetime
from casework.inbox import content
from casework.inbox.webhooks import Scheme
from casework.names import check_name

_TOLERANCE = 5 * 60 * SECOND
_PARTS = ("id", "timestamp", "signature")
HEADERS = (
    *(f"{prefix}-{part}" for prefix in ("webhook", "svix") for part in _PARTS),
    *("stripe-signature", "x-hub-signature-256", "x-github-event"),
)

Secrets = tuple[bytes, ...]


class Message(NamedTuple):
    id: str
    #: Of all that must be the same in a retry.
    digest: str
    kind: Any
    body: Any


def _standard(secrets: Secrets, headers: Headers, text: bytes, now: int) -> Message | None:
    prefix = "webhook" if "webhook-id" in headers else "svix"
    message_id, timestamp, signatures = (headers.get(f"{prefix}-{part}", "") for part in _PARTS)
    if not (message_id and _is_recent(timestamp, now)):
        return None
    signed_at = to_datetime(int(timestamp) * SECOND)
    valid = [Webhook(each).sign(message_id, signed_at, text) for each in secrets]
    if not _any_is_valid(signatures.split(), valid):
        return None
    check_name(message_id, f"{prefix}-id")
    digest, body = content.digest(content.parse(text, "the body"), "the body"), _parsed(text)
    return Message(message_id, digest, _member(body, "type"), body)


def _stripe(secrets: Secrets, headers: Headers, text: bytes, now: int) -> Message | None:
    """Only the id counts in a retry, since `pending_webhooks` may have changed."""
    parts = [each.strip().partition("=") for each in headers.get("stripe-signature", "").split(",")]
    timestamp = next((value for name, _, value in parts if name == "t"), "")
    if not _is_recent(timestamp, now):
        return None
    valid = _macs(secrets, b"%b.%b" % (timestamp.encode(), text))
    if not _any_is_valid([value for name, _, value in parts if name == "v1"], valid):
        return None
    body = _parsed(text)
    event_id = check_name(_member(body, "id"), "the event's id")
    return Message(event_id, content.digest(event_id, "its id"), _member(body, "type"), body)


def _github(secrets: Secrets, headers: Headers, text: bytes, now: int) -> Message | None:
    """GitHub signs no id and no time, so only the body can tell a replay from a new event."""
    valid = [f"sha256={each}" for each in _macs(secrets, text)]
    if not _any_is_valid([headers.get("x-hub-signature-256", "")], valid):
        return None
    digest = hashlib.sha256(text).hexdigest()
    is_form = text.startswith(b"payload=")  # GitHub's default
    body = _parsed(parse_qs(text.decode("latin-1")).get("payload", [""])[0] if is_form else text)
    event, action = headers.get("x-github-event"), _member(body, "action")
    return Message(digest, digest, f"{event}.{action}" if event and action else event, body)


SCHEMES: dict[Scheme, Callable[[Secrets, Headers, bytes, int], Message | None]] = {
    "standard": _standard,
    "stripe": _stripe,
    "github": _github,
}


def _is_recent(timestamp: str, now: int) -> bool:
    is_number = re.fullmatch("[0-9]{1,11}", timestamp)
    return bool(is_number) and abs(int(timestamp) * SECOND - now) <= _TOLERANCE


def _macs(secrets: Secrets, signed: bytes) -> list[str]:
    return [hmac.digest(each, signed, "sha256").hex() for each in secrets]


def _any_is_valid(given: Iterable[str], valid: list[str]) -> bool:
    return any(hmac.compare_digest(one.encode(), each.encode()) for one in given for each in valid)


def _parsed(text: bytes | str) -> Any:
    return content.parse(text, "the body", exact=True)


def _member(body: Any, name: str) -> Any:
    return body.get(name) if isinstance(body, dict) else None
