"""The settings of single sign-on, and what a provider's claims allow."""

import ipaddress
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from casework.access.logins import SIGNED_ON
from casework.access.records import Token, TokenScope
from casework.errors import Invalid
from casework.names import check_choice, check_name, check_names, check_optional_name
from casework.tasks.records import Actor


@dataclass(frozen=True, kw_only=True)
class SingleSignOn:
    """Lets people log in to the console through an OpenID Connect provider.

    Claims are read from the ID token. A nested one is named with dots: `realm_access.roles`.

    Args:
        issuer: The provider's issuer URL, exactly as its tokens give it.
        client_id: The console's id at the provider.
        client_secret: The console's secret there. A public client has none.
        console_url: The console's address as browsers see it. Register it, followed by
            `/login/callback`, as the redirect URI.
        scopes: For each role, the `TokenScope`s that it gives. Whoever gets no `read` is refused.
        actor_claim: The claim that names the person. They must be unable to change it.
        roles_claim: The claim that lists their roles.
        tenant_claim: The claim that names their tenant. Without it, all have the app's.
        request: The OAuth scopes to ask the provider for, besides `openid`.

    Raises:
        Invalid: A setting is malformed, or an address outside this machine is not HTTPS.
    """

    issuer: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    console_url: str
    scopes: Mapping[str, Iterable[str]]
    actor_claim: str = "email"
    roles_claim: str = "groups"
    tenant_claim: str | None = None
    request: Iterable[str] = ("email", "profile")

    def __post_init__(self) -> None:
        for name in ("issuer", "console_url"):
            _check_address(getattr(self, name), name)
        for name in ("client_id", "actor_claim", "roles_claim"):
            check_name(getattr(self, name), name)
        check_optional_name(self.tenant_claim, "tenant_claim")
        if not isinstance(self.scopes, Mapping) or not self.scopes:
            raise Invalid("scopes must map each role to its scopes, or nobody could log in")
        scopes = {
            role: [check_choice(each, TokenScope, "a scope") for each in check_names(given, role)]
            for role, given in self.scopes.items()
        }
        object.__setattr__(self, "scopes", scopes)
        object.__setattr__(self, "request", check_names(self.request, "request"))


def _check_address(address: str, what: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(check_name(address, what))
        host = parts.hostname or ""
        if parts.scheme == "https" and host:
            return
        if parts.scheme == "http" and (
            host == "localhost" or ipaddress.ip_address(host).is_loopback
        ):
            return
    raise Invalid(f"{what} must be an address that starts with https://")


def rights(settings: SingleSignOn, claims: Mapping[str, Any], tenant: str, now: datetime) -> Token:
    """`tenant` is the app's. Raises `Invalid` for somebody who may not log in."""
    name = _required(claims, settings.actor_claim)
    if settings.actor_claim == "email" and claims.get("email_verified") in (False, "false"):
        raise Invalid(f"the provider has not verified the address {name}")
    listed = _claim(claims, settings.roles_claim) or ()
    actor = Actor(name, [listed] if isinstance(listed, str) else listed)
    given = {scope for role in actor.roles for scope in settings.scopes.get(role, ())}
    if TokenScope.READ not in given:
        raise Invalid(f"{name} has no role in the claim {settings.roles_claim} that may read here")
    if settings.tenant_claim:
        tenant = _required(claims, settings.tenant_claim)
    scopes = tuple(scope for scope in TokenScope if scope in given)
    return Token(SIGNED_ON, tenant, actor, scopes, now, None, None)


def _required(claims: Mapping[str, Any], name: str) -> str:
    if (value := _claim(claims, name)) is None:
        raise Invalid(f"the provider sent no claim {name}")
    return check_name(value, f"the claim {name}")


def _claim(claims: Any, name: str) -> Any:
    """A whole name comes first, since some providers name their claims with URLs."""
    if not isinstance(claims, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return claims.get(name) if name in claims or not dot else _claim(claims.get(outer), inner)
