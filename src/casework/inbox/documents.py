"""Reading a Trust Task document, and the checks that need no store. Each raises `Refusal`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from casework.clock import SECOND, describe, from_datetime
from casework.engine.definitions.registry import Registry, recency
from casework.engine.definitions.workflows import WorkflowDefinition
from casework.errors import Invalid
from casework.inbox import content, proofs
from casework.inbox.replies import Code, Refusal
from casework.names import check_name

SKEW = 60 * SECOND
_FRESH_FOR = 10 * 60 * SECOND
_LONGEST_LIFE = 30 * 86_400 * SECOND
_TYPE = re.compile(
    r"(?P<family>[A-Za-z][A-Za-z0-9+.-]*:[!\"$->@-~]+)/(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)"
)
_INSTANT = re.compile(
    r"(\d{4}-\d\d-\d\dT\d\d:\d\d):([0-5]\d|60)(\.\d+)?(Z|[+-]\d\d:[0-5]\d)",
    re.ASCII | re.IGNORECASE,
)


@contextmanager
def malformed_if_invalid() -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Refusal(Code.MALFORMED_REQUEST, str(error)) from None


@dataclass(frozen=True)
class Document:
    #: As received, unknown members and all.
    members: dict[str, Any]
    digest: str
    id: str
    type: str
    issuer: str | None
    recipient: str | None
    issued_at: int
    expires_at: int | None

    @classmethod
    def read(cls, members: Any) -> "Document":
        with malformed_if_invalid():
            if not isinstance(members, dict):
                raise Invalid("the document must be a JSON object")
            for name in ("id", "type", "payload", "issuedAt"):
                if name not in members:
                    raise Invalid(f"the document has no {name}")
            for name in ("id", "type", "issuer", "recipient", "threadId"):
                if name in members:
                    check_name(members[name], name)
            for name in ("payload", "proof"):
                if not isinstance(members.get(name, {}), dict):
                    raise Invalid(f"{name} must be a JSON object")
            if not _TYPE.fullmatch(members["type"]):
                raise Invalid("type must be a URI that ends in /MAJOR.MINOR")
            return cls(
                members,
                content.digest(members, "the document"),
                members["id"],
                members["type"],
                members.get("issuer"),
                members.get("recipient"),
                _instant(members["issuedAt"], "issuedAt"),
                _instant(members["expiresAt"], "expiresAt") if "expiresAt" in members else None,
            )

    @property
    def accepted_until(self) -> int:
        if self.expires_at is None:
            return self.issued_at + _FRESH_FOR + SKEW
        return min(self.expires_at, self.issued_at + _LONGEST_LIFE)

    def workflow(self, registry: Registry) -> WorkflowDefinition:
        known = handlers(registry)
        if self.type in known:
            return known[self.type]
        family = self.type.rpartition("/")[0]
        versions = [each.rpartition("/")[2] for each in known if each.rpartition("/")[0] == family]
        if versions:
            problem = f"the supported versions are {', '.join(sorted(versions))}"
            raise Refusal(Code.UNSUPPORTED_VERSION, problem)
        raise Refusal(Code.UNSUPPORTED_TYPE, "no workflow handles this type")

    def check_time(self, now: int) -> None:
        if self.issued_at > now + SKEW:
            raise Refusal(Code.MALFORMED_REQUEST, "issuedAt lies more than a minute ahead")
        if self.expires_at is not None and self.expires_at <= self.issued_at:
            raise Refusal(Code.MALFORMED_REQUEST, "expiresAt must be after issuedAt")
        if now >= self.accepted_until:
            raise Refusal(Code.EXPIRED, f"the document expired at {describe(self.accepted_until)}")

    def check_recipient(self, identity: str | None) -> None:
        if self.recipient not in (None, identity):
            raise Refusal(Code.WRONG_RECIPIENT, "the document is addressed to somebody else")

    def author(self, sender: str | None, now: int) -> str:
        """The sender that the transport authenticated, or else the signer of the proof."""
        if sender is not None and self.issuer not in (None, sender):
            raise Refusal(Code.IDENTITY_MISMATCH, "the issuer is not who sent the document")
        if "proof" not in self.members:
            if sender is None:
                raise Refusal(Code.PROOF_REQUIRED, "nothing else shows who sent the document")
            return sender
        if self.recipient is None:  # it could be replayed to anyone
            raise Refusal(Code.MALFORMED_REQUEST, "a document with a proof must name its recipient")
        try:
            signer = proofs.signer(self.members)
        except proofs.BadProof as fault:
            raise Refusal(Code.PROOF_INVALID, str(fault)) from None
        if signer != (self.issuer or sender):
            raise Refusal(Code.PROOF_INVALID, "the proof's key is not the issuer's")
        _check_times_of(self.members["proof"], now)
        return signer


def _check_times_of(proof: dict[str, Any], now: int) -> None:
    try:
        times = {
            name: _instant(proof[name], f"the proof's {name}")
            for name in ("created", "expires")
            if name in proof
        }
    except Invalid as fault:
        raise Refusal(Code.PROOF_INVALID, str(fault)) from None
    if "expires" in times and now >= times["expires"]:
        raise Refusal(Code.PROOF_INVALID, "the proof has expired")


def _instant(text: Any, what: str) -> int:
    problem = f"{what} must be an RFC 3339 time such as 2030-01-07T09:00:00Z"
    if not (isinstance(text, str) and (parts := _INSTANT.fullmatch(text))):
        raise Invalid(problem)
    minute, second, fraction, zone = parts.groups("")
    try:  # a datetime has no leap second
        moment = datetime.fromisoformat(f"{minute}:{min(second, '59')}{fraction}{zone}".upper())
    except ValueError:
        raise Invalid(problem) from None
    return from_datetime(moment, what)


def handlers(registry: Registry) -> dict[str, WorkflowDefinition]:
    """The workflow for each type: of several versions, the highest. Raises `Invalid`."""
    found: dict[str, WorkflowDefinition] = {}
    for each in list(registry.workflows.values()):
        if each.trust_task is None:
            continue
        if not (isinstance(each.trust_task, str) and _TYPE.fullmatch(each.trust_task)):
            raise Invalid(f"trust_task= of {each.name} must be a URI that ends in /MAJOR.MINOR")
        other = found.setdefault(each.trust_task, each)
        if other.name != each.name:
            raise Invalid(f"{other.name} and {each.name} both handle {each.trust_task}")
        found[each.trust_task] = max(each, other, key=recency)
    return found
