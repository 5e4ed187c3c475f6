"""Reading CloudEvents 1.0 from a request, in any of the three modes."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Any

from cloudevents.core.bindings.http import HTTPMessage, from_binary, from_structured
from cloudevents.core.exceptions import CloudEventValidationError
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import REQUIRED_ATTRIBUTES, CloudEvent
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from casework.inbox import content, webhooks
from casework.inbox.content import Malformed

STRUCTURED, BATCH = "application/cloudevents+json", "application/cloudevents-batch+json"
_MAX_BATCH = 1000

_FORMAT = JSONFormat()
_JSON, _TEXT = re.compile(r"|.*[/+]json"), re.compile(r"text/.*|.*[/+]xml")


@dataclass(frozen=True)
class Incoming:
    source: str
    id: str
    kind: str
    keys: list[tuple[str, str]]
    payload: Any


def read(headers: Headers, body: bytes) -> Incoming | list[Any]:
    """One event, or a batch's members, each to be given to `structured`."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if not media_type.startswith("application/cloudevents"):
        if any(name.startswith("ce-") for name in headers):
            return _binary(headers, media_type, body)
    elif media_type not in (STRUCTURED, BATCH):
        raise HTTPException(415, f"send events as JSON: {STRUCTURED} or {BATCH}")
    parsed = content.parse(body, "the body", exact=True)
    if media_type == STRUCTURED or (media_type != BATCH and not isinstance(parsed, list)):
        return structured(parsed)
    if not isinstance(parsed, list):
        raise Malformed("a batch must be a JSON array of events")
    if len(parsed) > _MAX_BATCH:
        raise HTTPException(
            413, f"the batch has {len(parsed):,} events; the limit is {_MAX_BATCH:,}"
        )
    return parsed


def structured(given: Any) -> Incoming:
    if not isinstance(given, dict):
        raise Malformed("an event must be a JSON object")
    # In this format null means absent, and the SDK would refuse it.
    members = {name: value for name, value in given.items() if value is not None}
    payload = members.pop("data", None)
    if "data_base64" in members:
        if payload is not None:
            raise Malformed("an event cannot have both data and data_base64")
        try:  # the SDK would skip what is not base64
            payload = base64.b64decode(members.pop("data_base64"), validate=True)
        except (ValueError, TypeError):
            raise Malformed("the event's data_base64 is not base64") from None
    if not all(isinstance(value, str | int) for value in members.values()):
        raise Malformed("an event's attributes must be text, whole numbers or booleans")
    return _event(members, HTTPMessage({}, json.dumps(members).encode()), payload)


def _binary(headers: Headers, media_type: str, body: bytes) -> Incoming:
    try:  # some senders put UTF-8 in a header without percent-encoding it
        attributes = {
            name: value.encode("latin-1").decode()
            for name, value in headers.items()
            if name.startswith("ce-")
        }
    except UnicodeError:
        raise Malformed("a ce- header is not UTF-8") from None
    given = {name.removeprefix("ce-"): value for name, value in attributes.items()}
    return _event(given, HTTPMessage(attributes, b""), _data(media_type, body))


def _data(media_type: str, body: bytes) -> Any:
    """Decodes a binary-mode body to the value that structured mode would give."""
    if body and _JSON.fullmatch(media_type):
        try:
            return content.parse(body, "the event's data", exact=True)
        except Malformed:
            # The SDK sends a string without its quotes, even as JSON.
            if body.lstrip().startswith((b"{", b"[")):
                raise
    elif body and not _TEXT.fullmatch(media_type):
        return body
    return _FORMAT.read_data(body, "text/plain")


def _event(given: dict[str, Any], message: HTTPMessage, payload: Any) -> Incoming:
    # The SDK would make up an id, and every retry would then be a new event.
    if missing := [name for name in REQUIRED_ATTRIBUTES if name not in given]:
        raise Malformed(f"this is no CloudEvent: it has no {', '.join(missing)}")
    try:
        event = (from_binary if message.headers else from_structured)(message, _FORMAT, CloudEvent)
    except CloudEventValidationError as error:
        causes = "; ".join(str(each) for causes in error.errors.values() for each in causes)
        raise Malformed(f"the event is not valid: {causes:.1000}") from None
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise Malformed("the event's time is not an RFC 3339 time") from None
    # Such an event would look signed, and the real webhook with its id would be dropped.
    if event.get_source().startswith(webhooks.SOURCE):
        raise Malformed(f"a source that starts with {webhooks.SOURCE!r} is for signed webhooks")
    keys = [
        (name.removeprefix("key"), value if isinstance(value, str) else json.dumps(value))
        for name, value in sorted(event.get_attributes().items())
        if name == "subject" or (name.startswith("key") and name != "key")
    ]
    return Incoming(event.get_source(), event.get_id(), event.get_type(), keys, payload)
