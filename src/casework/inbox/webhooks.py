"""The settings of a webhook endpoint, as `app.inbox.webhook` checks and keeps them."""

import base64
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from casework.errors import Invalid
from casework.names import Keys, check_choice, check_names, check_optional_name

#: How the source of a signed webhook's event starts. The endpoint's name follows.
SOURCE = "webhook:"

Scheme = Literal["standard", "stripe", "github"]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_SHORTEST_SECRET = 16


@dataclass(frozen=True)
class Endpoint:
    name: str
    tenant: str
    scheme: Scheme
    secrets: tuple[bytes, ...] = field(repr=False)
    kind: str | None
    keys: Callable[[Any], Keys] | None
    subject: Callable[[Any], str | None] | None

    @classmethod
    def of(
        cls,
        name: str,
        tenant: str,
        scheme: Scheme,
        secrets: str | Iterable[str],
        kind: str | None,
        keys: Callable[[Any], Keys] | None,
        subject: Callable[[Any], str | None] | None,
    ) -> "Endpoint":
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise Invalid(
                "a webhook's name is part of a URL: use letters, digits, '.', '_' and '-'"
            )
        check_choice(scheme, get_args(Scheme), "the scheme")
        decoded = tuple(_key(each, scheme, name) for each in check_names(secrets, "the secrets"))
        if not decoded:
            raise Invalid(f"the webhook {name} needs a secret")
        for option, function in {"keys": keys, "subject": subject}.items():
            if function is not None and not callable(function):
                raise Invalid(f"{option}= of the webhook {name} must be a function of the body")
        return cls(
            name, tenant, scheme, decoded, check_optional_name(kind, "the kind"), keys, subject
        )


def _key(secret: str, scheme: Scheme, name: str) -> bytes:
    """Stripe and GitHub sign with the secret's own text, a whsec_ included."""
    key = secret.strip().encode()
    if scheme == "standard":
        digits = key.removeprefix(b"whsec_").rstrip(b"=")
        try:
            key = base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except ValueError:
            problem = f"a secret of the webhook {name} is not base64 after its whsec_"
            raise Invalid(f"{problem}: for Stripe or GitHub, give scheme=") from None
    if len(key) < _SHORTEST_SECRET:
        raise Invalid(f"a secret of the webhook {name} has fewer than {_SHORTEST_SECRET} bytes")
    return key
