"""The documents that answer a Trust Task document."""

import json
import uuid
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from casework import codec
from casework.clock import to_datetime
from casework.codec.values import to_json
from casework.inbox.records import Reply

_ERROR_TYPE = "https://trusttasks.org/spec/trust-task-error/0.6"


class Code(StrEnum):
    MALFORMED_REQUEST = "malformedRequest"
    UNSUPPORTED_TYPE = "unsupportedType"
    UNSUPPORTED_VERSION = "unsupportedVersion"
    EXPIRED = "expired"
    WRONG_RECIPIENT = "wrongRecipient"
    IDENTITY_MISMATCH = "identityMismatch"
    PROOF_REQUIRED = "proofRequired"
    PROOF_INVALID = "proofInvalid"
    PERMISSION_DENIED = "permissionDenied"
    ID_CONFLICT = "idConflict"
    TASK_FAILED = "taskFailed"
    UNAVAILABLE = "unavailable"
    INTERNAL_ERROR = "internalError"


_STATUSES = {
    Code.MALFORMED_REQUEST: 400,
    Code.PERMISSION_DENIED: 403,
    Code.ID_CONFLICT: 409,
    Code.INTERNAL_ERROR: 500,
    Code.UNAVAILABLE: 503,
}


class Refusal(Exception):
    def __init__(self, code: Code, message: str) -> None:
        self.code, self.message = code, message


@dataclass(frozen=True)
class Envelope:
    """All of an answer but its payload and time. It is fixed when the request is accepted."""

    id: str
    request_type: str | None
    thread: str | None
    issuer: str | None
    recipient: str | None

    @classmethod
    def answering(cls, request: Any, identity: str | None) -> "Envelope":
        """Takes what it can from a request that may be malformed."""

        def text(name: str) -> str | None:
            value = request.get(name) if isinstance(request, dict) else None
            return value if isinstance(value, str) and value else None

        thread = text("threadId") or text("id")
        return cls(f"urn:uuid:{uuid.uuid4()}", text("type"), thread, identity, text("issuer"))

    def success(self, result: Any, now: int) -> Reply:
        payload = json.loads(to_json(result))
        if not isinstance(payload, dict):  # which a document's payload has to be
            payload = {} if payload is None else {"result": payload}
        return Reply(200, self._document(f"{self.request_type}#response", payload, now))

    def error(self, refusal: Refusal, now: int) -> Reply:
        status = _STATUSES.get(refusal.code, 422)
        payload = {"code": str(refusal.code), "retryable": status >= 500}
        return Reply(
            status, self._document(_ERROR_TYPE, {**payload, "message": refusal.message}, now)
        )

    def _document(self, type_uri: str, payload: Any, now: int) -> dict[str, Any]:
        members = {
            "id": self.id,
            "type": type_uri,
            "threadId": self.thread,
            "issuer": self.issuer,
            "recipient": self.recipient,
            "issuedAt": to_datetime(now).isoformat().replace("+00:00", "Z"),
            "payload": payload,
        }
        return {name: value for name, value in members.items() if value is not None}


def saved(reply: Reply) -> bytes:
    return Saved(reply.status, json.dumps(reply.document)).dump()


@dataclass(frozen=True)
class Saved:
    """A stored response. Its body is kept as text, so that a duplicate gets the same bytes."""

    status: int
    body: str

    def dump(self) -> bytes:
        return codec.dump(vars(self))

    @classmethod
    def load(cls, response: bytes | None, name: str) -> "Saved":
        return codec.typed(response or b"", cls, name)
