"""The settings of a webhook endpoint, as `app.inbox.webhook` checks and keeps them."""

import base64
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from casework.errors import Invalid
from casework.names import Keys, check_names, check_optional_name

#: How the source of a signed webhook's event starts. The endpoint's name follows.
SOURCE = "webhook:"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_SHORTEST_SECRET = 16


@dataclass(frozen=True)
class Endpoint:
    name: str
    tenant: str
    secrets: tuple[bytes, ...] = field(repr=False)
    kind: str | None
    keys: Callable[[Any], Keys] | None
    subject: Callable[[Any], str | None] | None

    @classmethod
    def of(
        cls,
        name: str,
        tenant: str,
        secrets: str | Iterable[str],
        kind: str | None,
        keys: Callable[[Any], Keys] | None,
        subject: Callable[[Any], str | None] | None,
    ) -> "Endpoint":
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise Invalid(
                "a webhook's name is part of a URL: use letters, digits, '.', '_' and '-'"
            )
        decoded = tuple(_decoded(each, name) for each in check_names(secrets, "the secrets"))
        if not decoded:
            raise Invalid(f"the webhook {name} needs a secret")
        for option, function in {"keys": keys, "subject": subject}.items():
            if function is not None and not callable(function):
                raise Invalid(f"{option}= of the webhook {name} must be a function of the body")
        return cls(name, tenant, decoded, check_optional_name(kind, "the kind"), keys, subject)

    def kind_of(self, body: Any) -> str:
        named = body.get("type") if isinstance(body, dict) else None
        return self.kind or (named if isinstance(named, str) and named else self.name)


def _decoded(secret: str, name: str) -> bytes:
    digits = secret.strip().removeprefix("whsec_").rstrip("=")
    try:
        decoded = base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise Invalid(f"a secret of the webhook {name} is not base64 after its whsec_") from None
    if len(decoded) < _SHORTEST_SECRET:
        raise Invalid(f"a secret of the webhook {name} has fewer than {_SHORTEST_SECRET} bytes")
    return decoded
