"""The HTTP API and the console, as an ASGI app. They need the extra `server`."""

from typing import TYPE_CHECKING

from casework.access.sign_on import SingleSignOn
from casework.api.app import App
from casework.clock import Duration, from_duration
from casework.errors import Invalid
from casework.extras import needs
from casework.names import check_count

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["SingleSignOn", "asgi"]

MAX_BODY = 1024 * 1024
RATE = 1000
IDLE_SECONDS = 3600


def asgi(
    app: App,
    *,
    max_body: int = MAX_BODY,
    rate: int = RATE,
    root_path: str = "",
    sso: SingleSignOn | None = None,
    idle: Duration = IDLE_SECONDS,
) -> "FastAPI":
    """Makes the HTTP API and the console for an app. It runs no worker.

    Args:
        app: The app to serve, for all of its tenants.
        max_body: The largest request body, in bytes.
        rate: How many requests a second each token may make.
        root_path: The path under which a proxy serves it, such as `/work`.
        sso: Lets people log in to the console through an OpenID Connect provider.
        idle: How long a login to the console lasts without being used.

    Returns:
        An ASGI app to serve, or to mount under any prefix.

    Raises:
        Invalid: An option is malformed.
    """
    with needs("server", "the HTTP API"):
        from casework.http.assembly import assemble
    check_count(max_body, "max_body", 1, 2**30)
    check_count(rate, "rate", 1, 10**9)
    if (lasts := from_duration(idle, "idle")) <= 0:
        raise Invalid("idle must be longer than zero")
    return assemble(app, max_body, rate, root_path, sso, lasts)
